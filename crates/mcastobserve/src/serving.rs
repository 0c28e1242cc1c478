//! Carries out the lab's orders. The first line of input is the layout, and each further one an order.
//!
//! Each line gets one line of JSON as its answer.

use crate::analysis::Analysis;
use crate::capture::saved::{self, SavedFile, Saver};
use crate::capture::{self, Batch, Capture, Wishes};
use crate::hop_records::HopFile;
use crate::layout::{Layout, NodeId, Session};
use crate::sighting::Reasons;
use crate::sorting::NumberOf;
use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

/// Sightings that wait for the analysis. Past that many, it has fallen behind for good.
const MOST_WAITING: usize = 8_000_000;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    Begin(Session),
    /// The packets that count: those that each sender sends between two times.
    Count(Vec<(NodeId, i64, i64)>),
    /// Packets may now be under way for this many seconds.
    Hold(f64),
    /// Reports what has happened since the last such order, and goes on.
    Peek,
    /// Asks whether a packet was seen at any of some nodes within so many seconds.
    UnderWay(Vec<(NodeId, f64)>),
    /// Stops capturing.
    Stop,
    Load(Vec<SavedFile>),
    Report,
    Runs(Vec<u16>),
    WriteHops(Vec<HopFile>),
    /// Frees the session's memory and files.
    Forget,
}

enum Message {
    Line(String),
    Batch { batch: Batch, is_answer: bool },
    Ended(anyhow::Result<()>),
}

struct Server {
    layout: Layout,
    number_of: NumberOf,
    shift_ns: i64,
    messages: Receiver<Message>,
    /// `None` where other processes capture.
    capture: Option<Sender<capture::Order>>,
    waiting: Arc<AtomicUsize>,
    analysis: Option<Analysis>,
    saver: Option<Saver>,
    reasons: Reasons,
    missed: u64,
    /// Why the session could not go on, such as a full disk.
    failure: Option<String>,
    until_ns: i64,
}

fn answer(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(value)?)?)
}

impl Server {
    fn take(&mut self, batch: Batch) {
        self.waiting.fetch_sub(batch.sightings.len(), Ordering::Relaxed);
        (self.reasons, self.until_ns) = (batch.reasons, batch.until_ns);
        self.missed += batch.missed;
        if self.missed > 0 || self.failure.is_some() {
            return;
        }
        let outcome = match (&mut self.saver, &mut self.analysis) {
            (Some(saver), _) => saver.add(&batch.sightings),
            (None, Some(analysis)) => analysis
                .take(&batch.sightings, if batch.is_last { i64::MIN } else { batch.until_ns })
                .map_err(Into::into),
            (None, None) => Ok(()),
        };
        self.failure = outcome.err().map(|error| format!("{error:#}"));
    }

    /// Gives the capturing thread an order, and takes its batches up to the one that answers it.
    fn ask_capture(&mut self, order: capture::Order) -> anyhow::Result<()> {
        let Some(capture) = &self.capture else { return Ok(()) };
        let _ = capture.send(order);
        loop {
            match self.messages.recv()? {
                Message::Batch { batch, is_answer } => {
                    self.take(batch);
                    if is_answer {
                        return Ok(());
                    }
                }
                Message::Line(_) => anyhow::bail!("an order came before the last was answered"),
                Message::Ended(outcome) => {
                    return outcome.and(Err(anyhow::anyhow!("its input has ended")));
                }
            }
        }
    }

    fn analysis(&mut self) -> anyhow::Result<&mut Analysis> {
        self.analysis.as_mut().context("no session has begun")
    }

    fn report(&mut self, now_ns: i64) -> anyhow::Result<Value> {
        if self.missed == 0 && self.failure.is_none() {
            self.failure = self.analysis()?.add_up(now_ns).err().map(|error| error.to_string());
        }
        let mut report = serde_json::to_value(self.analysis()?.report())?;
        report["reasons"] = json!(self.reasons.0);
        report["missed"] = json!(self.missed);
        report["failure"] = json!(self.failure);
        Ok(report)
    }

    fn begin(&mut self, session: Session) -> anyhow::Result<()> {
        let has_tunnels = session.tunnel_ports.is_some();
        let wishes = Wishes { unicast: session.has_unicast || has_tunnels, batches: has_tunnels };
        self.saver = session.save_to.as_deref().map(Saver::create).transpose()?;
        let now_ns =
            if self.capture.is_some() { capture::wall_ns() + self.shift_ns } else { i64::MIN };
        self.analysis = Some(Analysis::new(&self.layout, session, self.number_of, now_ns));
        (self.missed, self.failure) = (0, None);
        self.ask_capture(capture::Order::Start(wishes))
    }

