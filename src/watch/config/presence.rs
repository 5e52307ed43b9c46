//! Where the watcher makes itself known: in syslog, and in Consul's catalog.

use std::path::PathBuf;

use url::Url;

use super::block::Block;

const OWN_NAME: &str = "consul-terraform-sync";

#[derive(Clone, Debug)]
pub struct Syslog {
    pub facility: syslog::Facility,
    pub name: String,
    /// Without one, the system's own.
    pub socket: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub id: Option<String>,
    pub name: String,
    pub address: Option<String>,
    pub namespace: Option<String>,
    pub has_check: bool,
    /// Where the agent finds the API, if not at the address that it listens on.
    pub check_address: Option<Url>,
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

/// `id` is the watcher's own.
pub fn read_registration(consul: &mut Block, id: Option<String>) -> Option<Registration> {
    let blocks = consul.blocks("service_registration");
    let (is_given, mut block) = (!blocks.is_empty(), consul.joined("service_registration", blocks));
    let url = |text: &str| {
        let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        url.ok_or_else(|| format!("is {text:?}; it must be a URL such as \"http://10.0.0.1:8558\""))
    };
    let mut check = block.merged("default_check");
    let registration = Registration {
        id,
        name: block.text("service_name").unwrap_or_else(|| OWN_NAME.into()),
        address: block.text("address"),
        namespace: block.text("namespace"),
        has_check: check.flag("enabled").unwrap_or(true),
        check_address: check.parsed("address", url),
    };
    let is_on = block.flag("enabled").unwrap_or(is_given);
    check.finish();
    block.finish();
    is_on.then_some(registration)
}
