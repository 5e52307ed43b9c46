//! Runs `terraform` or `tofu` in a task's folder. No shell is involved.

pub mod root;

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::process::Command;

use crate::release::mirror;
use crate::watch::config::{Config, Driver};
use crate::watch::task::progress::{Progress, WITNESS};
use crate::watch::terraform::root::Root;

/// Finds the program, and checks its version if the driver names one.
pub async fn locate(driver: &Driver) -> Result<PathBuf, String> {
    let folders = match &driver.path {
        Some(path) => vec![path.clone()],
        None => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
    };
    let named = ["terraform", "tofu"].iter().flat_map(|name| {
        folders.iter().map(move |folder| folder.join(format!("{name}{}", std::env::consts::EXE_SUFFIX)))
    });
    let program = driver
        .path
        .clone()
        .into_iter()
        .chain(named)
        .find(|path| path.is_file())
        .and_then(|path| std::path::absolute(path).ok());
    let program =
        program.ok_or("neither terraform nor tofu is in the driver's path or, without one, on PATH; install one")?;
    if let Some(wanted) = &driver.version {
        let output = Command::new(&program).args(["version", "-json"]).env("CHECKPOINT_DISABLE", "1").output().await;
        let shown: Value =
            output.ok().and_then(|output| serde_json::from_slice(&output.stdout).ok()).unwrap_or_default();
        if shown["terraform_version"] != **wanted {
            let found = &shown["terraform_version"];
            return Err(format!(
                "the driver's version is {wanted}, but {} is {found}; Sluice downloads nothing, so install it or remove version",
                program.display()
            ));
        }
    }
    Ok(program)
}

/// The watcher's Consul settings as variables, for the state backend and for providers.
pub fn consul_environment(config: &Config) -> BTreeMap<String, String> {
    let inherited = |setting: &crate::settings::Setting| {
        let (variable, value) = (setting.variables.last()?, config.consul.text(setting.name)?);
        // Terraform runs in another folder.
        let is_path = setting.name.ends_with("_file") || setting.name.ends_with("_path");
        let absolute = std::path::absolute(value).ok().filter(|_| is_path);
        Some((variable.to_string(), absolute.map_or(value.into(), |path| path.display().to_string())))
    };
    crate::consul::SETTINGS.iter().filter_map(inherited).collect()
}

pub struct Terraform {
    pub program: PathBuf,
    pub folder: PathBuf,
    pub environment: BTreeMap<String, String>,
}

/// The task's log file, locked. Terraform inherits it as its output, and with it the lock. So if the watcher is
/// killed, Terraform finishes and saves its state, and the next watcher waits for that.
pub struct Turn<'a> {
    terraform: &'a Terraform,
    log: File,
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).read(true).write(true);
    options
}

fn failed(path: &Path) -> impl FnOnce(std::io::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}

impl Terraform {
    pub async fn turn(&self) -> Result<Turn<'_>, String> {
        let path = self.folder.join("terraform.log");
        let log = fs::create_dir_all(&self.folder).and_then(|()| private().open(&path)).map_err(failed(&path))?;
        let mut announced = false;
        // On Windows a lock would keep Terraform itself from writing; there the state's own lock has to do.
        while cfg!(unix) && matches!(log.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            if !std::mem::replace(&mut announced, true) {
                tracing::info!("waiting for an earlier Terraform run in {}", self.folder.display());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(Turn { terraform: self, log })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        _ = self.log.unlock();
    }
}

impl Turn<'_> {
    pub fn write(&self, name: &str, text: &str) -> Result<(), String> {
        let path = self.terraform.folder.join(name);
        private().truncate(true).open(&path).and_then(|mut file| file.write_all(text.as_bytes())).map_err(failed(&path))
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let Terraform { program, folder, environment } = self.terraform;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(folder).stdin(Stdio::null());
        // Inherited, these would make all tasks share one workspace or one data folder.
        command
            .env_remove("TF_WORKSPACE")
            .env_remove("TF_DATA_DIR")
            .env("TF_IN_AUTOMATION", "1")
            .env("TF_INPUT", "0")
            .envs(environment);
        // In its own group, Ctrl-C at the watcher's terminal does not reach it.
        #[cfg(unix)]
        command.process_group(0);
        command
    }

    /// Terraform's output. The error has Terraform's own message.
    pub async fn run(&mut self, arguments: &[&str]) -> Result<String, String> {
        let mut output = Vec::new();
        let status = async {
            self.log.set_len(0).and_then(|()| self.log.rewind())?;
            let status =
                self.command(arguments).stdout(self.log.try_clone()?).stderr(self.log.try_clone()?).status().await?;
            self.log.rewind().and_then(|()| self.log.read_to_end(&mut output)).map(|_| status)
        };
        let status = status.await.map_err(failed(&self.terraform.program))?;
        let output = String::from_utf8_lossy(&output);
        if status.success() {
            return Ok(output.into());
        }
        let message = output.find("Error: ").map_or(&output[..], |start| &output[start..]);
        Err(format!(
            "terraform {} failed ({status}): {}",
            arguments[0],
            String::from_iter(message.trim().chars().take(4000))
        ))
    }

    /// Writes the root module, and installs its providers and modules.
    pub async fn init(&mut self, root: &Root) -> Result<(), String> {
        let folder = &self.terraform.folder;
        // CTS writes these beside the files that we replace.
        for stale in [
            "terraform.tfvars",
            "providers.auto.tfvars",
            "variables.module.tf",
            "variables.auto.tfvars",
            "terraform.tfvars.tmpl",
        ] {
            _ = fs::rename(folder.join(stale), folder.join(format!("{stale}.cts")));
        }
        root.files.iter().try_for_each(|(name, text)| self.write(name, text))?;
        // Terraform looks here by itself, so a module can use this very provider with no installation.
        mirror::install(&folder.join("terraform.d/plugins"), &Default::default()).map_err(|error| error.to_string())?;
        self.unlock_own_provider()?;
        // `-reconfigure` does not forget the last backend if there is none now.
        _ = fs::remove_file(folder.join(".terraform/terraform.tfstate"));
        let init = ["init", "-no-color", "-reconfigure"];
        match self.run(&init).await {
            Err(error) if error.contains("-upgrade") => self.run(&[&init[..], &["-upgrade"]].concat()).await,
            outcome => outcome,
        }
        .map(drop)
    }

    /// Drops our own entry from the lock file, which would otherwise refuse the watcher's next version.
    fn unlock_own_provider(&self) -> Result<(), String> {
        const LOCK: &str = ".terraform.lock.hcl";
        let text = fs::read_to_string(self.terraform.folder.join(LOCK)).unwrap_or_default();
        let Some((before, rest)) = text.split_once(&format!("provider \"{}\" {{", mirror::SOURCE)) else {
            return Ok(());
        };
        self.write(LOCK, &format!("{before}{}", rest.split_once("\n}\n").map_or("", |(_, after)| after)))
    }

    pub async fn progress(&self) -> Result<Option<Progress>, String> {
        // Not through the log: state holds secrets.
        let output = self.command(&["state", "pull"]).output().await.map_err(failed(&self.terraform.program))?;
        if !output.status.success() {
            return Err(format!("terraform state pull failed: {}", String::from_utf8_lossy(&output.stderr).trim()));
        }
        let state: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let ours = state["resources"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|resource| resource["name"] == WITNESS && resource["module"].is_null());
        let text = ours.and_then(|resource| resource["instances"][0]["attributes"]["input"]["value"].as_str());
        text.map(Progress::parse).transpose()
    }
}
