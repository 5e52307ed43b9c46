//! Takes typed values out of a block. Any setting that is left at the end is refused, so none is ignored by mistake.
//!
//! A wrong value is reported and then counts as absent. Reading goes on, so that the user sees all problems at once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::coerce;
use super::syntax::{Item, Location, Node};

/// Problems beyond this number are only counted.
const MAX_LISTED_PROBLEMS: usize = 50;
/// A known key is suggested for an unknown one if at most this many edits lie between them.
const MAX_TYPO_DISTANCE: usize = 2;
/// About 73 years. Longer durations are cut to this, so that adding them to a time cannot overflow.
const MAX_NANOSECONDS: u64 = 1 << 61;

#[cfg(test)]
thread_local! {
    /// Each block's name with each key that was asked of it. A test holds the reference page to these.
    pub static ASKED_KEYS: RefCell<std::collections::BTreeSet<(String, String)>> = RefCell::default();
}

#[derive(Default)]
struct Diagnostics {
    problems: Vec<(Location, String)>,
    warnings: Vec<String>,
}

pub struct Block {
    /// The block's label if it has one, and otherwise its key.
    pub name: String,
    pub location: Location,
    /// The items that have not been taken yet.
    pub items: Vec<Item>,
    /// The keys that have been asked for. They are the suggestions for a misspelt key.
    known_keys: Vec<&'static str>,
    /// Shared by all blocks of a configuration.
    diagnostics: Rc<RefCell<Diagnostics>>,
}

/// A value that was read without problems.
pub struct Parsed<T> {
    pub value: T,
    pub warnings: Vec<String>,
}

/// Passes `items` to `read` as a block called `name`. The error lists all problems that were reported meanwhile.
///
/// `read` may return `None` only after it has reported a problem.
pub fn read_root<T>(name: &str, items: Vec<Item>, read: impl FnOnce(Block) -> Option<T>) -> Result<Parsed<T>, String> {
    let diagnostics = Rc::new(RefCell::new(Diagnostics::default()));
    let root = Block {
        name: name.into(),
        location: Location::default(),
        items,
        known_keys: Vec::new(),
        diagnostics: diagnostics.clone(),
    };
    let value = read(root);
    let Diagnostics { problems, warnings } = diagnostics.take();
    match value {
        Some(value) if problems.is_empty() => Ok(Parsed { value, warnings }),
        _ => Err(format_problems(problems)),
    }
}

fn format_problems(mut problems: Vec<(Location, String)>) -> String {
    problems.sort();
    problems.dedup();
    let mut lines = Vec::new();
    for (location, problem) in problems.iter().take(MAX_LISTED_PROBLEMS) {
        lines.push(location.message(problem));
    }
    if problems.len() > MAX_LISTED_PROBLEMS {
        lines.push(format!("and {} more problems", problems.len() - MAX_LISTED_PROBLEMS));
    }
    lines.join("\n")
}

/// Reporting problems and warnings.
impl Block {
    /// Reports a problem with the block as a whole.
    pub fn report(&self, problem: impl Display) {
        self.report_at(&self.location, problem);
    }

    pub fn report_at(&self, location: &Location, problem: impl Display) {
        self.diagnostics.borrow_mut().problems.push((location.clone(), problem.to_string()));
    }

    /// Warns about the block as a whole.
    pub fn warn(&self, warning: impl Display) {
        self.warn_at(&self.location, warning);
    }

    pub fn warn_at(&self, location: &Location, warning: impl Display) {
        self.diagnostics.borrow_mut().warnings.push(location.message(warning));
    }

    /// Reports a problem unless `key` has a value.
    pub fn require(&self, key: &str) {
        if !self.has(key) {
            self.report(format!("{} needs {key}", self.name));
        }
    }

    /// Reports each item that has not been taken as an unknown setting.
    pub fn finish(self) {
        for Item { key, location, .. } in &self.items {
            let advice = match self.nearest_known_key(key) {
                Some(nearest) => format!("did you mean {nearest}?"),
                None => "check its spelling, or remove it".into(),
            };
            self.report_at(location, format!("{key} is not a setting that {} takes; {advice}", self.name));
        }
    }

