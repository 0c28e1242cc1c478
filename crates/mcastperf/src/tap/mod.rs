//! The lab's watcher: `tap` notes the multicast at one node's ports, and `match` pairs what left
//! one node with what reached another. Both are for the lab alone, which gives its orders as JSON.

mod copies;
mod delivery;
#[cfg(test)]
mod delivery_tests;
mod history;
mod holder;
mod host;
mod matching;
mod pairing;
mod rtps;
mod sightings;
mod stand_in;
#[cfg(test)]
mod tests;
mod unmeasured;

pub use matching::run as run_match;

use crate::clock::{self, StepWatch};
use crate::output::line;
use anyhow::{Context, bail};
use copies::Copies;
use host::Host;
use mcastsys::ring::{Ring, Traffic};
use mcastsys::sockets;
use serde::Deserialize;
use sightings::Sightings;
use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use unmeasured::UnicastOrder;

const DRAINING_EVERY: Duration = Duration::from_millis(20);
const LAST_FRAMES_WITHIN: Duration = Duration::from_secs(10);
const UNICAST_RING_BYTES: usize = 2 << 20;

#[derive(Deserialize)]
struct Port {
    name: String,
    outgoing: bool,
    ring_bytes: usize,
}

#[derive(Deserialize)]
struct Membership {
    device: String,
    source: Option<IpAddr>,
}

/// The first line of the input.
#[derive(Deserialize)]
struct Order {
    ports: Vec<Port>,
    /// The groups whose packets are recorded, each with what "join" is to join.
    groups: HashMap<IpAddr, Vec<Membership>>,
    /// The UDP ports of the lab's own programs.
    lab_ports: Vec<u16>,
    file: PathBuf,
    most_packets: u64,
    #[serde(default)]
    unicast: UnicastOrder,
}

/// One port's frames.
struct Feed {
    port: usize,
    ring: Ring,
    last_ns: i64,
    /// All frames up to this time have been taken.
    known_until_ns: i64,
    /// Frames up to this time have come by the ring before.
    taken_until_ns: Option<i64>,
}

fn open_ring(device: &str, traffic: Traffic, bytes: usize) -> anyhow::Result<Ring> {
    Ring::open(sockets::interface_index(device)?, traffic, bytes)
        .with_context(|| format!("cannot watch {device}"))
}

impl Feed {
    fn open(port: usize, how: &Port, device: &str) -> anyhow::Result<Self> {
        let traffic =
            if how.outgoing { Traffic::LeavingMulticast } else { Traffic::ArrivingMulticast };
        let ring = open_ring(device, traffic, how.ring_bytes)?;
        Ok(Self { port, ring, last_ns: 0, known_until_ns: 0, taken_until_ns: None })
    }
}

fn drain(feeds: &mut [Feed], sightings: &mut Sightings) -> anyhow::Result<()> {
    for Feed { port, ring, last_ns, known_until_ns, taken_until_ns } in feeds {
        let now_ns = clock::wall_ns();
        ring.drain(|frame| {
            if taken_until_ns.is_some_and(|until_ns| frame.at_ns <= until_ns) {
                return Ok(());
            }
            (*last_ns, *taken_until_ns) = (frame.at_ns, None);
            sightings.take(*port, frame)
        })?;
        let is_all = ring.waiting_and_dropped()?.0 == 0;
        *known_until_ns =
            if is_all { now_ns } else { clock::of_kernel(*last_ns).max(*known_until_ns) };
    }
    Ok(())
}

fn drain_unicast(rings: &mut [Ring], sightings: &mut Sightings) -> anyhow::Result<()> {
    rings.iter_mut().try_for_each(|ring| {
        ring.drain(|frame| {
            sightings.take_unicast(frame);
            Ok(())
        })
    })
}

