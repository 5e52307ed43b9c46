//! Where the tutorials are followed: an empty folder with a simulated Azure, a real Consul, and all programs on PATH.

use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::consul::Consul;
use crate::simulator::Server;
use crate::tools::{sluice, tool};
use crate::workspace::Workspace;

/// What the shell reads first. Nothing that it starts may outlive it.
const SHELL_SETTINGS: &str = "PS1='playground \\W $ '\ntrap 'kill $(jobs -p) 2>/dev/null; wait' EXIT\n";

pub struct Playground {
    pub workspace: Workspace,
    _server: Server,
    _consul: Consul,
}

impl Playground {
    pub fn start() -> Self {
        let server = Server::start(0).unwrap();
        server.simulator.azure().settings.stop_takes = Duration::from_secs(2);
        server.simulator.azure().settings.start_takes = Duration::from_secs(3);
        let consul = Consul::with(json!({ "node_name": "laptop" }));
        let mut workspace = Workspace::empty().with_azure(&server).with_consul(&consul);
        workspace.environment.remove("TF_IN_AUTOMATION");
        workspace.environment.remove("TF_INPUT");
        workspace.set("SIMULATOR", &format!("https://{}/simulator", server.host));

        let programs = workspace.home().join("bin");
        std::fs::create_dir(&programs).unwrap();
        for (name, program) in
            [("terraform-provider-sluice", sluice()), ("terraform", tool("terraform")), ("consul", tool("consul"))]
        {
            std::os::unix::fs::symlink(program, programs.join(name)).unwrap();
        }
        workspace.set("PATH", &format!("{}:{}", programs.display(), std::env::var("PATH").unwrap_or_default()));
        workspace.write("../.bashrc", SHELL_SETTINGS);
        Self { workspace, _server: server, _consul: consul }
    }

    pub fn shell(&self) -> Command {
        let mut shell = self.workspace.command("bash".as_ref());
        shell.arg("--rcfile").arg(self.workspace.home().join(".bashrc"));
        shell
    }
}
