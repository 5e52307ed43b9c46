//! Finds the `terraform` or `tofu` program.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tokio::process::Command;

use crate::watch::config::Driver;
use crate::watch::error::Error;

/// Returns the program's absolute path. If the driver names a version, the program must have it.
pub async fn find_program(driver: &Driver) -> Result<PathBuf, Error> {
    let Some(program) = search(driver) else {
        return Err(match &driver.path {
            Some(path) => Error::NoProgramAt(path.display().to_string()),
            None => Error::NoProgram,
        });
    };
    if let Some(wanted) = &driver.version {
        let found = read_version(&program).await;
        if found != wanted.as_str() {
            return Err(Error::WrongVersion {
                wanted: wanted.clone(),
                program: program.display().to_string(),
                found: found.to_string(),
            });
        }
    }
    Ok(program)
}

/// The version of the program that tasks would run, if it reports one.
pub async fn terraform_version(driver: &Driver) -> Result<Option<String>, Error> {
    let program = find_program(driver).await?;
    Ok(read_version(&program).await.as_str().map(String::from))
}

/// The driver's `path` is either the program itself, or the folder to search in place of `PATH`.
fn search(driver: &Driver) -> Option<PathBuf> {
    let folders = match &driver.path {
        Some(path) if path.is_file() => return std::path::absolute(path).ok(),
        Some(path) => Some(path.clone().into_os_string()),
        None => std::env::var_os("PATH"),
    };
    for name in ["terraform", "tofu"] {
        if let Ok(program) = which::which_in(name, folders.as_ref(), ".") {
            return std::path::absolute(program).ok();
        }
    }
    None
}

/// Returns the version as a JSON string, or null if the program does not report one.
async fn read_version(program: &Path) -> Value {
    let result = Command::new(program).args(["version", "-json"]).env("CHECKPOINT_DISABLE", "1").output().await;
    let Ok(output) = result else { return Value::Null };
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    report["terraform_version"].clone()
}
