//! `install` and `package`.

use std::path::PathBuf;

use regex_lite::Regex;
use sluice::release::mirror::{self, Release, SOURCE, Source, VERSION};

use super::output::{Outcome, print};

#[derive(clap::Args)]
pub struct Install {
    /// The mirror to install into [default: ~/.terraform.d/plugins]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The address that configurations name in `source`
    #[arg(long, default_value = SOURCE)]
    source: Source,
}

pub fn install(Install { dir, source }: Install) -> Outcome {
    let dir = dir.or_else(mirror::user_plugins).ok_or("there is no home folder; pass --dir")?;
    print(&format!("Installed {}\n", mirror::install(&dir, &source)?.display()))
}

#[derive(clap::Args)]
pub struct Package {
    /// Gets `mirror/` and `releases/VERSION/`; what is there already is kept
    #[arg(long, default_value = "dist")]
    out: PathBuf,
    /// The address that configurations name in `source`
    #[arg(long, default_value = SOURCE)]
    source: Source,
    /// The version to publish under
    #[arg(long, default_value = VERSION, value_parser = version)]
    release: String,
    /// A build to include, such as darwin_arm64=PATH; may be repeated [default: this program]
    #[arg(long, value_name = "OS_ARCH=PATH", value_parser = binary)]
    binary: Vec<(String, PathBuf)>,
    /// Sign the checksums with this key from gpg's keyring
    #[arg(long, value_name = "KEY")]
    sign: Option<String>,
}

fn matches(pattern: &str, text: &str) -> bool {
    Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text))
}

fn version(text: &str) -> Result<String, &'static str> {
    matches(r"^\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?$", text)
        .then(|| text.into())
        .ok_or("a version has the form 1.2.3 or 1.2.3-rc1")
}

fn binary(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(platform, _)| matches("^[a-z]+_[a-z0-9]+$", platform));
    parts
        .map(|(platform, path)| (platform.into(), path.into()))
        .ok_or("expected OS_ARCH=PATH, such as linux_amd64=./provider")
}

pub fn package(Package { out, source, release, mut binary, sign }: Package) -> Outcome {
    if binary.is_empty() {
        binary.push((mirror::platform(), std::env::current_exe()?));
    }
    let release = Release { out, source, version: release };
    binary.iter().try_for_each(|(platform, path)| release.add(platform, path))?;
    let sums = release.finish()?;
    sign.map(|key| mirror::sign(&sums, &key)).transpose()?;
    print(&format!(
        "Mirror:  {}\nRelease: {}\n",
        release.out.join("mirror").display(),
        sums.parent().unwrap_or(&sums).display()
    ))
}