/// Takes what the rings still hold, and returns how many frames it never saw.
fn finish(feeds: &mut [Feed], sightings: &mut Sightings) -> anyhow::Result<u64> {
    feeds.iter().try_for_each(|feed| feed.ring.shut())?;
    let deadline = Instant::now() + LAST_FRAMES_WITHIN;
    loop {
        // A frame may have passed the old filter, and not be counted yet.
        std::thread::sleep(DRAINING_EVERY);
        drain(feeds, sightings)?;
        let counts = feeds.iter_mut().map(|feed| feed.ring.waiting_and_dropped());
        let counts = counts.collect::<Result<Vec<_>, _>>()?;
        if counts.iter().all(|(waiting, _)| *waiting == 0) || Instant::now() > deadline {
            return Ok(counts.iter().map(|(waiting, dropped)| waiting + dropped).sum());
        }
    }
}

/// After the order come "join GROUP", "leave GROUP" and "crashed", which have no answer, and
/// "wait", "begin", "end", "release" and "move DEVICE", whose answer is the time. "release" leaves
/// all groups. "move" is for the first port, whose frames that device gets just before it.
/// The answer to "stop" is all that has been seen, and only "release" may follow.
pub fn run() -> anyhow::Result<()> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    let order: Order = serde_json::from_str(&lines.recv().context("no order came")?)?;
    sockets::raise_descriptor_limit(1 << 14);
    let (mut sightings, mut clock) = (Sightings::new(&order)?, StepWatch::start());
    // Before the rings, so that no frame lacks its copy.
    let (copies, mut host) = (Copies::open(&order)?, Host::open(&order)?);
    let ports = order.ports.iter().enumerate();
    let feeds = ports.map(|(port, how)| Feed::open(port, how, &how.name));
    let mut feeds = feeds.collect::<anyhow::Result<Vec<_>>>()?;
    let unicast = order.unicast.devices.iter();
    let unicast = unicast.map(|name| open_ring(name, Traffic::LeavingUnicast, UNICAST_RING_BYTES));
    let mut unicast = unicast.collect::<anyhow::Result<Vec<_>>>()?;
    let mut dropped = 0;
    line(&clock::wall_ns().to_string())?;
    loop {
        drain(&mut feeds, &mut sightings)?;
        let known_until_ns = feeds.iter().map(|feed| feed.known_until_ns).min().unwrap_or(0);
        sightings.settle(host.snapshot()?, copies.take()?, known_until_ns)?;
        drain_unicast(&mut unicast, &mut sightings)?;
        clock.has_stepped();
        let said = match lines.recv_timeout(DRAINING_EVERY) {
            Ok(said) => said,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        match said.split_once(' ').unwrap_or((&said, "")) {
            (verb @ ("join" | "leave"), group) => {
                let (group, joins) = (group.parse()?, verb == "join");
                sightings.memberships().hold(clock::wall_ns(), group, joins);
                host.hold(group, joins)?;
            }
            ("release", _) => {
                host.release();
                line(&clock::wall_ns().to_string())?;
            }
            ("crashed", _) => sightings.memberships().crashes_ns.push(clock::wall_ns()),
            ("begin" | "end", _) => line(&sightings.next_phase(clock::wall_ns()).to_string())?,
            ("move", device) => {
                let next = Feed::open(0, &order.ports[0], device)?;
                // So that no frame is still between the two devices when the old ring shuts.
                std::thread::sleep(DRAINING_EVERY);
                dropped += finish(&mut feeds[..1], &mut sightings)?;
                feeds[0] = Feed { taken_until_ns: Some(feeds[0].last_ns), ..next };
                line(&clock::wall_ns().to_string())?;
            }
            ("wait", _) => line(&clock::wall_ns().to_string())?,
            ("stop", _) => break,
            _ => bail!("{said:?} is no order"),
        }
    }
    dropped += finish(&mut feeds, &mut sightings)?;
    sightings.settle(host.snapshot()?, copies.take()?, i64::MAX)?;
    line(&serde_json::to_string(&sightings.report(dropped, clock.has_stepped())?)?)?;
    // The groups are held until the lab has read the switches' tables.
    let _ = lines.recv();
    host.release();
    line(&clock::wall_ns().to_string())
}
