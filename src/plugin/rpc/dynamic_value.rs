//! The protocol's `DynamicValue`, written by hand so that a large result goes from its pieces straight into the
//! response. Joining them first would hold a catalog in memory once more.

use bytes::{Buf, BufMut};
use prost::DecodeError;
use prost::encoding::{self, DecodeContext, WireType};

const MSGPACK: u32 = 1;
const JSON: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DynamicValue {
    /// One field on the wire: the pieces, one after the other.
    pub msgpack: Vec<Vec<u8>>,
    /// Only ever received.
    pub json: Vec<u8>,
}

impl DynamicValue {
    fn msgpack_length(&self) -> usize {
        self.msgpack.iter().map(Vec::len).sum()
    }
}

impl prost::Message for DynamicValue {
    fn encode_raw(&self, out: &mut impl BufMut) {
        encoding::encode_key(MSGPACK, WireType::LengthDelimited, out);
        encoding::encode_varint(self.msgpack_length() as u64, out);
        self.msgpack.iter().for_each(|piece| out.put_slice(piece));
    }

    fn encoded_len(&self) -> usize {
        let length = self.msgpack_length();
        encoding::key_len(MSGPACK) + prost::length_delimiter_len(length) + length
    }

    fn merge_field(
        &mut self,
        field: u32,
        kind: WireType,
        input: &mut impl Buf,
        cx: DecodeContext,
    ) -> Result<(), DecodeError> {
        match field {
            MSGPACK => {
                self.msgpack = vec![Vec::new()];
                encoding::bytes::merge(kind, &mut self.msgpack[0], input, cx)
            }
            JSON => encoding::bytes::merge(kind, &mut self.json, input, cx),
            _ => encoding::skip_field(kind, field, input, cx),
        }
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn pieces_are_one_field_on_the_wire() {
        let sent = DynamicValue { msgpack: vec![vec![7], vec![], vec![8, 9]], json: Vec::new() };
        assert_eq!((sent.encode_to_vec(), sent.encoded_len()), (vec![0x0a, 3, 7, 8, 9], 5));
        let received = DynamicValue::decode(&[0x0a, 1, 7, 0x12, 1, b'1', 0x18, 5][..]).unwrap();
        assert_eq!(received, DynamicValue { msgpack: vec![vec![7]], json: b"1".to_vec() });
    }
}