    fn nearest_known_key(&self, key: &str) -> Option<&'static str> {
        let lowercase_key = key.to_lowercase();
        let distance = |known: &str| strsim::osa_distance(known, &lowercase_key);
        // Comparing lengths first avoids computing distances for a very long key.
        let has_similar_length = |known: &&str| known.len().abs_diff(key.len()) <= MAX_TYPO_DISTANCE;
        let nearest = self.known_keys.iter().copied().filter(has_similar_length).min_by_key(|known| distance(known))?;
        (distance(nearest) <= MAX_TYPO_DISTANCE).then_some(nearest)
    }
}

/// Taking values. If a key is repeated, its last value counts.
impl Block {
    /// Whether `key` has a value that is not empty and has not been taken yet.
    pub fn has(&self, key: &str) -> bool {
        self.items.iter().any(|item| item.has_key(key) && !coerce::is_empty(&item.value))
    }

    /// Treats the older spelling `old` as `new`.
    pub fn rename(&mut self, old: &str, new: &str) {
        let mut renamed: Vec<Item> = self.items.extract_if(.., |item| item.has_key(old)).collect();
        for item in &mut renamed {
            item.key = new.into();
        }
        // They go first, so that the current spelling wins if both are used.
        self.items.splice(..0, renamed);
    }

    /// Removes all items called `key`, and returns those that are not null.
    pub fn take_all(&mut self, key: &'static str) -> Vec<Item> {
        self.known_keys.push(key);
        #[cfg(test)]
        ASKED_KEYS.with_borrow_mut(|asked| asked.insert((self.name.clone(), key.into())));
        let taken = self.items.extract_if(.., |item| item.has_key(key));
        taken.filter(|item| !item.value.is_null()).collect()
    }

    /// Takes `key` and converts its value. The error of `convert` continues a sentence that starts with the key.
    fn take<T>(&mut self, key: &'static str, convert: impl FnOnce(&Node) -> Result<T, String>) -> Option<T> {
        let item = self.take_all(key).pop()?;
        match convert(&item.value) {
            Ok(value) => Some(value),
            Err(problem) => {
                self.report_at(&item.location, format!("{key} {problem}"));
                None
            }
        }
    }

    /// Takes `key` as text and parses it. As in CTS, an empty string counts as absent.
    ///
    /// The error of `parse` continues a sentence that starts with the key.
    pub fn parsed<T>(&mut self, key: &'static str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let parse_unless_empty = |node: &Node| {
            let text = coerce::text(node)?;
            if text.is_empty() { Ok(None) } else { parse(&text).map(Some) }
        };
        self.take(key, parse_unless_empty).flatten()
    }

    pub fn text(&mut self, key: &'static str) -> Option<String> {
        self.parsed(key, |text| Ok(text.into()))
    }

    pub fn path(&mut self, key: &'static str) -> Option<PathBuf> {
        self.text(key).map(PathBuf::from)
    }

    pub fn flag(&mut self, key: &'static str) -> Option<bool> {
        self.take(key, coerce::flag).flatten()
    }

    pub fn number<T: TryFrom<i64>>(&mut self, key: &'static str) -> Option<T> {
        self.parsed(key, coerce::number)
    }

    /// Takes text such as `"5s"` or, as in CTS, a bare number of nanoseconds.
    pub fn duration(&mut self, key: &'static str) -> Option<Duration> {
        let item = self.take_all(key).pop()?;
        if let Node::Scalar(Value::Number(number)) = &item.value
            && let Some(nanoseconds) = number.as_u64()
            && nanoseconds > 0
        {
            let duration = Duration::from_nanos(nanoseconds.min(MAX_NANOSECONDS));
            if duration < Duration::from_millis(1) {
                let warning = format!("{key} counts nanoseconds, as in CTS; for seconds, write \"{number}s\"");
                self.warn_at(&item.location, warning);
            }
            return Some(duration);
        }
        // Any other value is put back, to be read as text.
        self.items.push(item);
        self.parsed(key, crate::text::parse_duration)
    }

    /// Takes one of the names in `choices`, and returns the value beside that name.
    pub fn choice<T: Copy>(&mut self, key: &'static str, choices: &[(&str, T)]) -> Option<T> {
        self.parsed(key, |text| {
            if let Some((_, value)) = choices.iter().find(|(name, _)| *name == text) {
                return Ok(*value);
            }
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            Err(format!("is {text:?}; it must be one of {names:?}"))
        })
    }

    pub fn list(&mut self, key: &'static str) -> Vec<String> {
        self.take(key, coerce::list).unwrap_or_default()
    }

    /// Takes a list whose items must all pass `check`.
    pub fn checked_list(&mut self, key: &'static str, check: fn(&str) -> Result<(), String>) -> Vec<String> {
        let convert = |node: &Node| {
            let texts = coerce::list(node)?;
            for text in &texts {
                check(text)?;
            }
            Ok(texts)
        };
        self.take(key, convert).unwrap_or_default()
    }

    pub fn map(&mut self, key: &'static str) -> BTreeMap<String, String> {
        let mut map = BTreeMap::new();
        for item in self.merged_block(key).items {
            match coerce::text(&item.value) {
                Ok(text) => {
                    map.insert(item.key, text);
                }
                Err(problem) => self.report_at(&item.location, format!("{key}.{} {problem}", item.key)),
            }
        }
        map
    }
}

