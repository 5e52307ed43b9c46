//! A real Nomad agent, unprivileged, that runs plain processes and registers them in a [`Consul`].

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::consul::Consul;
use crate::process::{Finished, Process, eventually, free_port, isolated, loopback_client};
use crate::tools::tool;

const NOBODY: u32 = 65534;

pub struct Nomad {
    address: String,
    process: Process,
    _folder: tempfile::TempDir,
}

impl Nomad {
    pub fn start(consul: &Consul) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let config = json!({
            "data_dir": folder.path().join("data"),
            "bind_addr": "127.0.0.1",
            "log_level": "warn",
            "disable_update_check": true,
            "ports": { "http": port, "rpc": free_port(), "serf": free_port() },
            "consul": { "address": consul.address, "auto_advertise": false, "server_auto_join": false, "client_auto_join": false },
            "client": {
                "network_interface": "lo",
                "cpu_total_compute": 2000,
                "options": {
                    "driver.allowlist": "raw_exec",
                    "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean",
                },
            },
        });
        std::fs::write(folder.path().join("agent.json"), config.to_string()).unwrap();
        let plugin = "plugin \"raw_exec\" {\n  config {\n    enabled = true\n    no_cgroups = true\n  }\n}\n";
        std::fs::write(folder.path().join("plugin.hcl"), plugin).unwrap();

        let mut command = isolated(tool("nomad"));
        if folder.path().metadata().unwrap().uid() == 0 {
            // The unprivileged user may not be able to enter the folder that the program is in.
            std::fs::copy(tool("nomad"), folder.path().join("nomad")).unwrap();
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
            command = isolated(folder.path().join("nomad"));
            command.uid(NOBODY).gid(NOBODY);
        }
        command.args(["agent", "-dev", "-config=agent.json", "-config=plugin.hcl"]);
        let process = Process::start(command.current_dir(folder.path()).env("TMPDIR", folder.path()));
        let nomad = Self { address: format!("http://127.0.0.1:{port}"), process, _folder: folder };
        eventually("Nomad's client is ready", || nomad.get("nodes")[0]["Status"] == "ready");
        nomad
    }

    /// Null if Nomad does not answer.
    pub fn get(&self, path: &str) -> Value {
        let response = loopback_client().get(format!("{}/v1/{path}", self.address)).send();
        response.and_then(|response| response.json()).unwrap_or_default()
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        Process::start(isolated(tool("nomad")).env("NOMAD_ADDR", &self.address).args(arguments)).wait()
    }
}

/// Tasks run in process groups of their own, so only an agent that is asked to leave takes them along.
impl Drop for Nomad {
    fn drop(&mut self) {
        self.process.signal("INT");
        let began = Instant::now();
        while self.process.is_running() && began.elapsed() < Duration::from_secs(60) {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
