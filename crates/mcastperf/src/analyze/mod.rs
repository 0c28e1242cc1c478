//! `mcastperf analyze`: statistics from a file of records or of acknowledgements, however it was saved since.

mod damage;
mod sniff;
pub mod spread;

use crate::clock::Offset;
use crate::datagram::packet::MAX_COUNT;
use crate::datagram::records::{COLUMNS, Record, Spool};
use crate::stats::{self, Analysis, Reading, Receiver};
use anyhow::Context;
use damage::Damage;
use mcastsys::{refuse, units};
use sniff::{Layout, find_header, is_comment, open_text, unreadable};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// Rows of seq,sent_ns,received_ns,bytes in order of arrival; may be gzipped
    #[arg(value_name = "FILE.csv")]
    file: PathBuf,
    /// Packets that were sent, numbered from 0
    #[arg(long, value_parser = clap::value_parser!(u32).range(..=MAX_COUNT as i64))]
    sent: u32,
    #[command(flatten)]
    reading: Reading,
    /// How far the receiver's clock was ahead of the sender's
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = units::offset_ns)]
    clock_offset: Option<i64>,
    /// In a file of acknowledgements, whose to read. Latency is then half the round trip
    #[arg(long, value_name = "NAME")]
    receiver: Option<String>,
}

pub fn run(options: &Options) -> anyhow::Result<Receiver> {
    let mut spool = Spool::new()?;
    let layout = read(options, &mut spool).with_context(|| options.file.display().to_string())?;
    let clock = match options.clock_offset {
        Some(_) if layout.acks.is_some() => {
            refuse!("round trips are on one clock, and need no --clock-offset")
        }
        given => Offset::resolve(given.map(Offset::given), !layout.has_two_clocks),
    };
    let damage = Damage::of(&mut spool, layout.has_two_clocks, layout.acks.is_some())?;
    spool.clock_was_set |= layout.clock_was_set;
    let warnings = damage.repair(&mut spool)?;
    let analysis = Analysis { reading: options.reading, groups: 1 };
    let mut receiver = stats::summarise(&mut spool, 0..options.sent, clock, &analysis)?;
    receiver.warnings.extend(warnings);
    Ok(receiver)
}

fn parse(row: &csv::ByteRecord, layout: &Layout, sent: u32) -> Result<Record, String> {
    if row.iter().skip(layout.width).any(|cell| !cell.is_empty()) {
        return Err("there are more cells than the header has columns".into());
    }
    let number_at = |position: usize, name: &str| {
        let text = String::from_utf8_lossy(row.get(position).unwrap_or_default());
        // pandas writes a column with a gap in it as 512.0.
        let digits = text.trim().trim_matches('"');
        let number = digits.strip_suffix(".0").unwrap_or(digits).parse::<i64>().ok();
        let number = number.filter(|number| *number >= 0);
        number.ok_or_else(|| {
            let rounded = text.to_lowercase().contains("e+");
            let hint = if rounded {
                "; a spreadsheet has rounded it, so use the original file"
            } else {
                ""
            };
            format!("{name} is {text:?}, not a whole number from 0 to 2^63 in plain digits{hint}")
        })
    };
    let cell = |column: usize| number_at(layout.positions[column], COLUMNS[column]);
    let (seq, bytes) = (cell(0)?, cell(3)?);
    if seq >= sent.into() {
        return Err(format!(
            "seq is {seq}, but with --sent {sent} and seq counting from 0 no such packet was sent"
        ));
    }
    let bytes = u16::try_from(bytes)
        .map_err(|_| format!("bytes is {bytes}, more than a datagram holds"))?;
    let sent_ns = cell(1)?;
    let received_ns = match layout.acks {
        Some((_, round_trip)) => sent_ns.saturating_add(number_at(round_trip, "rtt_ns")? / 2),
        None => cell(2)?,
    };
    Ok(Record { seq: seq as u32, sent_ns, received_ns, bytes: bytes.into() })
}

fn read(options: &Options, spool: &mut Spool) -> anyhow::Result<Layout> {
    let mut text = open_text(&options.file).map_err(unreadable)?;
    let (layout, lines_before) = find_header(&mut text)?;
    let mut rows = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(layout.separator)
        .from_reader(text);
    let mut row = csv::ByteRecord::new();
    let (mut number, mut receiver) = (0, options.receiver.clone());
    while rows.read_byte_record(&mut row).map_err(unreadable)? {
        if row.iter().all(<[u8]>::is_empty) || is_comment(&row[0]) {
            continue;
        }
        number += 1;
        if let Some((position, _)) = layout.acks {
            let name = String::from_utf8_lossy(row.get(position).unwrap_or_default());
            let name = name.trim_matches(['"', '\'']);
            match receiver.get_or_insert_with(|| name.into()) {
                wanted if wanted == name => {}
                _ if options.receiver.is_some() => continue,
                first => refuse!(
                    "it has several receivers, such as {first:?} and {name:?}. Name one with --receiver"
                ),
            }
        }
        match parse(&row, &layout, options.sent) {
            Ok(record) => spool.push(&record)?,
            Err(problem) => {
                let line = lines_before + row.position().map_or(0, csv::Position::line);
                refuse!("record {number} (near line {line}): {problem}")
            }
        }
    }
    if let Some(name) =
        options.receiver.as_ref().filter(|_| layout.acks.is_none() || spool.length == 0)
    {
        refuse!("it has no acknowledgement from {name:?}");
    }
    Ok(layout)
}
