//! Receives streams, and knows when each is over.

use super::acks::Acknowledger;
use super::intake::{Arrival, Discards, Intake};
use super::packet::{self, Kind, Stamp, Verdict};
use super::records::{Record, Spool};
use super::tracker::Tracker;
use crate::clock::{self, Offset, StepWatch};
use crate::output::Warning;
use crate::stats::{self, Analysis, Receiver, SeqSet};
use mcastsys::events::{Stop, readable};
use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

const MAX_POLL_DELAY: Duration = Duration::from_millis(5);
/// What the kernel charges a socket for a packet beyond its payload, generously.
const PACKET_OVERHEAD: usize = 2304;
const MAX_STREAMS: usize = 64;
/// Stragglers of this many ended streams begin no new one.
const ENDED_REMEMBERED: usize = 1024;
/// Further duplicates are counted but not recorded, so that no flood can fill the disk.
const RECORDS_PER_PACKET: u64 = 16;

#[derive(Clone, Copy)]
pub enum Wanted {
    /// The stream with this id, and no more than that many packets of it.
    This(u32, u32),
    First,
    Every,
}

#[derive(Clone, Copy)]
pub enum End {
    /// The stream is over, by its own account.
    Over,
    Interrupted,
    /// Somebody has said how many packets were sent, at that time.
    Told(u32, Instant),
}

/// What cannot be put down to a stream.
#[derive(Clone, Copy, Default)]
pub struct Strays {
    pub corrupt: u64,
    pub foreign: u64,
    discards: Discards,
}

struct Arrivals {
    tracker: Tracker,
    spool: Spool,
    unrecorded: u64,
    groups: SeqSet,
    packet_bytes: usize,
    shares_our_clock: bool,
    clock: StepWatch,
    /// When the last new packet came that was in time.
    last_new_at: Instant,
}

/// How long to go on listening after the last packet.
#[derive(Clone, Copy)]
pub struct EndTimeouts {
    /// The wait while packets are missing.
    pub listen: Duration,
    /// The wait for duplicates, once all packets are in.
    pub linger: Duration,
}

pub struct Reception {
    pub intake: Intake,
    acknowledger: Option<Acknowledger>,
    wanted: Wanted,
    analysis: Analysis,
    timeouts: EndTimeouts,
    joined: Instant,
    streams: BTreeMap<u32, Arrivals>,
    ended: VecDeque<u32>,
    pub strays: Strays,
    /// The strays that earlier results have reported.
    reported_strays: Strays,
    /// The groups, by number, on which a probe has come.
    pub probed: SeqSet,
    emptied_at: Option<Instant>,
}

impl Reception {
    /// Starts to receive. `joined` is a time before the intake was opened.
    pub fn new(
        intake: Intake,
        joined: Instant,
        acknowledger: Option<Acknowledger>,
        wanted: Wanted,
        analysis: Analysis,
        linger: Duration,
    ) -> Self {
        let (streams, ended, strays, probed) = Default::default();
        Self {
            intake,
            acknowledger,
            wanted,
            analysis,
            timeouts: EndTimeouts { listen: analysis.reading.wait, linger },
            joined,
            streams,
            ended,
            strays,
            reported_strays: strays,
            probed,
            emptied_at: None,
        }
    }

    /// Replaces the timeouts, for a network that has changed since the stream began.
    pub fn set_timing(&mut self, wait: Duration, timeouts: EndTimeouts) {
        (self.analysis.reading.wait, self.timeouts) = (wait, timeouts);
    }

    pub fn streams(&self) -> Vec<u32> {
        self.streams.keys().copied().collect()
    }

    /// Returns on how many of the groups that stream has been heard.
    pub fn groups_heard(&self, stream: u32) -> u32 {
        self.streams.get(&stream).map_or(0, |arrivals| arrivals.groups.len())
    }

    /// Returns how long to leave the socket alone.
    ///
    /// Waking for each packet would slow a sender on this host.
    fn poll_delay(&self) -> Option<Duration> {
        let (Intake::Socket(intake), 1) = (&self.intake, self.streams.len()) else { return None };
        let stream = self.streams.values().next()?;
        let capacity = intake.buffer_bytes as f64 / (stream.packet_bytes + PACKET_OVERHEAD) as f64;
        let gap = stream.tracker.pps.recip();
        let poll_delay = Duration::from_secs_f64(capacity / 8.0 * gap).min(MAX_POLL_DELAY);
        (poll_delay.as_secs_f64() > gap).then_some(poll_delay)
    }

