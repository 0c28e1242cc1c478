//! Key files: reading them at the start and again at SIGHUP, and making them.

use crate::daemon::log::log;
use anyhow::Context;
use mcastrelay::{KEY_BYTES, Key, Keys, MAX_KEYS};
use mcastsys::refuse;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: usize = 4096;

pub fn random_bytes() -> anyhow::Result<[u8; KEY_BYTES]> {
    let random = ring::rand::generate(&ring::rand::SystemRandom::new());
    Ok(random.ok().context("the kernel gives no random numbers")?.expose())
}

fn is_public(file: &File) -> io::Result<bool> {
    let about = file.metadata()?;
    Ok(about.is_file() && about.permissions().mode() & 0o004 != 0)
}

/// Writes a new key to a new file that only its owner can read, or to standard output.
pub fn generate(path: Option<&Path>) -> anyhow::Result<()> {
    let line = Key::text_of(&random_bytes()?) + "\n";
    let mut file = match path {
        None => File::from(io::stdout().as_fd().try_clone_to_owned()?),
        Some(path) => match File::options().write(true).create_new(true).mode(0o600).open(path) {
            Ok(file) => file,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => refuse!(
                "{0} exists, and is left as it is. To add a second key: mcastrelay keygen >> {0}",
                path.display()
            ),
            Err(error) => refuse!("cannot make {}: {error}", path.display()),
        },
    };
    if is_public(&file)? {
        mcastsys::log(
            "mcastrelay: every user may read the file that the key goes to; chmod o-r it",
        );
    }
    file.write_all(line.as_bytes()).context("cannot write the key")
}

struct KeyFile {
    path: PathBuf,
    /// What was read from a pipe, which gives nothing the second time.
    read_once: Option<Vec<Key>>,
}

impl KeyFile {
    fn read(&mut self, may_be_missing: bool) -> anyhow::Result<Vec<Key>> {
        if let Some(keys) = &self.read_once {
            return Ok(keys.clone());
        }
        let name = self.path.display();
        let file = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound && may_be_missing => {
                log(format_args!("{name} does not exist, and so gives no key"));
                return Ok(Vec::new());
            }
            opened => opened?,
        };
        let mut content = Vec::new();
        (&file).take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content)?;
        anyhow::ensure!(
            content.len() <= MAX_FILE_BYTES,
            "a key file has at most {MAX_FILE_BYTES} bytes"
        );
        let keys = Key::all_in(&content).map_err(anyhow::Error::msg)?;
        if is_public(&file)? && !keys.is_empty() {
            log(format_args!("every user may read the key in {name}; chmod o-r it"));
        }
        if !file.metadata()?.is_file() {
            self.read_once = Some(keys.clone());
        }
        Ok(keys)
    }
}

pub struct KeyFiles(Vec<KeyFile>);

impl KeyFiles {
    pub fn new(paths: &[PathBuf]) -> anyhow::Result<Self> {
        if paths.len() > MAX_KEYS {
            refuse!("--key-file may be given {MAX_KEYS} times: for an old key and a new one");
        }
        Ok(Self(paths.iter().map(|path| KeyFile { path: path.clone(), read_once: None }).collect()))
    }

    /// Returns the keys that the files hold now. Of two files, one may be missing or empty.
    pub fn read(&mut self) -> Result<Keys, String> {
        if self.0.is_empty() {
            return Ok(Keys::none());
        }
        let (mut keys, has_other) = (Vec::new(), self.0.len() > 1);
        for file in &mut self.0 {
            let read = file.read(has_other);
            keys.extend(read.map_err(|problem| format!("{}: {problem}", file.path.display()))?);
        }
        let names: Vec<_> = self.0.iter().map(|file| file.path.display().to_string()).collect();
        Keys::new(keys).map_err(|problem| format!("{}: {problem}", names.join(" and ")))
    }
}
