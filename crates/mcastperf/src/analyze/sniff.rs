//! Finds out how a CSV file was saved: its compression, separator, header and comments.

use crate::clock;
use crate::datagram::records::{COLUMNS, TWO_CLOCKS};
use flate2::bufread::MultiGzDecoder;
use mcastsys::{BadInput, refuse};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

/// Titles, comments and empty rows may precede the header, within this many bytes.
const PREAMBLE_BYTES: u64 = 1 << 16;

pub fn unreadable(error: impl std::fmt::Display) -> BadInput {
    BadInput(format!("cannot be read: {error}"))
}

pub fn open_text(path: &Path) -> io::Result<impl BufRead + use<>> {
    let mut file = BufReader::new(File::open(path)?);
    let is_gzip = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let bytes: Box<dyn Read> =
        if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    Ok(BufReader::new(bytes))
}

pub struct Layout {
    pub separator: u8,
    pub positions: [usize; 4],
    pub width: usize,
    pub has_two_clocks: bool,
    pub clock_was_set: bool,
    /// In a file of acknowledgements, the positions of the receiver and of the round trip.
    pub acks: Option<(usize, usize)>,
}

impl Layout {
    fn of_header(line: &str) -> Option<Self> {
        let line = line.trim_start_matches('\u{feff}');
        b",;\t|".iter().find_map(|&separator| {
            let names: Vec<String> = line
                .split(char::from(separator))
                .map(|name| {
                    name.trim().trim_matches('"').trim().to_lowercase().replace([' ', '-'], "_")
                })
                .collect();
            let position = |column: &str| names.iter().position(|name| name == column);
            let found = COLUMNS.into_iter().filter_map(position);
            Some(Self {
                separator,
                positions: found.collect::<Vec<_>>().try_into().ok()?,
                width: names.len(),
                has_two_clocks: position(TWO_CLOCKS).is_some(),
                clock_was_set: position(clock::STEP).is_some(),
                acks: position("receiver").zip(position("rtt_ns")),
            })
        })
    }
}

/// Consumes the text up to and including the header, and returns how many lines that was.
pub fn find_header(text: &mut impl BufRead) -> anyhow::Result<(Layout, u64)> {
    let (mut line, mut lines) = (Vec::new(), 0);
    let mut bytes = text.take(PREAMBLE_BYTES).bytes().chain([Ok(b'\n')]);
    while let Some(byte) = bytes.next().transpose().map_err(unreadable)? {
        if byte != b'\n' && byte != b'\r' {
            line.push(byte);
            continue;
        }
        let Ok(words) = std::str::from_utf8(&line) else {
            refuse!("line {} is not UTF-8; save the file as UTF-8", lines + 1)
        };
        if let Some(layout) = Layout::of_header(words) {
            // After a '\r' the '\n' is still to come, and the CSV reader counts that line.
            return Ok((layout, lines + u64::from(byte == b'\n')));
        }
        lines += u64::from(byte == b'\n');
        line.clear();
    }
    refuse!("no header with the columns {} was found", COLUMNS.join(","))
}

/// Says whether a row that begins with this cell is a comment.
///
/// A spreadsheet's errors, such as #N/A and #DIV/0!, begin with that sign too.
pub fn is_comment(cell: &[u8]) -> bool {
    let is_of_error = |byte: &u8| byte.is_ascii_uppercase() || b"#/0!?".contains(byte);
    cell.starts_with(b"#") && !(cell.len() > 3 && cell.iter().all(is_of_error))
}
