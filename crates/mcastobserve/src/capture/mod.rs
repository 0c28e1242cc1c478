//! Takes sightings from the kernel, in a thread of its own, and hands them on in their order.

mod devices;
pub mod saved;
mod sockets;
mod tracepoints;

use crate::layout::Layout;
use crate::sighting::{Reasons, Sighting};
use devices::Devices;
use serde::Serialize;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// The first of all `Reasons`: mcastwire's word that it has lost a frame, and not overflowed.
const LOST_BY_WIRE: u16 = 0;
const LOST_BY_WIRE_NAME: &str = "LOSS in mcastwire";
/// Each wake-up disturbs the lab a little, so the rings are drained often only under load.
const SLOW_PAUSE: Duration = Duration::from_millis(40);
const QUICK_PAUSE: Duration = Duration::from_millis(4);
const BUSY_PER_S: f64 = 100_000.0;
const LAST_FRAMES_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Wishes {
    pub unicast: bool,
    /// Whether batches of segments may leave a port, as those of tunnels do.
    pub batches: bool,
}

#[derive(Default)]
pub struct Batch {
    pub sightings: Vec<Sighting>,
    pub reasons: Reasons,
    /// The sightings that found no room.
    pub missed: u64,
    /// No later batch has a sighting from before this time.
    pub until_ns: i64,
    pub is_last: bool,
}

trait Source {
    fn tells_of_drops(&self) -> bool;
    /// Whether a frame is seen to leave before a qdisc, or a link that is down, can drop it.
    fn sees_ahead_of_queues(&self) -> bool;
    /// How long after its time a sighting may take to come out.
    fn lag(&self) -> Duration;
    fn start(&mut self, devices: &Devices, wishes: Wishes) -> anyhow::Result<()>;
    fn stop(&mut self) -> anyhow::Result<()>;
    /// Adds what is ready to the batch, and says whether that was all.
    fn drain(&mut self, devices: &mut Devices, batch: &mut Batch) -> anyhow::Result<bool>;
}

/// What this machine lets the observer see.
#[derive(Serialize)]
pub struct Abilities {
    tells_of_drops: bool,
    sees_ahead_of_queues: bool,
    /// Why packet sockets stand in for the tracepoints, if they do.
    obstacle: Option<String>,
}

pub enum Order {
    Start(Wishes),
    /// Asks for a batch at once.
    Drain,
    Stop,
}

pub fn wall_ns() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

pub struct Capture {
    devices: Devices,
    source: Box<dyn Source>,
    /// What has come out of the source, and may still be overtaken by an earlier sighting.
    held: Batch,
    /// What is added to the kernel's wall clock.
    shift_ns: i64,
}

/// Whether this process is root outside any user namespace, which BPF asks for.
fn is_real_root() -> bool {
    let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    nix::unistd::geteuid().is_root() && map.split_whitespace().eq(["0", "0", "4294967295"])
}

impl Capture {
    pub fn open(layout: &Layout, shift_ns: i64) -> anyhow::Result<(Self, Abilities)> {
        let devices = Devices::open(layout)?;
        let loaded = match is_real_root() {
            true => tracepoints::Tracepoints::load(&devices),
            false => Err(anyhow::anyhow!("BPF takes root")),
        };
        let (source, obstacle): (Box<dyn Source>, _) = match loaded {
            Ok(tracepoints) => (Box::new(tracepoints), None),
            Err(error) => {
                mcastsys::log(format_args!("mcastperf: observing by packet sockets: {error:#}"));
                let first_line = error.to_string().lines().next().map(str::to_owned);
                (Box::new(sockets::Sockets::open(&devices)?), first_line)
            }
        };
        let abilities = Abilities {
            tells_of_drops: source.tells_of_drops(),
            sees_ahead_of_queues: source.sees_ahead_of_queues(),
            obstacle,
        };
        let held = Batch { reasons: Reasons(vec![LOST_BY_WIRE_NAME.into()]), ..Batch::default() };
        Ok((Self { devices, source, held, shift_ns }, abilities))
    }

    /// Takes the sightings from before a time out of those that are held.
    fn release(&mut self, until_ns: i64) -> Batch {
        let held = &mut self.held.sightings;
        if !held.is_sorted_by_key(|sighting| sighting.at_ns) {
            held.sort_by_key(|sighting| sighting.at_ns);
        }
        let later = held.split_off(held.partition_point(|sighting| sighting.at_ns < until_ns));
        let mut sightings = std::mem::replace(held, later);
        sightings.iter_mut().for_each(|sighting| sighting.at_ns += self.shift_ns);
        Batch {
            sightings,
            reasons: self.held.reasons.clone(),
            missed: std::mem::take(&mut self.held.missed),
            until_ns: until_ns.saturating_add(self.shift_ns),
            is_last: false,
        }
    }

    fn next_batch(&mut self) -> anyhow::Result<Batch> {
        let until_ns = wall_ns() - self.source.lag().as_nanos() as i64;
        self.source.drain(&mut self.devices, &mut self.held)?;
        Ok(self.release(until_ns))
    }

    fn last_batch(&mut self) -> anyhow::Result<Batch> {
        self.source.stop()?;
        let deadline = Instant::now() + LAST_FRAMES_WITHIN;
        while !self.source.drain(&mut self.devices, &mut self.held)? {
            if Instant::now() > deadline {
                self.held.missed += 1;
                break;
            }
            std::thread::sleep(QUICK_PAUSE);
        }
        Ok(Batch { is_last: true, ..self.release(i64::MAX) })
    }

    /// Carries out orders until there are no more. It answers each with a batch.
    pub fn serve(
        mut self,
        orders: &Receiver<Order>,
        hand_on: impl Fn(Batch, bool),
    ) -> anyhow::Result<()> {
        let mut pause = Duration::MAX;
        loop {
            let order = match orders.recv_timeout(pause) {
                Ok(order) => Some(order),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            let batch = match order {
                Some(Order::Start(wishes)) => {
                    self.source.start(&self.devices, wishes)?;
                    self.next_batch()?
                }
                Some(Order::Stop) => self.last_batch()?,
                Some(Order::Drain) | None => self.next_batch()?,
            };
            let is_busy = batch.sightings.len() as f64 > BUSY_PER_S * pause.as_secs_f64();
            pause = match (batch.is_last, is_busy) {
                (true, _) => Duration::MAX,
                (false, true) => QUICK_PAUSE,
                (false, false) => SLOW_PAUSE,
            };
            hand_on(batch, order.is_some());
        }
    }
}
