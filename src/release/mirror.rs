//! Puts the provider where Terraform finds it: one user's plugin folder, or a mirror and a release.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fs};

use base64::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::text::digest;

pub const SOURCE: &str = "terraform.local/sluice/sluice";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A provider's source address.
#[derive(Clone, Debug)]
pub struct Source {
    host: String,
    namespace: String,
    name: String,
}

impl Default for Source {
    fn default() -> Self {
        Self { host: "terraform.local".into(), namespace: "sluice".into(), name: "sluice".into() }
    }
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let made_of = |part: &str, extra: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        match text.to_lowercase().split('/').collect::<Vec<_>>()[..] {
            [host, namespace, name] if made_of(host, "-.:") && made_of(namespace, "-") && made_of(name, "-") => {
                Ok(Self { host: host.into(), namespace: namespace.into(), name: name.into() })
            }
            _ => Err(format!("a source address has the form HOST/NAMESPACE/TYPE, such as {SOURCE}")),
        }
    }
}

impl Source {
    fn folder(&self, root: &Path) -> PathBuf {
        root.join(&self.host).join(&self.namespace).join(&self.name)
    }

    fn executable(&self, version: &str, platform: &str) -> String {
        format!(
            "terraform-provider-{}_v{version}{}",
            self.name,
            if platform.starts_with("windows") { ".exe" } else { "" }
        )
    }
}

/// This machine, in Terraform's words.
pub fn platform() -> String {
    let system = env::consts::OS.replace("macos", "darwin");
    format!("{system}_{}", env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"))
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Readers see the old file or the new one, never half of one. The draft is made beside `neighbour`.
fn replace(path: &Path, neighbour: &Path, fill: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = neighbour.with_file_name(format!(".draft-{}", crate::text::random_id()));
    let written = path
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fill(&draft))
        .and_then(|()| fs::rename(&draft, path));
    _ = fs::remove_file(&draft);
    written.map_err(at(path))
}

fn write(path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    replace(path, path, |draft| fs::write(draft, bytes))
}

/// Puts this very program into the unpacked mirror `root`.
pub fn install(root: &Path, source: &Source) -> io::Result<PathBuf> {
    // After an upgrade has replaced the file, Linux still has the running program here.
    let program = Some(env::current_exe()?).filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into());
    let platform = platform();
    let package = source.folder(root).join(VERSION).join(&platform);
    let target = package.join(source.executable(VERSION, &platform));
    // A running Terraform hashes every file of the package, so it must never meet a draft there.
    if !is_same_content(&program, &target).unwrap_or(false) {
        replace(&target, &package, |draft| {
            fs::hard_link(&program, draft).or_else(|_| fs::copy(&program, draft).map(drop))
        })?;
    }
    Ok(target)
}

fn is_same_content(one: &Path, other: &Path) -> io::Result<bool> {
    let hash = |path| {
        let mut hasher = Sha256::new();
        io::copy(&mut fs::File::open(path)?, &mut hasher).map(|_| hasher.finalize())
    };
    Ok(hash(other)? == hash(one)?)
}

/// A mirror that Terraform and OpenTofu use with no configuration.
pub fn user_plugins() -> Option<PathBuf> {
    let (variable, folder) = if cfg!(windows) { ("APPDATA", "terraform.d") } else { ("HOME", ".terraform.d") };
    Some(PathBuf::from(env::var_os(variable)?).join(folder).join("plugins"))
}

pub struct Release {
    pub out: PathBuf,
    pub source: Source,
    pub version: String,
}

impl Release {
    fn stem(&self) -> String {
        format!("terraform-provider-{}_{}", self.source.name, self.version)
    }

    /// Adds one platform's build to `OUT/mirror`. A build that is already published is never replaced, because lock
    /// files hold its hash.
    pub fn add(&self, platform: &str, binary: &Path) -> io::Result<()> {
        let files = BTreeMap::from([
            (self.source.executable(&self.version, platform), fs::read(binary).map_err(at(binary))?),
            ("LICENSE".into(), include_bytes!("../../LICENSE").to_vec()),
        ]);
        let contents = format!("h1:{}", BASE64_STANDARD.encode(Sha256::digest(checksums(&files))));

        let (folder, name) = (self.source.folder(&self.out.join("mirror")), format!("{}_{platform}.zip", self.stem()));
        let (version_file, index_file) = (folder.join(format!("{}.json", self.version)), folder.join("index.json"));
        let (mut archives, mut versions) = (read_map(&version_file, "archives")?, read_map(&index_file, "versions")?);
        match archives.get(platform) {
            Some(published) if published["hashes"][0] != contents => {
                let problem = format!(
                    "the mirror has another build of {} for {platform}; publish this one under a new version",
                    self.version
                );
                return Err(io::Error::other(problem));
            }
            Some(_) if folder.join(&name).exists() => {}
            _ => {
                let archive = zip(&files)?;
                archives.insert(
                    platform.into(),
                    json!({ "url": name, "hashes": [contents, format!("zh:{}", digest(&archive, 64))] }),
                );
                write(&folder.join(&name), archive)?;
            }
        }
        // In this order, an index never names a file that is not there yet.
        write(&version_file, format!("{:#}\n", json!({ "archives": archives })))?;
        versions.entry(&self.version).or_insert(json!({}));
        write(&index_file, format!("{:#}\n", json!({ "versions": versions })))
    }

