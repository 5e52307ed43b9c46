//! Input for property tests.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

/// Property tests draw the same cases on every run. `SLUICE_FUZZ=100` draws a hundred times as many.
pub fn seeded(cases: u32) -> Config {
    let factor = std::env::var("SLUICE_FUZZ").map_or(1, |factor| factor.parse().expect("SLUICE_FUZZ is a number"));
    Config {
        cases: cases * factor,
        rng_seed: RngSeed::Fixed(0x51_01ce),
        failure_persistence: None,
        ..Config::default()
    }
}

#[rustfmt::skip]
const AWKWARD: &[&str] = &[
    "0", "-1", "4294967296", "9223372036854775807", "18446744073709551615", "1e999", "0x", "null", "true", "é", "😀", "\0",
    "\n", " ", "\\", "\\u", "\"", "`", "{", "}", "[", "]", "(", ")", "${", "{{", "}}", "<<", "/*", "=", ",", ".", ":", ";",
];

#[derive(Clone, Debug)]
enum Edit {
    Remove,
    Replace(&'static str),
    Insert(&'static str),
    /// Puts another piece of the sample in its place.
    Borrow(Index),
    /// Repeats this many pieces often enough to show a recursion with no limit, or a cost that doubles.
    Repeat(usize),
}

/// `sample` with a few of its words and signs changed, so that most of it still gets deep into a parser.
pub fn damaged(sample: &str) -> impl Strategy<Value = String> + use<> {
    let piece = regex_lite::Regex::new(r"(?s)\w+|\s+|.").expect("the pattern is valid");
    let pieces = Vec::from_iter(piece.find_iter(sample).map(|piece| piece.as_str().to_string()));
    let edit = prop_oneof![
        4 => Just(Edit::Remove),
        8 => select(AWKWARD).prop_map(Edit::Replace),
        4 => select(AWKWARD).prop_map(Edit::Insert),
        8 => any::<Index>().prop_map(Edit::Borrow),
        1 => (1..8usize).prop_map(Edit::Repeat),
    ];
    prop::collection::vec((any::<Index>(), edit), 1..4).prop_map(move |edits| {
        let mut result = pieces.clone();
        for (place, edit) in edits {
            let at = place.index(pieces.len());
            result[at] = match edit {
                Edit::Remove => String::new(),
                Edit::Replace(text) => text.into(),
                Edit::Insert(text) => format!("{text}{}", pieces[at]),
                Edit::Borrow(other) => other.get(&pieces).clone(),
                Edit::Repeat(count) => pieces[at..pieces.len().min(at + count)].concat().repeat(3000),
            };
        }
        result.concat()
    })
}
