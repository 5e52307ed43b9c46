//! Finds `terraform` or `tofu`.

use std::path::PathBuf;

use serde_json::Value;
use tokio::process::Command;

use crate::watch::config::Driver;
use crate::watch::error::Error;

/// Also checks its version, if the driver names one.
pub async fn locate(driver: &Driver) -> Result<PathBuf, Error> {
    let folders = driver.path.clone().map(PathBuf::into_os_string).or_else(|| std::env::var_os("PATH"));
    let named = || ["terraform", "tofu"].into_iter().find_map(|name| which::which_in(name, folders.as_ref(), ".").ok());
    let program = driver.path.clone().filter(|path| path.is_file()).or_else(named);
    let missing =
        || driver.path.as_ref().map_or(Error::NoProgram, |path| Error::NoProgramAt(path.display().to_string()));
    let program = program.and_then(|path| std::path::absolute(path).ok()).ok_or_else(missing)?;
    if let Some(wanted) = &driver.version {
        let output = Command::new(&program).args(["version", "-json"]).env("CHECKPOINT_DISABLE", "1").output().await;
        let shown: Value =
            output.ok().and_then(|output| serde_json::from_slice(&output.stdout).ok()).unwrap_or_default();
        if shown["terraform_version"] != **wanted {
            let (program, found) = (program.display().to_string(), shown["terraform_version"].to_string());
            return Err(Error::OtherVersion { wanted: wanted.clone(), program, found });
        }
    }
    Ok(program)
}
