//! mcastwire: one direction of an impaired link, in user space, for kernels without netem.

mod link;

use anyhow::Context;
use clap::Parser;
use link::{Counters, Link, Settings};
use mcastsys::events::{Stop, readable, sharpen_timers};
use mcastsys::{raw, refuse, sockets, tap};
use serde::Serialize;
use socket2::{Domain, Socket, Type};
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// What the kernel takes our frames for until they have left, so that the filter which sends all
/// others to the TAP can let them pass. The frames themselves are not changed.
const PASSED_PROTOCOL: u16 = 0x88b5;
const HANDED_BACK_BYTES: usize = 128;
const BATCH: usize = 64;
const MAX_REQUEST_BYTES: usize = 4096;

/// Reads frames from a TAP, impairs them as netem would, and sends them out of an interface.
///
/// Each line of standard input is a JSON object of new settings, a new seed, or empty. The answer is
/// a line with the settings, the counters and the backlog. The program ends when its input does.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// Where frames come from
    #[arg(long, value_name = "NAME")]
    tap: String,
    /// Where they go
    #[arg(long, value_name = "NAME")]
    out: String,
    /// The same seed and the same frames give the same fates
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Serialize)]
struct Status<'a> {
    settings: &'a Settings,
    counters: &'a Counters,
    backlog_bytes: usize,
    /// Whether frames wait in the TAP, which the backlog does not count yet.
    has_unread: bool,
}

fn answer(link: &mut Link, tap: &File, request: &[u8]) -> anyhow::Result<()> {
    if let Ok(seed) = serde_json::from_slice(request) {
        link.reseed(seed);
    } else if !request.trim_ascii().is_empty() {
        let settings = serde_json::from_slice(request).map_err(|error| error.to_string());
        if let Err(problem) = settings.and_then(|settings| link.configure(settings)) {
            refuse!("bad settings: {problem}");
        }
    }
    let (settings, backlog_bytes) = (link.settings(), link.backlog());
    let [has_unread] = readable([Some(tap.as_fd())], Some(Duration::ZERO))?;
    let status = Status { settings, counters: &link.counters, backlog_bytes, has_unread };
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(&status)?)?)
}

/// Answers the requests that have come, and says whether more may follow.
fn serve(
    link: &mut Link,
    tap: &File,
    input: &mut File,
    pending: &mut Vec<u8>,
) -> anyhow::Result<bool> {
    let mut chunk = [0; MAX_REQUEST_BYTES];
    let length = input.read(&mut chunk)?;
    pending.extend(&chunk[..length]);
    while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
        answer(link, tap, &pending.drain(..=end).collect::<Vec<_>>())?;
    }
    if pending.len() > MAX_REQUEST_BYTES {
        refuse!("a line of settings has at most {MAX_REQUEST_BYTES} bytes");
    }
    Ok(length > 0)
}

fn send(out: &Socket, frame: &[u8], counters: &mut Counters) {
    let mut outcome = out.send(frame);
    // A socket keeps the error of a link that went down, and fails its first send once the link is back.
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NetworkDown) {
        outcome = out.send(frame);
    }
    match outcome {
        Ok(_) => {}
        Err(error) if error.kind() == ErrorKind::WouldBlock => counters.refused += 1,
        Err(_) => counters.unsent += 1,
    }
}

/// Lets the lab's observer tell a lost frame from others that vanish: it sees this one come back.
///
/// The frame is then for no host, so the kernel drops it at once.
fn hand_back(tap: &mut File, frame: &mut [u8]) {
    let length = frame.len().min(HANDED_BACK_BYTES);
    if let Some(destination) = frame.first_chunk_mut::<6>() {
        destination.fill(0);
        let _ = tap.write(&frame[..length]);
    }
}

fn run(options: &Options) -> anyhow::Result<()> {
    let stop = Stop::catch()?;
    sharpen_timers();
    let interface = sockets::interface_index(&options.out)?;
    let out = Socket::new(Domain::PACKET, Type::RAW, None).context("a packet socket takes root")?;
    raw::bind_to_link(&out, interface, PASSED_PROTOCOL)?;
    sockets::grow_send_buffer(&out, 4 << 20)?;
    out.set_nonblocking(true)?;
    let mut tap = tap::open(&options.tap)?;
    // Unbuffered, so that poll() sees every request that has not been answered.
    let mut input = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);

    let mut link = Link::new(options.seed);
    let (start, mut frame, mut pending) = (Instant::now(), vec![0; tap::MAX_FRAME], Vec::new());
    loop {
        let timeout = link.next_due().map(|due| due.saturating_sub(start.elapsed()));
        let [stopped, has_frames, has_request] =
            readable([stop.as_fd(), tap.as_fd(), input.as_fd()].map(Some), timeout)?;
        if stopped || (has_request && !serve(&mut link, &tap, &mut input, &mut pending)?) {
            return Ok(());
        }
        for _ in 0..if has_frames { BATCH } else { 0 } {
            match tap.read(&mut frame) {
                Ok(length) => {
                    if link.offer(&frame[..length], start.elapsed()) {
                        hand_back(&mut tap, &mut frame[..length]);
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).context("cannot read the TAP"),
            }
        }
        let now = start.elapsed();
        while let Some((due, frame)) = link.take_due(now) {
            link.counters.note_departure(start.elapsed() - due);
            send(&out, &frame, &mut link.counters);
        }
    }
}

fn main() -> ExitCode {
    mcastsys::exit_status("mcastwire", run(&Options::parse()))
}
