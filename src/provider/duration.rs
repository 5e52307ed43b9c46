//! Attributes that hold a duration.

use std::time::Duration;

use crate::plugin::{Attr, Check};

pub const DURATION: Check = Check::Text(|text| crate::text::duration(text).map(drop));

/// The value of an attribute that has passed [`DURATION`].
pub fn duration(attribute: &Attr<String>) -> Option<Duration> {
    crate::text::duration(attribute.text()?).ok()
}
