//! Values on the wire. Unknowns are msgpack extensions: type 0 plain, type 12 with refinements.

use rmpv::ValueRef as Wire;

use super::value::Value;

const PLAIN_UNKNOWN: i8 = 0;
const REFINED_UNKNOWN: i8 = 12;
const MAX_DEPTH: usize = 128;

pub fn decode(mut bytes: &[u8]) -> Result<Value, String> {
    let wire = rmpv::decode::read_value_ref_with_max_depth(&mut bytes, MAX_DEPTH).map_err(|error| error.to_string())?;
    convert(wire)
}

fn convert(wire: Wire<'_>) -> Result<Value, String> {
    Ok(match wire {
        Wire::Nil => Value::Null,
        Wire::Boolean(flag) => Value::Bool(flag),
        Wire::Integer(n) => n.as_i64().map_or_else(|| Value::Text(n.to_string()), Value::Int),
        Wire::F32(number) => Value::Float(number.into()),
        Wire::F64(number) => Value::Float(number),
        Wire::String(text) => Value::Text(text.into_string().ok_or("a string is not UTF-8")?),
        Wire::Binary(_) => return Err("a value carries its own type, which no attribute of this provider does".into()),
        Wire::Array(items) => Value::List(items.into_iter().map(convert).collect::<Result<_, _>>()?),
        Wire::Map(entries) => Value::Map(
            entries
                .into_iter()
                .map(|(key, value)| match convert(key)? {
                    Value::Text(key) => Ok((key, convert(value)?)),
                    _ => Err("a map key is not a string".to_string()),
                })
                .collect::<Result<_, _>>()?,
        ),
        Wire::Ext(REFINED_UNKNOWN, refinements) => Value::Unknown(refinements.to_vec()),
        Wire::Ext(..) => Value::Unknown(Vec::new()),
    })
}

/// The bytes in pieces, so that those which are packed already need no copy.
pub fn encode(value: Value) -> Vec<Vec<u8>> {
    let (mut pieces, mut last) = (Vec::new(), rmp::encode::ByteBuf::new());
    write(&mut pieces, &mut last, value);
    pieces.push(last.into_vec());
    pieces
}

// A `ByteBuf` cannot fail, and the 256 MiB limit on messages keeps every length within `u32`.
fn write(pieces: &mut Vec<Vec<u8>>, out: &mut rmp::encode::ByteBuf, value: Value) {
    use rmp::encode as to;
    match value {
        Value::Null => _ = to::write_nil(out),
        Value::Bool(flag) => _ = to::write_bool(out, flag),
        Value::Int(number) => _ = to::write_sint(out, number),
        Value::Float(number) => _ = to::write_f64(out, number),
        Value::Text(text) => _ = to::write_str(out, &text),
        Value::Unknown(refinements) => {
            let (kind, body) =
                if refinements.is_empty() { (PLAIN_UNKNOWN, &[0][..]) } else { (REFINED_UNKNOWN, &refinements[..]) };
            _ = to::write_ext_meta(out, body.len() as u32, kind);
            out.as_mut_vec().extend(body);
        }
        Value::List(items) => {
            _ = to::write_array_len(out, items.len() as u32);
            items.into_iter().for_each(|item| write(pieces, out, item));
        }
        Value::Map(fields) => {
            _ = to::write_map_len(out, fields.len() as u32);
            for (name, field) in fields {
                _ = to::write_str(out, &name);
                write(pieces, out, field);
            }
        }
        Value::Packed(bytes) => pieces.extend([std::mem::take(out.as_mut_vec()), bytes]),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            vec(any::<u8>(), 0..20).prop_map(Value::Unknown),
            any::<bool>().prop_map(Value::Bool),
            any::<i64>().prop_map(Value::Int),
            (-1e9..1e9).prop_map(Value::Float),
            ".*".prop_map(Value::Text),
        ];
        leaf.prop_recursive(4, 40, 5, |inner| {
            prop_oneof![
                vec(inner.clone(), 0..5).prop_map(Value::List),
                btree_map(".*", inner, 0..5).prop_map(Value::Map)
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn nulls_and_unknowns_survive_at_any_depth(value in values()) {
            prop_assert_eq!(decode(&encode(value.clone()).concat()), Ok(value));
        }

        #[test]
        fn a_cut_message_is_an_error(value in values(), cut in any::<prop::sample::Index>()) {
            let bytes = encode(value).concat();
            prop_assert!(decode(&bytes[..cut.index(bytes.len())]).is_err());
        }
    }

    #[test]
    fn unknowns_are_written_as_terraform_writes_them() {
        assert_eq!(encode(Value::Unknown(vec![])).concat(), [0xd4, 0, 0]);
        assert_eq!(decode(&[0xc7, 3, 12, 0x81, 1, 0xc2]), Ok(Value::Unknown(vec![0x81, 1, 0xc2])));
    }
}
