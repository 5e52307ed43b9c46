//! What one value must look like. Each error continues a sentence that starts with the attribute's path.

/// A name that can stand as one segment of an id.
pub fn name(name: &str) -> Result<(), String> {
    if name.trim().is_empty()
        || name.trim_matches('.').is_empty()
        || name.contains(['/', '\\'])
        || name.contains(char::is_control)
    {
        return Err(format!("is {name:?}; a name must not be empty, be only dots, or hold a slash"));
    }
    Ok(())
}

pub fn timespan(text: &str) -> Result<(), String> {
    let parts: Vec<_> = text.split(':').collect();
    let valid =
        parts.len() == 3 && parts.iter().all(|part| part.len() == 2 && part.bytes().all(|b| b.is_ascii_digit()));
    if valid { Ok(()) } else { Err(format!("is {text:?}; it must have the form hh:mm:ss")) }
}

pub fn time(text: &str) -> Result<(), String> {
    let problem = |_| format!("is {text:?}; it must be an RFC 3339 time such as \"2026-01-31T12:00:00Z\"");
    chrono::DateTime::parse_from_rfc3339(text).map(drop).map_err(problem)
}

pub fn same_time(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|text| chrono::DateTime::parse_from_rfc3339(text).ok());
    a.is_some() && a == b
}

pub fn scope(text: &str) -> Result<(), String> {
    let is_rooted = ["/subscriptions/", "/providers/"].iter().any(|root| text.to_lowercase().starts_with(root));
    let is_plain = text.trim_matches('/').split('/').all(|segment| name(segment).is_ok());
    if is_rooted && is_plain {
        Ok(())
    } else {
        Err(format!("is {text:?}; it must be an ARM id, which starts with /subscriptions/"))
    }
}

pub fn role_id(text: &str) -> Result<(), String> {
    let guid = text.rsplit('/').next().unwrap_or_default();
    uuid(guid).map_err(|_| {
        format!("is {text:?}; it must be a role definition's ARM id or GUID. A name belongs in role_definition_name")
    })
}

pub fn uuid(text: &str) -> Result<(), String> {
    uuid::Uuid::parse_str(text).map(drop).map_err(|_| format!("is {text:?}; it must be a UUID"))
}

/// The account and the database in a Cosmos DB database's id.
pub fn cosmos_parts(id: &str) -> Option<(&str, &str)> {
    match id.split('/').collect::<Vec<_>>()[..] {
        ["", _, _, _, _, _, _, accounts, account, databases, database]
            if accounts.eq_ignore_ascii_case("databaseAccounts") && databases.eq_ignore_ascii_case("sqlDatabases") =>
        {
            Some((account, database))
        }
        _ => None,
    }
}

pub fn cosmos_database(text: &str) -> Result<(), String> {
    let problem = || format!("is {text:?}; it must be an id that ends in /databaseAccounts/ACCOUNT/sqlDatabases/NAME");
    cosmos_parts(text).map(drop).ok_or_else(problem)
}

/// Does not quote `text`, which may be a secret.
pub fn json_object(text: &str) -> Result<(), String> {
    match serde_json::from_str::<serde_json::Value>(text) {
        Ok(serde_json::Value::Object(_)) => Ok(()),
        _ => Err("must be a JSON object; use jsonencode({ … })".into()),
    }
}
