//! Opens a shell in the playground, for the tutorials.

use std::process::Stdio;

use acceptance_tests::playground::Playground;
use tokio::signal::unix::{SignalKind, signal};

fn main() -> std::io::Result<()> {
    let playground = Playground::start();
    // When the terminal closes, this program must live long enough to stop Consul.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _hangup = runtime.block_on(async { signal(SignalKind::hangup()) })?;

    let folder = playground.workspace.path("");
    println!("A simulated Azure and a real Consul are running. This shell reaches only those.");
    println!("You are in an empty folder, which your editor can open too: {}", folder.display());
    println!("`exit` stops everything, and deletes the folder.\n");
    let terminal_settings =
        ["TERM", "LANG", "EDITOR"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    playground.shell().envs(terminal_settings).stdin(Stdio::inherit()).status()?;
    Ok(())
}
