//! The marker: a tag that says "an apply is at work on this job", and whether the job was running before.
//!
//! Format 1 is `v=1;was=running;holder=ID;expires=UNIX_SECONDS;dirty=0;live=1;run=HASH`. Fields that a reader does
//! not know are ignored; a change of meaning needs a new `v`.

use std::collections::BTreeMap;
use std::fmt;

use crate::stream_analytics::Live;

pub const TAG: &str = "sluice-marker";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marker {
    pub was_running: bool,
    pub holder: String,
    /// Until then, other holders wait. The holder renews it while it works, and sets 0 when it gives up.
    pub expires: u64,
    /// Part of a change may have been written.
    pub dirty: bool,
    /// Azure took the tag while the job ran, so it can be removed after the start.
    pub live: bool,
    /// The [`Live::run`] that was stopped.
    pub run: Option<String>,
}

impl Marker {
    pub fn parse(text: &str) -> Result<Self, String> {
        let fields: BTreeMap<_, _> = text.split(';').filter_map(|field| field.split_once('=')).collect();
        let read = || {
            (*fields.get("v")? == "1").then_some(())?;
            Some(Self {
                was_running: *fields.get("was")? == "running",
                holder: fields.get("holder")?.to_string(),
                expires: fields.get("expires")?.parse().ok()?,
                dirty: fields.get("dirty") != Some(&"0"),
                live: fields.get("live") == Some(&"1"),
                run: fields.get("run").map(|run| run.to_string()),
            })
        };
        read().ok_or_else(|| {
            format!(
                "The job's tag {TAG} is {text:?}, which this version of Sluice cannot read. Upgrade Sluice; or, if no \
                 apply is running, start the job if it should run and delete the tag."
            )
        })
    }

    pub fn keeps_out(&self, holder: &str, now: u64) -> bool {
        self.holder != holder && self.expires > now
    }

    /// Whether it still explains why `live` is down. It does not if the job has run since and someone stopped it.
    pub fn explains(&self, live: &Live) -> bool {
        let ran_since = self.run.as_ref().zip(live.run()).is_some_and(|(stopped, last)| *stopped != last);
        !live.state().is_running() && (live.state().is_failed() || !ran_since)
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { holder, expires, .. } = self;
        let (was, dirty, live) =
            (if self.was_running { "running" } else { "stopped" }, u8::from(self.dirty), u8::from(self.live));
        write!(f, "v=1;was={was};holder={holder};expires={expires};dirty={dirty};live={live}")?;
        self.run.iter().try_for_each(|run| write!(f, ";run={run}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_reads_and_writes_as_released() {
        let text = "v=1;was=running;holder=abc;expires=1700000000;dirty=1;live=0;run=0badf00d";
        let marker = Marker {
            was_running: true,
            holder: "abc".into(),
            expires: 1_700_000_000,
            dirty: true,
            live: false,
            run: Some("0badf00d".into()),
        };
        assert_eq!(marker.to_string(), text);
        assert_eq!(Marker::parse(&format!("{text};later=1")), Ok(marker));
    }

    #[test]
    fn an_unreadable_marker_is_never_taken_for_none() {
        for text in ["", "v=2;was=running;holder=a;expires=1", "v=1;was=running;holder=a;expires=soon"] {
            assert!(Marker::parse(text).unwrap_err().contains("Upgrade Sluice"));
        }
    }
}
