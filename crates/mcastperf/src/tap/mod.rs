//! The lab's watcher: `tap` notes the multicast at one node's ports, and `match` pairs what left
//! one node with what reached another. Both are for the lab alone, which gives its orders as JSON.

mod matching;
mod pairing;
mod rtps;
mod sightings;
#[cfg(test)]
mod tests;
mod unmeasured;

pub use matching::run as run_match;

use crate::clock::{self, StepWatch};
use crate::output::line;
use anyhow::{Context, bail};
use mcastsys::raw::set_membership;
use mcastsys::ring::{Ring, Traffic};
use mcastsys::sockets;
use serde::Deserialize;
use sightings::Sightings;
use socket2::Socket;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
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
    file: PathBuf,
    most_packets: u64,
    #[serde(default)]
    unicast: UnicastOrder,
}

fn join(group: IpAddr, memberships: &[Membership]) -> anyhow::Result<Vec<Socket>> {
    let join_one = |wanted: &Membership| {
        let socket = sockets::udp(SocketAddr::new(group, 0))?;
        let interface = sockets::interface_index(&wanted.device)?;
        set_membership(&socket, true, group, wanted.source, interface)
            .with_context(|| format!("cannot join {group}"))?;
        Ok(socket)
    };
    memberships.iter().map(join_one).collect()
}

/// One port's frames.
struct Feed {
    port: usize,
    ring: Ring,
    last_ns: i64,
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
        Ok(Self { port, ring, last_ns: 0, taken_until_ns: None })
    }
}

fn drain(feeds: &mut [Feed], sightings: &mut Sightings) -> anyhow::Result<()> {
    for Feed { port, ring, last_ns, taken_until_ns } in feeds {
        ring.drain(|frame| {
            if taken_until_ns.is_some_and(|until_ns| frame.at_ns <= until_ns) {
                return Ok(());
            }
            (*last_ns, *taken_until_ns) = (frame.at_ns, None);
            sightings.take(*port, frame)
        })?;
    }
    Ok(())
}

/// Drains the first port, whose reports say which of the other ports' packets were wanted.
fn drain_output(first: &mut [Feed], sightings: &mut Sightings) -> anyhow::Result<()> {
    let now_ns = clock::wall_ns();
    drain(first, sightings)?;
    let is_all = first[0].ring.waiting_and_dropped()?.0 == 0;
    let until_ns = if is_all { now_ns } else { clock::of_kernel(first[0].last_ns) };
    sightings.know_reports_until(until_ns, is_all);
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

/// After the order come "join GROUP", "leave GROUP", "members JSON" (what programs have joined so
/// far) and "crashed", which have no answer, and "wait", "begin", "end" and "move DEVICE", whose
/// answer is the time. "move" is for the first port, whose frames that device gets just before it.
/// The answer to "stop" is all that has been seen.
pub fn run() -> anyhow::Result<()> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    let order: Order = serde_json::from_str(&lines.recv().context("no order came")?)?;
    sockets::raise_descriptor_limit(1 << 14);
    let (mut sightings, mut clock) = (Sightings::new(&order)?, StepWatch::start());
    let ports = order.ports.iter().enumerate();
    let feeds = ports.map(|(port, how)| Feed::open(port, how, &how.name));
    let mut feeds = feeds.collect::<anyhow::Result<Vec<_>>>()?;
    let unicast = order.unicast.devices.iter();
    let unicast = unicast.map(|name| open_ring(name, Traffic::LeavingUnicast, UNICAST_RING_BYTES));
    let mut unicast = unicast.collect::<anyhow::Result<Vec<_>>>()?;
    let (mut joined, mut dropped) = (HashMap::new(), 0);
    line(&clock::wall_ns().to_string())?;
    loop {
        drain_output(&mut feeds[..1], &mut sightings)?;
        drain(&mut feeds[1..], &mut sightings)?;
        drain_unicast(&mut unicast, &mut sightings)?;
        clock.has_stepped();
        let said = match lines.recv_timeout(DRAINING_EVERY) {
            Ok(said) => said,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        match said.split_once(' ').unwrap_or((&said, "")) {
            ("join", group) => {
                let group = group.parse()?;
                let memberships = order.groups.get(&group).context("no such group")?;
                sightings.memberships().hold(clock::wall_ns(), group, true);
                joined.insert(group, join(group, memberships)?);
            }
            ("leave", group) => {
                let group = group.parse()?;
                sightings.memberships().hold(clock::wall_ns(), group, false);
                joined.remove(&group);
            }
            ("members", changes) => {
                sightings.memberships().at_first = serde_json::from_str(changes)?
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
    line(&serde_json::to_string(&sightings.report(dropped, clock.has_stepped())?)?)
}
