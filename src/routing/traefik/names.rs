//! The names of one part of the configuration, such as its HTTP routers.

use std::collections::{BTreeMap, BTreeSet};

use crate::text::digest;

#[derive(Default)]
pub struct Names {
    given: BTreeMap<(String, String), String>,
    taken: BTreeSet<String>,
}

impl Names {
    /// The first to ask gets `wanted`. Whatever has another `identity` gets it with a hash.
    pub fn give(&mut self, wanted: &str, identity: &str) -> String {
        let name = self.given.entry((wanted.into(), identity.into())).or_insert_with(|| {
            let mut name = wanted.to_string();
            while !self.taken.insert(name.clone()) {
                name = format!("{name}-{}", digest(identity, 8));
            }
            name
        });
        name.clone()
    }
}
