//! One connection's transfer. Client and server run the same code.

use super::frames::{Decoder, Frame, pattern};
use super::{Pattern, Terms};
use std::cell::RefCell;
use std::fmt;
use std::io::{self, ErrorKind, IoSlice};
use std::time::Duration;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

const MAX_PINGS: usize = 256;

thread_local! {
    /// Shared, so that a connection costs no buffer of its own.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
}

#[derive(Debug, Clone)]
pub enum Failure {
    Network(String),
    Data(String),
    /// The test was ended before this transfer was.
    Abandoned,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Network(error.to_string())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Network(what) => write!(f, "network error: {what}"),
            Self::Data(what) => write!(f, "data error: {what}"),
            Self::Abandoned => write!(f, "interrupted"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Running,
    Ending,
    Quitting,
}

/// Bytes count as sent once the other end has said that it has them.
pub enum TransferEvent {
    Sent(u64),
    Received(u64),
    RoundTrip(Duration),
}

struct Transfer<'a> {
    terms: &'a Terms,
    is_client: bool,
    start: Instant,
    pattern_start: u64,
    block: u64,
    /// Frames to write, and the bytes of data that follow them.
    head: Vec<u8>,
    data_left: u64,
    written: u64,
    /// How many bytes are to be sent. `None` once the end has been written.
    quota: Option<u64>,
    confirmed: u64,
    replies: Vec<Frame>,
    pings: usize,
    ping_at: Instant,
    /// The last progress that was told, and when.
    told: (u64, Instant),
    decoder: Decoder,
    heard_at: Instant,
    has_their_end: bool,
    has_their_verdict: bool,
    has_judged: bool,
    has_asked_to_stop: bool,
    flaw: Option<Failure>,
}

impl Transfer<'_> {
    fn is_writing(&self) -> bool {
        !self.head.is_empty() || self.data_left > 0
    }

    /// Chooses what to write next between two blocks, and returns when there may be more.
    fn plan(&mut self, phase: Phase, now: Instant) -> Instant {
        let (gap, mut frames) = (self.terms.gap, std::mem::take(&mut self.replies));
        if phase > Phase::Running && !std::mem::replace(&mut self.has_asked_to_stop, true) {
            self.quota = self.quota.map(|_| self.written);
            frames.push(Frame::Stop);
        }
        let is_news = self.decoder.received > self.told.0;
        let tell_at = self.told.1 + if is_news { gap } else { self.terms.timeout / 4 };
        if now >= tell_at || (is_news && self.has_their_end) {
            self.told = (self.decoder.received, now);
            frames.push(Frame::Progress(self.decoder.received));
        }
        let is_pinging = self.is_client
            && self.pings < MAX_PINGS
            && !(self.quota.is_none() && self.has_their_end);
        if is_pinging && now >= self.ping_at {
            (self.pings, self.ping_at) = (self.pings + 1, now + gap);
            frames.push(Frame::Ping((now - self.start).as_nanos() as u64));
        }
        // The server has the last word, so that a client may then close as rudely as it likes.
        if self.has_their_end && (self.is_client || self.has_their_verdict) && !self.has_judged {
            self.has_judged = true;
            frames.push(Frame::Good);
        }
        let block_at = self.start
            + self.terms.rate_bps.map_or(Duration::ZERO, |bps| {
                Duration::from_secs_f64(8.0 * self.written as f64 / bps)
            });
        match self.quota.map(|quota| quota - self.written) {
            Some(0) => {
                self.quota = None;
                frames.push(Frame::End(self.written));
            }
            Some(left) if now >= block_at => {
                self.data_left = left.min(self.block);
                frames.push(Frame::Data(self.data_left));
            }
            _ => {}
        }
        self.head.extend(frames.into_iter().flat_map(Frame::encode));
        [is_pinging.then_some(self.ping_at), self.quota.map(|_| block_at)]
            .into_iter()
            .flatten()
            .fold(tell_at, Instant::min)
    }

    fn write(&mut self, stream: &TcpStream) -> io::Result<()> {
        let data = pattern(self.pattern_start + self.written, self.data_left as usize);
        let taken = stream.try_write_vectored(&[IoSlice::new(&self.head), IoSlice::new(data)])?;
        let of_data = (taken - self.head.drain(..taken.min(self.head.len())).count()) as u64;
        (self.written, self.data_left) = (self.written + of_data, self.data_left - of_data);
        Ok(())
    }

    fn fail_verification(&mut self, what: String) {
        self.flaw = Some(Failure::Data(what));
        self.replies = vec![Frame::Bad(self.decoder.received)];
        (self.quota, self.has_judged) = (None, true);
    }

    fn read(
        &mut self,
        stream: &TcpStream,
        report: &mut impl FnMut(TransferEvent),
    ) -> Result<bool, Failure> {
        let (before, mut frames) = (self.decoder.received, Vec::new());
        let outcome = SCRATCH.with_borrow_mut(|scratch| {
            let length = stream.try_read(scratch)?;
            let is_sound =
                self.flaw.is_some() || self.decoder.feed(&scratch[..length], &mut frames);
            if length == 0 {
                Err(io::Error::other("the other end has hung up"))
            } else {
                Ok(is_sound)
            }
        });
        let is_sound = match outcome {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            other => other?,
        };
        self.heard_at = Instant::now();
        report(TransferEvent::Received(self.decoder.received - before));
        for frame in frames {
            match frame {
                Frame::Ping(value) if self.replies.len() < MAX_PINGS => {
                    self.replies.push(Frame::Pong(value))
                }
                Frame::Pong(sent_ns) if self.pings > 0 => {
                    self.pings -= 1;
                    report(TransferEvent::RoundTrip(
                        (self.heard_at - self.start).saturating_sub(Duration::from_nanos(sent_ns)),
                    ));
                }
                Frame::Progress(total) if (self.confirmed..=self.written).contains(&total) => {
                    report(TransferEvent::Sent(
                        total - std::mem::replace(&mut self.confirmed, total),
                    ));
                }
                Frame::Stop => self.quota = self.quota.map(|_| self.written + self.data_left),
                Frame::End(total) if total == self.decoder.received => self.has_their_end = true,
                Frame::End(total) => self.fail_verification(format!(
                    "{} bytes came of the {total} sent",
                    self.decoder.received
                )),
                Frame::Good => self.has_their_verdict = true,
                Frame::Bad(at) => {
                    return Err(Failure::Data(format!(
                        "the other end got wrong bytes at offset {at}"
                    )));
                }
                _ => {}
            }
        }
        if !is_sound {
            self.fail_verification(format!("wrong bytes at offset {}", self.decoder.received));
        }
        Ok(true)
    }

    async fn run(
        &mut self,
        stream: &TcpStream,
        mut phase: watch::Receiver<Phase>,
        report: &mut impl FnMut(TransferEvent),
    ) -> Result<(), Failure> {
        loop {
            let (now, now_phase) = (Instant::now(), *phase.borrow_and_update());
            let mut wake_at = self.heard_at + self.terms.timeout;
            if !self.is_writing() {
                let plan_at = self.plan(now_phase, now);
                wake_at = if self.is_writing() { wake_at } else { wake_at.min(plan_at) };
            }
            let has_written = self.is_writing()
                && match self.write(stream) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => false,
                    // The reason, if it is in the data, may be waiting to be read.
                    Err(error) => return self.read(stream, report).and(Err(error.into())),
                    Ok(()) => true,
                };
            if self.has_judged
                && self.has_their_verdict
                && self.flaw.is_none()
                && !self.is_writing()
            {
                return Ok(());
            }
            let has_read = self.read(stream, report)?;
            if now_phase == Phase::Quitting {
                return Err(Failure::Abandoned);
            } else if !has_read && now >= self.heard_at + self.terms.timeout {
                return Err(Failure::Network(format!(
                    "nothing has come for {:.0?}",
                    self.terms.timeout
                )));
            } else if has_read || has_written {
                tokio::task::yield_now().await;
                continue;
            }
            let interest = if self.is_writing() {
                Interest::READABLE | Interest::WRITABLE
            } else {
                Interest::READABLE
            };
            tokio::select! {
                ready = stream.ready(interest) => { ready?; }
                () = sleep_until(wake_at) => {}
                _ = phase.changed() => {}
            }
        }
    }
}

