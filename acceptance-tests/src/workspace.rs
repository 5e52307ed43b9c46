//! A temporary folder in which real Terraform runs, with Sluice installed from a mirror.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::consul::Consul;
use crate::process::{Finished, Process, isolated};
use crate::simulator::Server;
use crate::tools::{mirror, repository, sluice, tool};

pub const REQUIRE_SLUICE: &str =
    "terraform {\n  required_providers {\n    sluice = { source = \"terraform.local/sluice/sluice\" }\n  }\n}\n";

pub struct Workspace {
    /// A name that `scripts/tools` knows.
    pub program: &'static str,
    pub environment: BTreeMap<String, String>,
    folder: PathBuf,
    home: tempfile::TempDir,
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        // What a person left behind by running an example is not part of it.
        if name.starts_with(".terraform") || name.contains(".tfstate") || name == "sync-tasks" {
            continue;
        } else if entry.path().is_dir() {
            copy_tree(&entry.path(), &to.join(name));
        } else {
            fs::copy(entry.path(), to.join(name)).unwrap();
        }
    }
}

impl Workspace {
    /// No configuration. The examples' modules are at `../modules`.
    pub fn empty() -> Self {
        let home = tempfile::tempdir().unwrap();
        copy_tree(&repository().join("examples/modules"), &home.path().join("modules"));
        let folder = home.path().join("work");
        fs::create_dir(&folder).unwrap();
        let environment =
            [("HOME", home.path().display().to_string()), ("TF_IN_AUTOMATION", "1".into()), ("TF_INPUT", "0".into())];
        let workspace = Self {
            program: "terraform",
            environment: environment.map(|(name, value)| (name.into(), value)).into(),
            folder,
            home,
        };
        workspace.use_mirrors(&[]);
        workspace
    }

    pub fn new(configuration: &str) -> Self {
        let workspace = Self::empty();
        workspace.write("providers.tf", REQUIRE_SLUICE);
        workspace.write("main.tf", configuration);
        workspace
    }

    /// A copy of a folder of the repository.
    pub fn copy_of(folder: &str) -> Self {
        let workspace = Self::empty();
        copy_tree(&repository().join(folder), &workspace.folder);
        workspace
    }

    /// Providers come from Sluice's mirror and from these, and never from a registry.
    pub fn use_mirrors(&self, providers: &[&str]) {
        let paths = providers.iter().map(|name| tool(&format!("provider-{name}"))).chain([mirror().into()]);
        self.install_from(&String::from_iter(paths.map(|path| format!("filesystem_mirror {{ path = {path:?} }}\n"))));
    }

    pub fn install_from(&self, methods: &str) {
        self.write("../.terraformrc", &format!("provider_installation {{\n{methods}\n}}\n"));
    }

    pub fn with_azure(mut self, server: &Server) -> Self {
        server.environment().into_iter().for_each(|(name, value)| self.set(name, &value));
        self
    }

    pub fn with_consul(mut self, consul: &Consul) -> Self {
        self.set("CONSUL_HTTP_ADDR", &consul.address);
        self
    }

    pub fn initialised(self) -> Self {
        self.run(&["init"]).succeeds();
        self
    }

    pub fn set(&mut self, variable: &str, value: &str) {
        self.environment.insert(variable.into(), value.into());
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Replaces text that must be there.
    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        assert!(self.read(name).contains(old), "{old:?} is not in {name}");
        self.write(name, &self.read(name).replace(old, new));
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = isolated(program);
        command.current_dir(&self.folder).envs(&self.environment);
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Process {
        let colourless = ["init", "plan", "apply", "destroy", "validate", "import"]
            .map(|name| (format!("TF_CLI_ARGS_{name}"), "-no-color"));
        Process::start(self.command(&tool(self.program)).envs(colourless).args(arguments))
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.start(arguments).wait()
    }

    pub fn plan(&self) -> Finished {
        self.run(&["plan"])
    }

    pub fn try_apply(&self) -> Finished {
        self.run(&["apply", "-auto-approve"])
    }

    #[track_caller]
    pub fn apply(&self) -> Finished {
        self.try_apply().succeeds()
    }

    #[track_caller]
    pub fn assert_settled(&self) {
        self.run(&["plan", "-detailed-exitcode"]).succeeds();
    }

    /// Runs a subcommand of the provider's binary.
    pub fn sluice(&self, arguments: &[&str]) -> Finished {
        Process::start(self.command(&sluice()).args(arguments)).wait()
    }

    pub fn state(&self) -> Value {
        serde_json::from_str(&self.read("terraform.tfstate")).unwrap_or_default()
    }

    pub fn output(&self, name: &str) -> Value {
        self.state()["outputs"][name]["value"].take()
    }

    /// The instances of the managed resource of this name, in whichever module.
    pub fn instances(&self, name: &str) -> Vec<Value> {
        let state = self.state();
        let resources = state["resources"].as_array().into_iter().flatten();
        let named = resources.filter(|resource| resource["name"] == name && resource["mode"] == "managed");
        named.flat_map(|resource| resource["instances"].as_array().unwrap().clone()).collect()
    }

    /// The `for_each` keys of that resource.
    pub fn keys(&self, name: &str) -> Vec<String> {
        self.instances(name).iter().map(|instance| instance["index_key"].as_str().unwrap().into()).collect()
    }
}
