//! The daemon's log, on standard error.

use mcastrelay::{Peer, Reason, Time};
use std::fmt::Display;
use std::net::SocketAddr;
use std::time::SystemTime;

const WARNING_GAP: Time = Time::from_secs(10);

/// Writes a line that begins with the time, in UTC.
pub fn log(message: impl Display) {
    mcastsys::log(format_args!(
        "{} {message}",
        humantime::format_rfc3339_millis(SystemTime::now())
    ));
}

/// Logs what an operator should look into, without a line for each packet.
#[derive(Default)]
pub struct Warnings {
    may_warn_at: Time,
    /// Since when the peer has had a problem, and what was last said of it.
    problem: Option<(Time, Option<String>)>,
}

impl Warnings {
    pub fn note_drop(&mut self, reason: Reason, from: SocketAddr, now: Time) {
        let hint = match reason {
            Reason::Forged => "fails its check. Does that peer have the same key?",
            Reason::WrongVersion => "is of another version, or not from a relay.",
            _ => return,
        };
        if now >= self.may_warn_at {
            log(format_args!("a datagram from {from} {hint}"));
            self.may_warn_at = now + WARNING_GAP;
        }
    }

    /// Logs a problem that has lasted for `grace`, and its end.
    pub fn review(&mut self, peer: &Peer, grace: Time, now: Time) {
        let Some(problem) = peer.problem() else {
            if let Some((_, Some(_))) = self.problem.take() {
                log("the problem is over");
            }
            return;
        };
        let (since, said) = self.problem.get_or_insert((now, None));
        if now >= *since + grace && said.as_ref() != Some(&problem) {
            log(format_args!("problem: {problem}"));
            *said = Some(problem);
        }
    }
}