    /// Waits for packets, at most until that time, and takes them. Says whether a stop was asked
    /// for, and whether `other` can be read.
    pub fn step(
        &mut self,
        stop: &Stop,
        other: Option<BorrowedFd>,
        until: Option<Instant>,
    ) -> anyhow::Result<[bool; 2]> {
        let poll_delay =
            if self.emptied_at.is_some() { self.poll_delay() } else { Some(Duration::ZERO) };
        let left = until.map(|until| until.saturating_duration_since(Instant::now()));
        let sources =
            [Some(stop.as_fd()), other, poll_delay.is_none().then(|| self.intake.as_fd())];
        let [is_stopped, has_input, _] =
            readable(sources, poll_delay.into_iter().chain(left).min())?;
        // Taken first, so that a receiver that was suspended empties its socket before it gives up.
        let now = Instant::now();
        let Self { intake, acknowledger, wanted, streams, ended, strays, probed, .. } = self;
        let is_empty = intake.drain(|arrival| {
            let (only, most) = if let Wanted::This(id, most) = *wanted {
                (Some(id), most)
            } else {
                (None, u32::MAX)
            };
            let stamp = match packet::inspect(arrival.bytes, only) {
                Verdict::Intact(stamp) if stamp.count <= most => stamp,
                verdict => {
                    *if verdict == Verdict::Corrupt {
                        &mut strays.corrupt
                    } else {
                        &mut strays.foreign
                    } += 1;
                    return Ok(());
                }
            };
            let is_known = streams.contains_key(&stamp.stream);
            match stamp.kind {
                Kind::Probe => _ = probed.insert(stamp.seq % self.analysis.groups),
                Kind::Test | Kind::End if is_known => {}
                Kind::Test if streams.len() < MAX_STREAMS && !ended.contains(&stamp.stream) => {
                    let in_socket_ns = (clock::wall_ns() - arrival.at_ns).max(0) as u64;
                    let since_join =
                        self.joined.elapsed().saturating_sub(Duration::from_nanos(in_socket_ns));
                    streams.insert(stamp.stream, Arrivals::new(&stamp, since_join, now)?);
                    if matches!(wanted, Wanted::First) {
                        *wanted = Wanted::This(stamp.stream, u32::MAX);
                    }
                }
                _ => strays.foreign += 1,
            }
            let Some(stream) = streams.get_mut(&stamp.stream) else { return Ok(()) };
            if let (Some(acknowledger), Kind::Test, true) =
                (acknowledger.as_mut(), stamp.kind, stamp.wants_ack)
            {
                acknowledger.answer(&stamp, &arrival);
            }
            if stamp.kind == Kind::Test {
                stream.groups.insert(stamp.seq % self.analysis.groups);
            }
            stream.take(&stamp, &arrival, self.analysis.reading.wait, now)
        })?;
        for stream in self.streams.values_mut() {
            stream.spool.clock_was_set |= stream.clock.has_stepped();
        }
        self.emptied_at = is_empty.then_some(now);
        Ok([is_stopped, has_input])
    }

    /// Returns when a stream will be over, unless more of it comes.
    pub fn deadline(&self, stream: u32, end: End) -> Option<Instant> {
        let (arrivals, EndTimeouts { listen, linger }) = (self.streams.get(&stream), self.timeouts);
        match (end, arrivals) {
            (End::Told(sent, at), _) => {
                let is_complete =
                    arrivals.map_or(0, |arrivals| arrivals.tracker.distinct()) >= sent;
                Some(
                    arrivals.map_or(at, |arrivals| arrivals.last_new_at.max(at))
                        + if is_complete { linger } else { listen },
                )
            }
            (_, Some(arrivals)) if arrivals.tracker.is_complete() => {
                Some(arrivals.last_new_at + linger)
            }
            (_, arrivals) => arrivals
                .map(|arrivals| arrivals.last_new_at + arrivals.tracker.time_left() + listen),
        }
    }

