//! `mcastperf match`: each receiver's records and figures for the flows of one sender.

use super::delivery::Fate;
use super::pairing::{Bounds, Departures};
use super::sightings::Sighting;
use crate::clock::Offset;
use crate::datagram::records::{Record, Spool};
use crate::output::{Table, line};
use crate::stats::{self, Analysis, Reading, Receiver, SeqSet};
use anyhow::Context;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;
use zerocopy::{FromZeros, IntoBytes};

/// Beyond any time between two clocks, and far from overflowing.
const ANY_NS: i64 = i64::MAX / 4;

/// A flow's number in one tap's file, unless that tap never saw it, and the file for its records.
#[derive(Deserialize)]
struct FlowAt {
    number: Option<u16>,
    records: PathBuf,
}

#[derive(Deserialize)]
struct End {
    file: PathBuf,
    flows: Vec<FlowAt>,
}

#[derive(Deserialize)]
struct ReceivingEnd {
    #[serde(flatten)]
    end: End,
    clock: Option<Offset>,
    clock_was_set: bool,
    least_s: f64,
    likely_s: f64,
    wait_s: f64,
    keeps_order: bool,
    duplicates: bool,
    /// Nobody has asked for packets at this port, so they count whatever the host did with them.
    is_stray: bool,
}

#[derive(Deserialize)]
struct Order {
    sender: End,
    receivers: Vec<ReceivingEnd>,
}

#[derive(Serialize)]
struct Heard {
    #[serde(flatten)]
    figures: Receiver,
    /// The numbers of the packets whose match is only the likeliest, and of those that have none.
    uncertain: Vec<u32>,
    uncountable: Vec<u32>,
    /// The numbers of those that the host accepted and no socket wanted, in runs.
    without_socket: Vec<Range<u32>>,
}

#[derive(Serialize)]
struct Matched {
    sent: usize,
    bytes: u64,
    least_bytes: u16,
    most_bytes: u16,
    ttl: u8,
    first_ns: i64,
    last_ns: i64,
    receivers: Vec<Heard>,
}

fn read_flows(path: &Path) -> anyhow::Result<HashMap<u16, Vec<Sighting>>> {
    let mut file = BufReader::new(File::open(path).with_context(|| path.display().to_string())?);
    let (mut flows, mut sighting) = (HashMap::<_, Vec<_>>::new(), Sighting::new_zeroed());
    while !file.fill_buf()?.is_empty() {
        file.read_exact(sighting.as_mut_bytes())?;
        flows.entry(sighting.flow).or_default().push(sighting);
    }
    Ok(flows)
}

impl End {
    /// Returns the sightings of each of its flows.
    fn read(&self) -> anyhow::Result<Vec<Vec<Sighting>>> {
        let mut found = read_flows(&self.file)?;
        let own = |flow: &FlowAt| flow.number.and_then(|number| found.remove(&number));
        Ok(self.flows.iter().map(own).map(Option::unwrap_or_default).collect())
    }
}

impl ReceivingEnd {
    fn bounds(&self) -> Bounds {
        let (keeps_order, duplicates) = (self.keeps_order, self.duplicates);
        let Some(clock) = self.clock.filter(|_| !self.clock_was_set) else {
            let (least_ns, likely_ns, most_ns) = (-ANY_NS, ANY_NS, ANY_NS);
            return Bounds { least_ns, likely_ns, most_ns, keeps_order, duplicates };
        };
        let (error_s, ns) = (clock.error_bound_us() / 1e6, |time_s: f64| (time_s * 1e9) as i64);
        Bounds {
            least_ns: ns(self.least_s - error_s),
            likely_ns: ns(self.likely_s + error_s),
            most_ns: ns(self.least_s + self.wait_s + error_s),
            keeps_order,
            duplicates,
        }
    }

