//! Results as JSON or as text, and CSV files.

use anyhow::Context;
use flate2::{Compression, write::GzEncoder};
use mcastsys::refuse;
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Serialize, Deserialize, Debug, Clone, PartialEq)]
pub struct Warning {
    pub code: String,
    pub message: String,
}

impl Warning {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}

/// Standard output.
pub struct Printer {
    pub json: bool,
    pub has_seen_errors: AtomicBool,
}

impl Printer {
    pub fn print(&self, result: &(impl Serialize + Display)) -> anyhow::Result<()> {
        line(if self.json { serde_json::to_string(result)? } else { result.to_string() }.trim_end())
    }

    /// Prints a line of progress in text mode. The JSON result holds the same facts.
    pub fn progress(&self, text: impl Display) -> anyhow::Result<()> {
        if self.json { Ok(()) } else { line(text.to_string().trim_end()) }
    }

    /// Notes failed connections or requests, which make the exit status 1.
    pub fn note_errors(&self, count: u64) {
        self.has_seen_errors.fetch_or(count > 0, Ordering::Relaxed);
    }
}

pub fn line(text: &str) -> anyhow::Result<()> {
    writeln!(std::io::stdout(), "{text}").context("cannot write the result")
}

/// Returns another host's text, shortened and without characters that could steer a terminal.
pub fn printable(text: &str) -> String {
    text.chars().take(300).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}

/// Formats a figure with that many decimals, or the word for its absence.
pub fn or_unknown(value: Option<impl Display>, decimals: usize) -> String {
    value.map_or("unknown".into(), |value| format!("{value:.decimals$}"))
}

pub fn write_warnings(f: &mut std::fmt::Formatter, warnings: &[Warning]) -> std::fmt::Result {
    warnings
        .iter()
        .try_for_each(|warning| writeln!(f, "warning     {}", printable(&warning.message)))
}

/// Returns the path with a number, if there is one: `rx.csv` becomes `rx-2.csv`.
pub fn numbered(path: &Path, number: Option<usize>) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, ending) = name.split_at(name.find('.').unwrap_or(name.len()));
    number.map_or(path.into(), |number| path.with_file_name(format!("{stem}-{number}{ending}")))
}

enum Sink {
    Plain(File),
    Packed(GzEncoder<File>),
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match self {
            Self::Plain(file) => file.write(bytes),
            Self::Packed(packer) => packer.write(bytes),
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        if let Self::Packed(packer) = self { packer.flush() } else { Ok(()) }
    }
}

/// A new CSV file, compressed if its name ends in .gz. Made before a test, so that a bad path
/// costs no measurement.
pub struct Table {
    writer: csv::Writer<Sink>,
    path: PathBuf,
}

impl Table {
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        if path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0) {
            refuse!("{} already holds data; remove it or choose another name", path.display());
        }
        let sink = match File::create(path) {
            Err(error) => refuse!("cannot write {}: {error}", path.display()),
            Ok(file) if path.extension().is_some_and(|extension| extension == "gz") => {
                Sink::Packed(GzEncoder::new(file, Compression::fast()))
            }
            Ok(file) => Sink::Plain(file),
        };
        let writer =
            csv::WriterBuilder::new().has_headers(false).buffer_capacity(1 << 16).from_writer(sink);
        Ok(Self { writer, path: path.into() })
    }

    /// Creates a table if there is a path. `header` is the column names between commas.
    pub fn optional(path: Option<&Path>, header: &str) -> anyhow::Result<Option<Self>> {
        let mut table = path.map(Self::create).transpose()?;
        table.iter_mut().try_for_each(|table| table.row(header.split(',').collect::<Vec<_>>()))?;
        Ok(table)
    }

    pub fn row(&mut self, cells: impl Serialize) -> anyhow::Result<()> {
        self.writer
            .serialize(cells)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        self.writer.flush().with_context(|| format!("cannot write {}", self.path.display()))
    }
}