    /// Writes what a registry takes to `OUT/releases/VERSION`, and returns the file of checksums.
    pub fn finish(&self) -> io::Result<PathBuf> {
        let (mirror, folder) =
            (self.source.folder(&self.out.join("mirror")), self.out.join("releases").join(&self.version));
        let manifest = format!("{:#}\n", json!({ "version": 1, "metadata": { "protocol_versions": ["6.0"] } }));
        let mut files = BTreeMap::from([(format!("{}_manifest.json", self.stem()), manifest.into_bytes())]);
        for platform in read_map(&mirror.join(format!("{}.json", self.version)), "archives")?.keys() {
            let name = format!("{}_{platform}.zip", self.stem());
            files.insert(name.clone(), fs::read(mirror.join(&name)).map_err(at(&mirror.join(&name)))?);
        }
        files.iter().try_for_each(|(name, bytes)| write(&folder.join(name), bytes))?;
        let sums = folder.join(format!("{}_SHA256SUMS", self.stem()));
        // A signature of the earlier list would no longer match.
        _ = fs::remove_file(signature_of(&sums));
        write(&sums, checksums(&files))?;
        Ok(sums)
    }
}

/// As `sha256sum` prints them.
fn checksums(files: &BTreeMap<String, Vec<u8>>) -> String {
    files.iter().map(|(name, bytes)| format!("{}  {name}\n", digest(bytes, 64))).collect()
}

fn signature_of(sums: &Path) -> PathBuf {
    let mut name = sums.as_os_str().to_owned();
    name.push(".sig");
    name.into()
}

/// Makes the detached, binary signature that registries check.
pub fn sign(sums: &Path, key: &str) -> io::Result<()> {
    let mut gpg = std::process::Command::new("gpg");
    gpg.args(["--batch", "--yes", "--detach-sign", &format!("--local-user={key}"), "--output"])
        .arg(signature_of(sums))
        .arg("--")
        .arg(sums);
    let signed = gpg.status().map_err(at(Path::new("gpg")))?.success();
    signed.then_some(()).ok_or_else(|| io::Error::other(format!("gpg could not sign with the key {key:?}")))
}

/// The object `field` of a mirror's JSON file. A file that is there and unreadable is an error, so that no
/// published version is dropped.
fn read_map(path: &Path, field: &str) -> io::Result<serde_json::Map<String, Value>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Default::default()),
        bytes => bytes.map_err(at(path))?,
    };
    let document = crate::text::decode(&bytes).ok().and_then(|text| serde_json::from_str::<Value>(&text).ok());
    let damaged = || io::Error::other(format!("{} has no {field:?} object; repair it, and try again", path.display()));
    document.and_then(|document| document[field].as_object().cloned()).ok_or_else(damaged)
}

/// The same files always give the same bytes.
fn zip(files: &BTreeMap<String, Vec<u8>>) -> io::Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        let options = zip::write::SimpleFileOptions::default().last_modified_time(zip::DateTime::default());
        archive.start_file(name, options.unix_permissions(if name == "LICENSE" { 0o644 } else { 0o755 }))?;
        archive.write_all(bytes)?;
    }
    Ok(archive.finish()?.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn installing_again_touches_nothing_unless_the_program_differs() {
        let root = tempfile::tempdir().unwrap();
        let target = install(root.path(), &Source::default()).unwrap();
        let folders = || target.ancestors().skip(1).take(2);
        folders().for_each(|folder| fs::File::open(folder).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap());
        install(root.path(), &Source::default()).unwrap();
        assert!(folders().all(|folder| folder.metadata().unwrap().modified().unwrap() == std::time::UNIX_EPOCH));

        fs::remove_file(&target).and_then(|()| fs::write(&target, "an older build")).unwrap();
        install(root.path(), &Source::default()).unwrap();
        assert_eq!(target.metadata().unwrap().len(), env::current_exe().unwrap().metadata().unwrap().len());
    }
}
