//! What a rewrite has to tell its user.

use std::cell::RefCell;

#[derive(Default)]
pub struct Findings {
    /// Nothing is written while there is one.
    pub problems: RefCell<Vec<String>>,
    pub notes: RefCell<Vec<String>>,
}

impl Findings {
    pub fn problem(&self, at: String, text: impl std::fmt::Display) {
        self.problems.borrow_mut().push(format!("{at}: {text}"));
    }

    pub fn note(&self, at: String, text: impl std::fmt::Display) {
        self.notes.borrow_mut().push(format!("{at}: {text}"));
    }
}
