//! The frames of a pcap or pcapng file, with their times.

use crate::output::Warning;
use flate2::read::MultiGzDecoder;
use mcastsys::refuse;
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, EnhancedPacketBlock, Linktype, PcapBlockOwned, PcapError};
use std::io::{Cursor, Read};

/// No block can be longer. Tests fill a small one many times over.
const BUFFER_BYTES: usize = if cfg!(test) { 1 << 10 } else { 1 << 20 };
const HEAD_BYTES: u64 = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const FLAGS_OPTION: u16 = 2;
/// The year 2116. Differences of such times cannot overflow.
const LATEST_NS: i128 = 1 << 62;

pub struct Frame<'a> {
    pub at_ns: i64,
    pub link_type: Linktype,
    /// Set from the file's second interface on.
    pub interface: Option<u32>,
    pub outgoing: Option<bool>,
    pub bytes: &'a [u8],
}

struct Interface {
    link_type: Linktype,
    ticks_per_second: Option<u64>,
    offset_s: i64,
    drops: u64,
}

impl Interface {
    fn time_ns(&self, ticks: u64) -> Option<i64> {
        let rate = self.ticks_per_second?;
        let time_ns = match 1_000_000_000_u64.checked_rem(rate)? {
            // Dividing 128 bits takes long.
            0 => i128::from(ticks) * i128::from(1_000_000_000 / rate),
            _ => i128::from(ticks) * 1_000_000_000 / i128::from(rate),
        } + i128::from(self.offset_s) * 1_000_000_000;
        (0..LATEST_NS).contains(&time_ns).then_some(time_ns as i64)
    }
}

fn is_outgoing(packet: &EnhancedPacketBlock) -> Option<bool> {
    let flags = packet.options.iter().find(|option| option.code.0 == FLAGS_OPTION)?;
    match flags.value().get(if packet.big_endian() { 3 } else { 0 })? & 3 {
        1 => Some(false),
        2 => Some(true),
        _ => None,
    }
}

#[derive(Default)]
struct Reading {
    /// Those of the present section.
    interfaces: Vec<Interface>,
    earlier_drops: u64,
    frames: u64,
    without_time: u64,
}

impl Reading {
    fn drops(&self) -> u64 {
        self.interfaces.iter().fold(self.earlier_drops, |sum, each| sum.saturating_add(each.drops))
    }

    fn add_interface(&mut self, link_type: Linktype, ticks_per_second: Option<u64>, offset_s: i64) {
        self.interfaces.push(Interface { link_type, ticks_per_second, offset_s, drops: 0 });
    }

    fn frame<'a>(&mut self, number: u32, ticks: u64, bytes: &'a [u8]) -> Option<Frame<'a>> {
        self.frames += 1;
        let frame = self.interfaces.get(number as usize).and_then(|interface| {
            let (at_ns, link_type) = (interface.time_ns(ticks)?, interface.link_type);
            Some(Frame {
                at_ns,
                link_type,
                interface: (number > 0).then_some(number),
                outgoing: None,
                bytes,
            })
        });
        self.without_time += u64::from(frame.is_none());
        frame
    }

    fn take<'a>(&mut self, block: &'a PcapBlockOwned) -> Option<Frame<'a>> {
        match block {
            PcapBlockOwned::LegacyHeader(header) => {
                let rate = if header.is_nanosecond_precision() { 1_000_000_000 } else { 1_000_000 };
                // The upper bits tell of a frame check sequence.
                self.add_interface(Linktype(header.network.0 & 0xffff), Some(rate), 0);
            }
            PcapBlockOwned::Legacy(packet) => {
                let rate = self.interfaces.first()?.ticks_per_second?;
                let ticks = u64::from(packet.ts_sec) * rate + u64::from(packet.ts_usec);
                return self.frame(0, ticks, packet.data);
            }
            PcapBlockOwned::NG(Block::SectionHeader(_)) => {
                self.earlier_drops = self.drops();
                self.interfaces.clear();
            }
            PcapBlockOwned::NG(Block::InterfaceDescription(described)) => {
                // The top bit says whether the rest is a power of 2 or of 10.
                let base: u64 = if described.if_tsresol & 0x80 == 0 { 10 } else { 2 };
                let rate = base.checked_pow((described.if_tsresol & 0x7f).into());
                self.add_interface(described.linktype, rate, described.if_tsoffset);
            }
            PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
                let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                let frame = self.frame(packet.if_id, ticks, packet.packet_data())?;
                return Some(Frame { outgoing: is_outgoing(packet), ..frame });
            }
            PcapBlockOwned::NG(Block::SimplePacket(_)) => self.without_time += 1,
            PcapBlockOwned::NG(Block::InterfaceStatistics(counts)) => {
                let drops = [counts.isb_ifdrop(), counts.isb_osdrop()].into_iter().flatten();
                self.interfaces.get_mut(counts.if_id as usize)?.drops =
                    drops.flatten().fold(0, u64::saturating_add);
            }
            PcapBlockOwned::NG(_) => {}
        }
        None
    }

    fn warnings(&self) -> impl Iterator<Item = Warning> {
        let (drops, left_out) = (self.drops(), self.without_time);
        let of_drops = format!("The capture itself dropped {drops} packets, which count as lost.");
        let of_times =
            format!("{left_out} packets have no time that can be read, and are left out.");
        [
            (drops, Warning::new("capture_drops", of_drops)),
            (left_out, Warning::new("no_time", of_times)),
        ]
        .into_iter()
        .filter_map(|(count, warning)| (count > 0).then_some(warning))
    }
}

/// Returns its first bytes. The parser wants the file's header in its first read.
fn head_of(input: &mut impl Read) -> anyhow::Result<Cursor<Vec<u8>>> {
    let mut head = Vec::new();
    match input.take(HEAD_BYTES).read_to_end(&mut head) {
        Err(error) if head.is_empty() => refuse!("cannot read it: {error}"),
        _ => Ok(Cursor::new(head)),
    }
}

/// Hands over each frame. Of a file that is cut off or damaged, those before that point count.
pub fn read(
    mut input: impl Read + Send,
    mut take: impl FnMut(Frame) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Warning>> {
    let head = head_of(&mut input)?;
    let mut input: Box<dyn Read + Send> = match head.get_ref().starts_with(&GZIP_MAGIC) {
        true => Box::new(MultiGzDecoder::new(head.chain(input))),
        false => Box::new(head.chain(input)),
    };
    let mut reader =
        match pcap_parser::create_reader(BUFFER_BYTES, head_of(&mut input)?.chain(input)) {
            Ok(reader) => reader,
            Err(PcapError::Eof) => refuse!("it is empty"),
            Err(_) => refuse!("it is no pcap or pcapng file. editcap converts other captures"),
        };
    let mut reading = Reading::default();
    let fault = loop {
        match reader.next() {
            Ok((length, block)) => {
                reading.take(&block).map_or(Ok(()), &mut take)?;
                reader.consume_noshift(length);
            }
            Err(PcapError::Eof) => break None,
            Err(PcapError::UnexpectedEof) => break Some(("cut_off", "is cut off")),
            Err(PcapError::Incomplete(_)) => {
                if reader.refill().is_err() {
                    break Some(("damaged", "cannot be read"));
                }
            }
            Err(_) => break Some(("damaged", "is damaged")),
        }
    };
    let ending = fault.map(|(code, words)| {
        let frames = reading.frames;
        Warning::new(code, format!("The file {words} after {frames} packets. Only those count."))
    });
    Ok(ending.into_iter().chain(reading.warnings()).collect())
}
