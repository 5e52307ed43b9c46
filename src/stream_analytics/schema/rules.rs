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