    /// Says whether the deadline has passed and what came before it has been read.
    ///
    /// A flood of foreign packets never lets the socket run empty, and must not keep us here.
    pub fn has_passed(&self, deadline: Option<Instant>) -> bool {
        deadline.is_some_and(|deadline| {
            self.emptied_at.is_some_and(|at| at >= deadline)
                || deadline.elapsed() > self.timeouts.listen
        })
    }

    /// Ends a stream. Without an `offset`, latency is known only if the sender shares our clock.
    pub fn conclude(
        &mut self,
        stream: u32,
        end: End,
        offset: Option<Offset>,
    ) -> anyhow::Result<(Receiver, Spool)> {
        self.ended.truncate(ENDED_REMEMBERED);
        self.ended.push_front(stream);
        let arrivals = self.streams.remove(&stream);
        let (expected, mut warnings) = match (end, &arrivals) {
            (End::Told(sent, _), _) => (0..sent, Vec::new()),
            (_, Some(arrivals)) => arrivals.tracker.expected(matches!(end, End::Interrupted)),
            (_, None) => (0..0, Vec::new()),
        };
        let is_one_clock = arrivals.as_ref().is_none_or(|arrivals| arrivals.shares_our_clock);
        let offset = Offset::resolve(offset, is_one_clock);
        let (mut spool, unrecorded) = match arrivals {
            Some(arrivals) => (arrivals.spool, arrivals.unrecorded),
            None => (Spool::new()?, 0),
        };
        self.strays.discards = self.intake.discards()?;
        let (now, before) =
            (self.strays, std::mem::replace(&mut self.reported_strays, self.strays));
        let mut receiver = stats::summarise(&mut spool, expected, offset, &self.analysis)?;
        // The socket may have dropped duplicates and others' packets too.
        let drops = now
            .discards
            .overflows
            .saturating_sub(before.discards.overflows)
            .min(receiver.lost.into());
        if drops > 0 {
            let message = format!(
                "The receiver's own socket dropped {drops} packets, which the network did not lose."
            );
            warnings.push(Warning::new("receiver_drops", message));
        }
        if !self.streams.is_empty() {
            // Any of the other streams may have lost the same drops.
            self.reported_strays.discards = before.discards;
        }
        receiver.receiver_drops = Some(drops);
        receiver.checksum_errors = now
            .discards
            .checksum_errors
            .map(|errors| errors.saturating_sub(before.discards.checksum_errors.unwrap_or(0)));
        (receiver.corrupt, receiver.foreign) =
            (Some(now.corrupt - before.corrupt), Some(now.foreign - before.foreign));
        receiver.duplicates += unrecorded;
        receiver.warnings.extend(warnings);
        Ok((receiver, spool))
    }
}

impl Arrivals {
    fn new(first: &Stamp, since_join: Duration, now: Instant) -> anyhow::Result<Self> {
        Ok(Self {
            tracker: Tracker::new(first, since_join),
            spool: Spool::new()?,
            unrecorded: 0,
            groups: SeqSet::default(),
            packet_bytes: 0,
            shares_our_clock: first.clock == clock::identity() as u16,
            clock: StepWatch::start(),
            last_new_at: now,
        })
    }

    fn take(
        &mut self,
        stamp: &Stamp,
        arrival: &Arrival,
        wait: Duration,
        now: Instant,
    ) -> anyhow::Result<()> {
        let before = self.tracker.distinct();
        if matches!(stamp.kind, Kind::Test | Kind::End) {
            self.tracker.note(stamp);
        }
        let is_new = self.tracker.distinct() > before;
        if stamp.kind != Kind::Test {
            return Ok(());
        } else if !is_new && self.spool.length > RECORDS_PER_PACKET * u64::from(before) + 1000 {
            self.unrecorded += 1;
            return Ok(());
        }
        self.packet_bytes = arrival.bytes.len();
        let record = Record {
            seq: stamp.seq,
            sent_ns: stamp.sent_ns,
            received_ns: arrival.at_ns,
            bytes: self.packet_bytes as u32,
        };
        self.spool.clock_was_set |= stamp.clock_was_set;
        self.spool.push(&record)?;
        // A long queue may trickle on for hours, and what is late is lost anyway.
        if is_new && self.spool.latency_limit(wait).admits(&record) {
            self.last_new_at = now;
        }
        Ok(())
    }
}
