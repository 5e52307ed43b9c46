//! Moves declared fields between a spec and ARM's JSON, and says when two values mean the same.

use serde_json::{Value, json};

use crate::stream_analytics::schema::field::{Field, Form, Need, Rule, Spelling};

/// Stands in a spec for a value that is not known until apply.
pub const PENDING: &str = "\0pending";

pub fn is_pending(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(is_pending),
        Value::Object(fields) => fields.values().any(is_pending),
        other => other == PENDING,
    }
}

pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        other => other.is_null() || other == "",
    }
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn location(name: &str) -> String {
    name.replace(' ', "").to_lowercase()
}

pub fn same_location(a: &str, b: &str) -> bool {
    location(a) == location(b)
}

/// The account and the database in a Cosmos DB database's id.
pub fn cosmos_database(id: &str) -> Option<(&str, &str)> {
    match id.split('/').collect::<Vec<_>>()[..] {
        ["", _, _, _, _, _, _, accounts, account, databases, database]
            if accounts.eq_ignore_ascii_case("databaseAccounts") && databases.eq_ignore_ascii_case("sqlDatabases") =>
        {
            Some((account, database))
        }
        _ => None,
    }
}

pub fn path(field: &Field, base: &str) -> String {
    if field.arm.starts_with('/') { field.arm.into() } else { format!("{base}{}", field.arm) }
}

pub fn get<'a>(document: &'a Value, path: &str) -> &'a Value {
    document.pointer(path).unwrap_or(&Value::Null)
}

/// Sets `path`, making the way there. Null removes it. The segment `0` is the first element of an array.
pub fn set(document: &mut Value, path: &str, value: Value) {
    if value.is_null() {
        let (parent, name) = path.rsplit_once('/').unwrap_or_default();
        document.pointer_mut(parent).and_then(Value::as_object_mut).map(|fields| fields.remove(name));
        return;
    }
    let place = path.split('/').skip(1).fold(document, |place, segment| {
        if segment == "0" {
            if items(place).is_empty() {
                *place = json!([null]);
            }
            return &mut place[0];
        }
        if !place.is_object() {
            *place = json!({});
        }
        &mut place[segment]
    });
    *place = value;
}

/// A secret's value, from the attribute or its write-only twin.
pub fn secret<'a>(field: &Field, values: &'a Value) -> &'a Value {
    Some(&values[field.name]).filter(|value| !value.is_null()).unwrap_or(&values[field.write_only_name()])
}

/// Whether `values` say anything about a secret. State does not, after an import.
pub fn holds_secret(field: &Field, values: &Value) -> bool {
    !values[field.name].is_null() || !values[field.version_name()].is_null()
}

/// Writes `values` over `document`. Properties that no field names stay as they are.
pub fn write(fields: &[Field], values: &Value, document: &mut Value, base: &str) {
    for field in fields.iter().filter(|field| field.need != Need::Computed) {
        let (value, path) = (&values[field.name], path(field, base));
        let encoded = match field.form {
            Form::CosmosDatabase => {
                let (account, database) = value.as_str().and_then(cosmos_database).unwrap_or_default();
                set(document, &format!("{base}accountId"), account.into());
                set(document, &format!("{base}database"), database.into());
                continue;
            }
            _ if field.arm.is_empty() || (value.is_null() && field.need == Need::OrComputed) => continue,
            Form::Secret => secret(field, values).clone(),
            _ if value.is_null() => Value::Null,
            Form::Ids if is_empty(value) => Value::Null,
            Form::Ids => items(value).iter().filter_map(Value::as_str).map(|id| (id, json!({}))).collect(),
            Form::Object(nested) => {
                // What belongs to one `type` means nothing to another.
                let old = get(document, &path);
                let mut object = if old["type"] == value["type"] { old.clone() } else { json!({}) };
                write(nested, value, &mut object, "/");
                object
            }
            Form::Objects(nested) => (items(value).iter())
                .map(|item| {
                    let mut object = json!({});
                    write(nested, item, &mut object, "/");
                    object
                })
                .collect(),
            _ if field.spelling == Spelling::Location => location(value.as_str().unwrap_or_default()).into(),
            _ => value.clone(),
        };
        set(document, &path, encoded);
    }
}

