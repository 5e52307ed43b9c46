//! Moves declared fields between a spec and ARM's JSON.

use serde_json::{Value as Json, json};

use super::json::{entries, get, is_empty, items, set};
use crate::stream_analytics::schema::field::{Field, Form, Need, Rule, Spelling};
use crate::stream_analytics::schema::rules::cosmos_parts;
use crate::stream_analytics::spec::Value;
use crate::stream_analytics::spec::compare::{location, same_value};

pub fn path(field: &Field, base: &str) -> String {
    if field.arm.starts_with('/') { field.arm.into() } else { format!("{base}{}", field.arm) }
}

/// A value that is not known yet is left out.
pub fn encode(value: &Value) -> Json {
    serde_json::to_value(value).unwrap_or_default()
}

/// Writes `values` over `document`. Properties that no field names stay as they are.
pub fn write(fields: &[Field], values: &Value, document: &mut Json, base: &str) {
    for field in fields.iter().filter(|field| field.need != Need::Computed) {
        let (value, path) = (&values[field], path(field, base));
        let encoded = match field.form {
            Form::CosmosDatabase => {
                let (account, database) = value.text().and_then(cosmos_parts).unwrap_or_default();
                set(document, &format!("{base}accountId"), account.into());
                set(document, &format!("{base}database"), database.into());
                continue;
            }
            _ if field.arm.is_empty() || (value.is_unset() && field.is_left_to_azure()) => continue,
            Form::Secret => encode(values.secret(field)),
            _ if !value.is_set() => Json::Null,
            Form::Ids if value.is_empty() => Json::Null,
            Form::Ids => value.items().iter().filter_map(Value::text).map(|id| (id, json!({}))).collect(),
            Form::Object(nested) => {
                // What belongs to one `type` means nothing to another.
                let (old, new) = (get(document, &path), written_over(json!({}), nested, value));
                if old["type"] == new["type"] { written_over(old.clone(), nested, value) } else { new }
            }
            Form::Objects(nested) => value.items().iter().map(|item| written_over(json!({}), nested, item)).collect(),
            _ if field.spelling == Spelling::Location => location(value.text().unwrap_or_default()).into(),
            _ => encode(value),
        };
        set(document, &path, encoded);
    }
}

fn written_over(mut object: Json, fields: &[Field], values: &Value) -> Json {
    write(fields, values, &mut object, "/");
    object
}

/// The values that `document` holds. Where they mean what `basis` says, or Azure hides them, they are `basis`'s.
/// `group` is the id of the job's resource group.
pub fn read(fields: &[Field], basis: &Value, document: &Json, base: &str, group: &str) -> Value {
    let mut values = Value::object();
    for field in fields {
        let (known, found) = (&basis[field], get(document, &path(field, base)));
        let value = match field.form {
            Form::Secret => {
                values.copy_secret(field, basis);
                continue;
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
            _ if field.arm.is_empty() || (field.spelling == Spelling::Unreturned && is_empty(found)) => known.clone(),
            Form::Object(_) if is_empty(found) || found["type"] == "None" => Value::Unset,
            Form::Object(nested) => read(nested, known, found, "/", group),
            Form::Objects(_) if is_empty(found) && known.is_unset() => Value::Unset,
            Form::Objects(nested) => {
                let known = known.items().iter().chain(std::iter::repeat(&Value::Unset));
                let items = items(found).iter().zip(known).map(|(item, known)| read(nested, known, item, "/", group));
                Value::List(items.collect())
            }
            _ => keep_spelling(field, known, decode(field, found)),
        };
        values.set(field, value);
    }
    values
}

fn keep_spelling(field: &Field, known: &Value, found: Value) -> Value {
    // A required attribute can be empty but not null, or generated configuration would not validate.
    let is_required_text = field.need == Need::Required && matches!(field.form, Form::Text);
    let found = if found.is_unset() && is_required_text { "".into() } else { found };
    let fills_gap = known.is_unset() && !matches!(field.need, Need::Optional | Need::UnlessMsi);
    if !fills_gap && same_value(field, known, &found) { known.clone() } else { found }
}

fn decode(field: &Field, found: &Json) -> Value {
    let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), String::from);
    match (field.form, field.rule) {
        _ if is_empty(found) => Value::default_of(field),
        // The specification has some counts as floats, and one as a string.
        (Form::Number, _) => text(found).parse::<f64>().map_or(Value::Unset, |number| Value::Number(number as i64)),
        (Form::Flag, _) => Value::Flag(text(found) == "true"),
        (Form::List, _) => Value::List(items(found).iter().map(|item| text(item).into()).collect()),
        (Form::Map, _) => entries(found).map(|(key, value)| (key.clone(), text(value).into())).collect(),
        (Form::Ids, _) => Value::List(entries(found).map(|(id, _)| id.as_str().into()).collect()),
        (_, Some(Rule::OneOf(choices))) => {
            let found = text(found);
            choices.iter().find(|choice| choice.eq_ignore_ascii_case(&found)).copied().unwrap_or(&found).into()
        }
        _ if field.spelling == Spelling::Location => location(&text(found)).into(),
        _ => text(found).into(),
    }
}

/// Whether writing `values` would take away a property that `document` has.
pub fn clears(fields: &[Field], values: &Value, document: &Json, base: &str) -> bool {
    fields.iter().any(|field| values[field].is_unset() && !is_empty(get(document, &path(field, base))))
}
