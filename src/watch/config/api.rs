//! Where the API listens, and who may change things through it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use super::block::Block;

#[derive(Clone, Debug, PartialEq)]
pub struct Api {
    pub address: SocketAddr,
    pub socket: PathBuf,
    /// Whether anyone who reaches `address` may do what the socket allows.
    pub allow_writes: bool,
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Files and folders with the authorities of clients' certificates. Empty unless `verify_incoming` is on.
    pub client_authorities: Vec<PathBuf>,
}

impl Api {
    pub fn default_socket(working_dir: &Path) -> PathBuf {
        working_dir.join(".api/socket")
    }
}

pub fn read(top: &mut Block, working_dir: &Path) -> Api {
    let mut block = top.merged("api");
    let ip = |text: &str| {
        text.parse::<IpAddr>().map_err(|_| {
            format!("is {text:?}; it must be an IP address such as \"0.0.0.0\", and the port goes in `port`")
        })
    };
    let ip = block.parsed("address", ip).unwrap_or(Ipv4Addr::LOCALHOST.into());
    let api = Api {
        address: (ip, top.number("port").unwrap_or(8558)).into(),
        socket: block.text("socket").map_or_else(|| Api::default_socket(working_dir), PathBuf::from),
        allow_writes: block.flag("allow_writes").unwrap_or(false),
        tls: read_tls(top.merged("tls")),
    };
    block.finish();
    api
}

fn read_tls(mut block: Block) -> Option<Tls> {
    let mut path = |name| block.text(name).map(PathBuf::from);
    let (cert, key, authorities) = (path("cert"), path("key"), [path("ca_cert"), path("ca_path")]);
    let verifies = block.flag("verify_incoming").unwrap_or(false);
    let is_on = block.flag("enabled").unwrap_or(cert.is_some() || key.is_some() || verifies);
    let client_authorities = Vec::from_iter(authorities.into_iter().flatten().filter(|_| verifies));
    if is_on && verifies && client_authorities.is_empty() {
        block.problem(
            "tls.verify_incoming needs ca_cert or ca_path: whoever has a certificate from there can run code here",
        );
    }
    if is_on && (cert.is_none() || key.is_none()) {
        block.problem("tls needs cert and key");
    }
    block.finish();
    is_on.then_some(Tls { cert: cert?, key: key?, client_authorities })
}