/// Returns when both ends have found the data good. After a data error the other end hangs up.
pub async fn transfer(
    stream: &TcpStream,
    terms: &Terms,
    id: Uuid,
    is_client: bool,
    phase: watch::Receiver<Phase>,
    mut report: impl FnMut(TransferEvent),
) -> Result<(), Failure> {
    // Connections and directions start at different places, so that a mix-up shows.
    let (seed, now) = (id.as_u64_pair().1, Instant::now());
    let [ours, theirs] = [is_client, !is_client]
        .map(|is_from_client| (seed >> 32) + 1009 * u64::from(is_from_client));
    let sends = terms.pattern != if is_client { Pattern::Pull } else { Pattern::Push };
    let mut transfer = Transfer {
        terms,
        is_client,
        start: now,
        pattern_start: ours,
        block: terms.block_of(id),
        head: Vec::new(),
        data_left: 0,
        written: 0,
        quota: Some(if sends { terms.transfer.unwrap_or(u64::MAX) } else { 0 }),
        confirmed: 0,
        replies: Vec::new(),
        pings: 0,
        ping_at: now,
        told: (0, now),
        decoder: Decoder::new(terms.verify.then_some(theirs)),
        heard_at: now,
        has_their_end: false,
        has_their_verdict: false,
        has_judged: false,
        has_asked_to_stop: false,
        flaw: None,
    };
    let outcome = transfer.run(stream, phase, &mut report).await;
    let directions = 1 + u64::from(terms.pattern == Pattern::Duplex);
    let is_cut_short = terms
        .transfer
        .is_some_and(|bytes| (transfer.written + transfer.decoder.received) / directions < bytes);
    transfer.flaw.map_or(outcome, Err).and(if is_cut_short {
        Err(Failure::Abandoned)
    } else {
        Ok(())
    })
}
