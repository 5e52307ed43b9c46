//! The options that a Traefik takes in tags, read from its program.
//!
//! Traefik has no command that lists them. But it decodes tags by reflection, so its program describes each type of its
//! configuration. The layout is that of Go's `internal/abi`, in a 64-bit ELF file.

use std::collections::BTreeMap;

use memchr::memmem;

use crate::tools::tool;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Flag,
    Number,
    Text,
    List,
    /// `true` turns it on with its defaults.
    Section,
    /// It takes whatever is below it.
    Anything,
}

/// Each option's path in lower case, with `*` for a name and `#` for an index.
pub fn of(program: &str) -> BTreeMap<String, Kind> {
    let program = Program::new(std::fs::read(tool(program)).unwrap());
    // The whole configuration has the fields HTTP, TCP, UDP and TLS.
    let udp_name = memmem::find(&program.bytes, b"\x03\x03UDPLjson:\"udp,omitempty\"").unwrap();
    let udp_field = memmem::rfind(&program.bytes, &((udp_name + program.base) as u64).to_le_bytes()).unwrap();
    let mut options = BTreeMap::new();
    program.walk_fields(udp_field - 2 * FIELD_SIZE, 4, "traefik", &mut options);
    options
}

const FIELD_SIZE: usize = 24;
/// Offsets in a type.
const KIND: usize = 23;
const ELEMENT: usize = 48;
const MAP_VALUE: usize = 56;
const FIELDS: usize = 56;
const FIELD_COUNT: usize = 64;
/// Values of `reflect.Kind`.
const BOOL: u8 = 1;
const INTERFACE: u8 = 20;
const MAP: u8 = 21;
const POINTER: u8 = 22;
const SLICE: u8 = 23;
const STRING: u8 = 24;
const STRUCT: u8 = 25;

struct Program {
    bytes: Vec<u8>,
    /// The address at which the file's first byte is loaded.
    base: usize,
}

impl Program {
    fn new(bytes: Vec<u8>) -> Self {
        let program = Self { bytes, base: 0 };
        let first_segment = program.number(32);
        Self { base: program.number(first_segment + 16) - program.number(first_segment + 8), ..program }
    }

    fn number(&self, at: usize) -> usize {
        u64::from_le_bytes(self.bytes[at..at + 8].try_into().unwrap()) as usize
    }

    fn follow(&self, at: usize) -> usize {
        self.number(at) - self.base
    }

    fn kind(&self, of: usize) -> u8 {
        self.bytes[of + KIND] & 31
    }

    /// Text behind a length of one or two bytes, and where it ends.
    fn text(&self, at: usize) -> (&str, usize) {
        let (low, high) = (usize::from(self.bytes[at]), usize::from(self.bytes[at + 1]));
        let (start, length) = if low < 128 { (at + 1, low) } else { (at + 2, low - 128 + high * 128) };
        (str::from_utf8(&self.bytes[start..start + length]).unwrap(), start + length)
    }

    fn walk_fields(&self, first: usize, count: usize, path: &str, options: &mut BTreeMap<String, Kind>) {
        for field in (0..count).map(|index| first + index * FIELD_SIZE) {
            let label = self.follow(field);
            let (name, end) = self.text(label + 1);
            let has_tag = self.bytes[label] & 2 != 0;
            let tag = if has_tag { self.text(end).0 } else { "" };
            let name = if tag.contains("label-slice-as-struct:\"server\"") { "server" } else { name };
            if has_tag && !tag.contains("label:\"-\"") {
                self.walk(self.follow(field + 8), format!("{path}.{}", name.to_lowercase()), tag, options);
            }
        }
    }

    fn walk(&self, of: usize, path: String, tag: &str, options: &mut BTreeMap<String, Kind>) {
        match self.kind(of) {
            POINTER => self.walk(self.follow(of + ELEMENT), path, tag, options),
            MAP => self.walk(self.follow(of + MAP_VALUE), format!("{path}.*"), "", options),
            SLICE if self.kind(self.follow(of + ELEMENT)) == STRUCT => {
                let path = if path.ends_with(".server") { path } else { format!("{path}.#") };
                self.walk(self.follow(of + ELEMENT), path, "", options);
            }
            STRUCT => {
                if tag.contains("label:\"allowEmpty\"") {
                    options.insert(path.clone(), Kind::Section);
                }
                if self.number(of + FIELD_COUNT) > 0 {
                    self.walk_fields(self.follow(of + FIELDS), self.number(of + FIELD_COUNT), &path, options);
                }
            }
            SLICE => _ = options.insert(path, Kind::List),
            STRING => _ = options.insert(path, Kind::Text),
            BOOL => _ = options.insert(path, Kind::Flag),
            INTERFACE => {
                options.insert(path.strip_suffix(".*").unwrap().into(), Kind::Section);
                options.insert(path, Kind::Anything);
            }
            _ => _ = options.insert(path, Kind::Number),
        }
    }
}