    fn hear(
        &self,
        (sent, departures): (&[Sighting], &Departures),
        mut arrivals: Vec<Sighting>,
        records: &Path,
    ) -> anyhow::Result<Heard> {
        let (offset_ns, first) = (self.clock.map(|clock| clock.ns()), departures.counted.start);
        arrivals.iter_mut().for_each(|each| each.at_ns -= offset_ns.unwrap_or(0));
        let pairing = departures.pair(&arrivals, self.bounds());
        let (mut spool, mut uncertain, mut marked) = (Spool::new()?, Vec::new(), SeqSet::default());
        let mut without_socket = Vec::<Range<u32>>::new();
        for pair in &pairing.pairs {
            let (departure, seq) = (sent[pair.departure as usize], pair.departure - first);
            let fate = arrivals[pair.arrival].fate;
            if fate == Fate::Dropped as u16 && !self.is_stray {
                continue;
            } else if fate == Fate::NoSocket as u16 {
                match without_socket.last_mut().filter(|run| run.end == seq) {
                    Some(run) => run.end += 1,
                    None => without_socket.push(seq..seq + 1),
                }
            }
            let received_ns = arrivals[pair.arrival].at_ns + offset_ns.unwrap_or(0);
            let (sent_ns, bytes) = (departure.at_ns, departure.bytes.into());
            spool.push(&Record { sent_ns, received_ns, seq, bytes })?;
            if !pair.is_certain && marked.insert(seq) {
                uncertain.push(seq);
            }
        }
        spool.clock_was_set = self.clock_was_set;
        let reading = Reading { wait: Duration::try_from_secs_f64(self.wait_s)?, interval: None };
        let expected = 0..departures.counted.len() as u32;
        let mut figures =
            stats::summarise(&mut spool, expected, self.clock, &Analysis { reading, groups: 1 })?;
        figures.foreign = Some(pairing.strangers);
        spool.write_marking(Table::create(records)?, offset_ns, &marked)?;
        let uncountable = pairing.uncountable.iter().map(|number| number - first).collect();
        Ok(Heard { figures, uncertain, uncountable, without_socket })
    }
}

/// Writes the departures during the watch, and sums them up.
fn describe(counted: &[Sighting], records: &Path) -> anyhow::Result<Matched> {
    let mut table = Table::create(records)?;
    table.row(["seq", "sent_ns", "bytes"])?;
    for (seq, each) in counted.iter().enumerate() {
        table.row((seq, each.at_ns, each.bytes))?;
    }
    table.flush()?;
    let sizes = || counted.iter().map(|each| each.bytes);
    Ok(Matched {
        sent: counted.len(),
        bytes: sizes().map(u64::from).sum(),
        least_bytes: sizes().min().unwrap_or(0),
        most_bytes: sizes().max().unwrap_or(0),
        ttl: counted.iter().map(|each| each.ttl).min().unwrap_or(0),
        first_ns: counted.first().map_or(0, |each| each.at_ns),
        last_ns: counted.last().map_or(0, |each| each.at_ns),
        receivers: Vec::new(),
    })
}

pub fn run() -> anyhow::Result<()> {
    let order: Order = serde_json::from_reader(std::io::stdin().lock())?;
    let mut sent = order.sender.read()?;
    if order.receivers.iter().all(|receiver| !receiver.clock_was_set) {
        // Threads on two CPUs may be stamped in another order than they are stored in.
        sent.iter_mut().for_each(|flow| flow.sort_by_key(|each| (each.phase, each.at_ns)));
    }
    let departures: Vec<_> = sent.iter().map(|flow| Departures::new(flow)).collect();
    let mut flows = Vec::new();
    for ((sent, departures), at) in sent.iter().zip(&departures).zip(&order.sender.flows) {
        let counted = departures.counted.start as usize..departures.counted.end as usize;
        flows.push(describe(&sent[counted], &at.records)?);
    }
    for receiver in &order.receivers {
        for (place, arrivals) in receiver.end.read()?.into_iter().enumerate() {
            let (own, records) = (&sent[place][..], &receiver.end.flows[place].records);
            flows[place].receivers.push(receiver.hear(
                (own, &departures[place]),
                arrivals,
                records,
            )?);
        }
    }
    line(&serde_json::to_string(&flows)?)
}