/// The values that `document` holds. Where they mean what `basis` says, or Azure hides them, they are `basis`'s.
/// `group` is the id of the job's resource group.
pub fn read(fields: &[Field], basis: &Value, document: &Value, base: &str, group: &str) -> Value {
    let mut values = json!({});
    for field in fields {
        let (known, found) = (&basis[field.name], get(document, &path(field, base)));
        let value = match field.form {
            Form::Secret => {
                values[field.version_name()] = basis[field.version_name()].clone();
                known.clone()
            }
            // Azure does not keep the account's resource group. Like azurerm, assume the job's.
            Form::CosmosDatabase => {
                let part = |name| get(document, &format!("{base}{name}")).as_str().unwrap_or_default();
                let (account, database) = (part("accountId"), part("database"));
                let id = format!(
                    "{group}/providers/Microsoft.DocumentDB/databaseAccounts/{account}/sqlDatabases/{database}"
                );
                keep_spelling(field, known, id.into())
            }
            _ if field.arm.is_empty() => known.clone(),
            Form::Object(_) if is_empty(found) || found["type"] == "None" => Value::Null,
            Form::Object(nested) => read(nested, known, found, "/", group),
            Form::Objects(nested) => {
                items(found).iter().enumerate().map(|(i, item)| read(nested, &known[i], item, "/", group)).collect()
            }
            _ => keep_spelling(field, known, decode(field, found)),
        };
        values[field.name] = value;
    }
    values
}

fn keep_spelling(field: &Field, known: &Value, found: Value) -> Value {
    // A required attribute can be empty but not null, or generated configuration would not validate.
    let found = if found.is_null() && field.need == Need::Required && matches!(field.form, Form::Text) {
        "".into()
    } else {
        found
    };
    let fills_gap = known.is_null() && !matches!(field.need, Need::Optional | Need::UnlessMsi);
    if !fills_gap && same_value(field, known, &found) { known.clone() } else { found }
}

fn decode(field: &Field, found: &Value) -> Value {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    match (field.form, field.rule) {
        _ if is_empty(found) => field.default(),
        // The specification has some counts as floats, and one as a string.
        (Form::Number, _) => text(found).parse::<f64>().map_or(Value::Null, |number| (number as i64).into()),
        (Form::Flag, _) => (text(found) == "true").into(),
        (Form::List, _) => items(found).iter().map(text).collect(),
        (Form::Map, _) => entries(found).map(|(key, value)| (key, text(value))).collect(),
        (Form::Ids, _) => entries(found).map(|(id, _)| id.as_str()).collect(),
        (_, Some(Rule::OneOf(choices))) => {
            let found = text(found);
            choices.iter().find(|choice| choice.eq_ignore_ascii_case(&found)).copied().unwrap_or(&found).into()
        }
        _ if field.spelling == Spelling::Location => location(&text(found)).into(),
        _ => text(found).into(),
    }
}

fn same_value(field: &Field, a: &Value, b: &Value) -> bool {
    let meaning = |value: &Value| match (field.form, field.spelling, value.as_str()) {
        _ if is_empty(value) => Value::Null,
        (Form::Ids, ..) => items(value).iter().map(|id| (id.to_string().to_lowercase(), true)).collect(),
        (Form::CosmosDatabase, _, Some(id)) => {
            json!(cosmos_database(id).map(|(account, name)| (account.to_lowercase(), name)))
        }
        (_, Spelling::AnyCase, Some(text)) => text.to_lowercase().into(),
        (_, Spelling::Location, Some(text)) => location(text).into(),
        (_, Spelling::Json, Some(text)) => serde_json::from_str(text).unwrap_or_else(|_| value.clone()),
        (_, Spelling::UnsetIs(unset), _) if value.to_string().trim_matches('"').eq_ignore_ascii_case(unset) => {
            Value::Null
        }
        _ => value.clone(),
    };
    meaning(a) == meaning(b)
}

/// Whether going from the values `old` to the values `new` means writing `field` to Azure.
pub fn differs(field: &Field, old: &Value, new: &Value) -> bool {
    let (a, b) = (&old[field.name], &new[field.name]);
    let any =
        |nested: &[Field], a: &Value, b: &Value| !b.is_object() || nested.iter().any(|field| differs(field, a, b));
    match field.form {
        _ if field.need == Need::Computed || (field.need == Need::OrComputed && b.is_null()) => false,
        // A secret that state never held is taken as it is, and dropping one from the configuration writes nothing.
        Form::Secret => {
            let version = field.version_name();
            holds_secret(field, old) && holds_secret(field, new) && (a != b || old[&version] != new[&version])
        }
        Form::Object(_) if a.is_null() || b.is_null() => a != b,
        Form::Object(nested) => any(nested, a, b),
        Form::Objects(nested) => {
            !b.is_array()
                || items(a).len() != items(b).len()
                || items(a).iter().zip(items(b)).any(|(a, b)| any(nested, a, b))
        }
        _ => !same_value(field, a, b),
    }
}

/// Whether `value` means the same as leaving `field` out.
pub fn is_unset(field: &Field, value: &Value) -> bool {
    same_value(field, value, &Value::Null)
}
