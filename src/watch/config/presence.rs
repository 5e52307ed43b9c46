//! Where the watcher makes itself known: in syslog, and in Consul's catalog.

use std::path::PathBuf;

use super::block::Block;

const OWN_NAME: &str = "consul-terraform-sync";

#[derive(Clone, Debug)]
pub struct Syslog {
    pub facility: syslog::Facility,
    pub name: String,
    /// Without one, the system's own.
    pub socket: Option<PathBuf>,
}

pub fn read_syslog(mut block: Block) -> Option<Syslog> {
    let is_named = ["facility", "name", "socket"].iter().any(|name| block.has(name));
    let is_on = block.flag("enabled").unwrap_or(is_named);
    let facility = |text: &str| match text.parse() {
        Err(()) if is_on => Err(format!("is {text:?}; it must be a facility such as LOCAL0 or DAEMON")),
        facility => Ok(facility.unwrap_or_default()),
    };
    let syslog = Syslog {
        facility: block.parsed("facility", facility).unwrap_or(syslog::Facility::LOG_LOCAL0),
        name: block.text("name").unwrap_or_else(|| OWN_NAME.into()),
        socket: block.text("socket").map(PathBuf::from),
    };
    block.finish();
    is_on.then_some(syslog)
}