    fn carry_out(&mut self, order: Order) -> anyhow::Result<Value> {
        match order {
            Order::Begin(session) => self.begin(session)?,
            Order::Count(windows) => {
                self.analysis()?.counted_ns = windows
                    .into_iter()
                    .map(|(sender, from_ns, until_ns)| (sender, from_ns..until_ns))
                    .collect()
            }
            Order::Hold(hold_s) => self.analysis()?.session.hold_s = hold_s,
            Order::Peek => {
                self.ask_capture(capture::Order::Drain)?;
                let report = self.report(self.until_ns)?;
                if self.missed > 0 || self.failure.is_some() {
                    // The packets that are held may lack sightings.
                    let session = std::mem::take(&mut self.analysis()?.session);
                    self.analysis =
                        Some(Analysis::new(&self.layout, session, self.number_of, self.until_ns));
                    (self.missed, self.failure) = (0, None);
                }
                self.analysis()?.start_anew();
                return Ok(report);
            }
            Order::UnderWay(holds_s) => {
                self.ask_capture(capture::Order::Drain)?;
                let until_ns = self.until_ns;
                return Ok(json!(self.analysis()?.has_packets_under_way(&holds_s, until_ns)));
            }
            Order::Stop => {
                self.ask_capture(capture::Order::Stop)?;
                let past_limit = self.saver.take().map(Saver::finish).transpose()?.unwrap_or(0);
                return Ok(
                    json!({"reasons": self.reasons.0, "missed": self.missed, "past_limit": past_limit, "failure": self.failure}),
                );
            }
            Order::Load(files) => {
                let sightings = saved::load(&files, &mut self.reasons)?;
                for batch in sightings.chunks(4096) {
                    self.analysis()?.take(batch, batch[batch.len() - 1].at_ns)?;
                }
            }
            Order::Report => return self.report(i64::MAX),
            Order::Runs(flows) => return Ok(json!(self.analysis()?.runs(&flows)?)),
            Order::WriteHops(files) => {
                let analysis = self.analysis.as_mut().context("no session has begun")?;
                return Ok(json!(
                    analysis
                        .hop_records
                        .write(&files, &self.layout)
                        .err()
                        .map(|error| format!("{error:#}"))
                ));
            }
            Order::Forget => self.analysis = None,
        }
        Ok(Value::Null)
    }
}

/// Starts the thread that captures, once it has said what it can see.
fn start_capture(server: &mut Server, messages: Sender<Message>) -> std::thread::JoinHandle<()> {
    let (orders, given) = mpsc::channel();
    server.capture = Some(orders);
    let (layout, shift_ns, waiting) =
        (server.layout.clone(), server.shift_ns, server.waiting.clone());
    std::thread::spawn(move || {
        let hand_on = |mut batch: Batch, is_answer| {
            if waiting.load(Ordering::Relaxed) > MOST_WAITING {
                batch.missed += std::mem::take(&mut batch.sightings).len() as u64;
            }
            waiting.fetch_add(batch.sightings.len(), Ordering::Relaxed);
            let _ = messages.send(Message::Batch { batch, is_answer });
        };
        let outcome = Capture::open(&layout, shift_ns).and_then(|(capture, abilities)| {
            answer(&abilities)?;
            capture.serve(&given, hand_on)
        });
        let _ = messages.send(Message::Ended(outcome));
    })
}

/// Serves until the input ends. `shift_ns` is added to the kernel's wall clock.
pub fn run(number_of: NumberOf, shift_ns: i64) -> anyhow::Result<()> {
    mcastsys::raw::yield_to_others();
    mcastsys::sockets::raise_descriptor_limit(1 << 14);
    let mut first_line = String::new();
    std::io::stdin().read_line(&mut first_line)?;
    let layout: Layout = serde_json::from_str(&first_line).context("cannot read the layout")?;
    let (sender, messages) = mpsc::channel();
    let has_namespaces = layout.nodes.iter().any(|node| node.namespace.is_some());
    let mut server = Server {
        layout,
        number_of,
        shift_ns,
        messages,
        capture: None,
        waiting: Arc::default(),
        analysis: None,
        saver: None,
        reasons: Reasons::default(),
        missed: 0,
        failure: None,
        until_ns: 0,
    };
    let capturing = if has_namespaces {
        Some(start_capture(&mut server, sender.clone()))
    } else {
        answer(&Value::Null).map(|()| None)?
    };
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            let _ = sender.send(Message::Line(line));
        }
        let _ = sender.send(Message::Ended(Ok(())));
    });
    loop {
        match server.messages.recv()? {
            Message::Line(line) => answer(
                &server.carry_out(serde_json::from_str(&line).context("cannot read an order")?)?,
            )?,
            Message::Batch { batch, .. } => server.take(batch),
            Message::Ended(outcome) => {
                server.capture = None;
                capturing.map(std::thread::JoinHandle::join);
                return outcome;
            }
        }
    }
}