/// Taking nested blocks.
impl Block {
    /// Takes each block called `key`.
    pub fn blocks(&mut self, key: &'static str) -> Vec<Block> {
        let mut blocks = Vec::new();
        for item in self.take_all(key) {
            match self.node_to_blocks(key, &item.location, item.value) {
                Some(item_blocks) => blocks.extend(item_blocks),
                None => self.report_at(&item.location, format!("{key} must be a block, as in {key} {{ … }}")),
            }
        }
        blocks
    }

    /// Takes all blocks called `key` as one, in which later values win. It is empty if there are none.
    pub fn merged_block(&mut self, key: &'static str) -> Block {
        let blocks = self.blocks(key);
        self.merge(key, blocks)
    }

    /// Joins `blocks` into one that is called `name`.
    pub fn merge(&self, name: &str, blocks: Vec<Block>) -> Block {
        let location = blocks.first().unwrap_or(self).location.clone();
        let items = blocks.into_iter().flat_map(|block| block.items).collect();
        self.nested_block(name, location, items)
    }

    /// Takes each `key "LABEL" { … }` as a block whose name is the label. A bare `key {}` gives no block.
    pub fn labelled_blocks(&mut self, key: &'static str) -> Vec<Block> {
        let mut blocks = Vec::new();
        for outer in self.blocks(key) {
            for item in outer.items {
                if item.value.is_null() {
                    continue;
                }
                match self.node_to_blocks(&item.key, &item.location, item.value) {
                    Some(item_blocks) => blocks.extend(item_blocks),
                    None => {
                        self.report_at(&outer.location, format!("{key} needs a label, as in {key} \"NAME\" {{ … }}"));
                    }
                }
            }
        }
        blocks
    }

    /// Turns an object into one block, and a list of objects, which is how JSON repeats a block, into several.
    /// Returns `None` for any other value.
    fn node_to_blocks(&self, name: &str, location: &Location, node: Node) -> Option<Vec<Block>> {
        match node {
            Node::Scalar(_) => None,
            Node::Object(items) => Some(vec![self.nested_block(name, location.clone(), items)]),
            Node::List(elements) => {
                let mut blocks = Vec::new();
                for element in elements {
                    let Node::Object(items) = element else { return None };
                    // The elements of a list have no location, so the first item stands for the block.
                    let block_location = items.first().map_or(location, |first| &first.location).clone();
                    blocks.push(self.nested_block(name, block_location, items));
                }
                Some(blocks)
            }
        }
    }

    fn nested_block(&self, name: &str, location: Location, items: Vec<Item>) -> Block {
        Block { name: name.into(), location, items, known_keys: Vec::new(), diagnostics: self.diagnostics.clone() }
    }
}
