//! Sightings in a file, by which a physical host hands its own to the controller.

use crate::sighting::{Kind, Reasons, Sighting};
use anyhow::Context;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::Deserialize;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use zerocopy::{IntoBytes, TryFromBytes};

/// A node's file lies in its memory, and is fetched over ssh.
pub const MOST_SIGHTINGS: usize = 1_000_000;

pub struct Saver {
    file: GzEncoder<File>,
    count: usize,
}

impl Saver {
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let file =
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { file: GzEncoder::new(file, Compression::fast()), count: 0 })
    }

    pub fn add(&mut self, sightings: &[Sighting]) -> anyhow::Result<()> {
        self.count += sightings.len();
        if self.count <= MOST_SIGHTINGS {
            self.file.write_all(sightings.as_bytes())?;
        }
        Ok(())
    }

    /// Returns how many sightings were past the limit.
    pub fn finish(self) -> anyhow::Result<u64> {
        self.file.finish()?;
        Ok(self.count.saturating_sub(MOST_SIGHTINGS) as u64)
    }
}

#[derive(Deserialize)]
pub struct SavedFile {
    path: PathBuf,
    /// How far the host's clock was ahead of the one that all times are to be on.
    offset_ns: i64,
    reasons: Vec<String>,
}

/// Returns the sightings of all files in the order of their times.
pub fn load(files: &[SavedFile], reasons: &mut Reasons) -> anyhow::Result<Vec<Sighting>> {
    let mut sightings = Vec::new();
    for file in files {
        let unreadable = || format!("cannot read {}", file.path.display());
        let mut bytes = Vec::new();
        File::open(&file.path)
            .and_then(|opened| GzDecoder::new(opened).read_to_end(&mut bytes))
            .with_context(unreadable)?;
        for record in bytes.chunks(size_of::<Sighting>()) {
            let mut sighting =
                Sighting::try_read_from_bytes(record).ok().with_context(unreadable)?;
            sighting.at_ns = sighting.at_ns.checked_sub(file.offset_ns).with_context(unreadable)?;
            if sighting.place.kind == Kind::Dropped {
                let name =
                    file.reasons.get(usize::from(sighting.reason)).with_context(unreadable)?;
                sighting.reason = reasons.number(name);
            }
            sightings.push(sighting);
        }
    }
    sightings.sort_by_key(|sighting| sighting.at_ns);
    Ok(sightings)
}
