//! The daemon's log, on standard error.

use mcastrelay::{Reason, Time, VERSION, version_of};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::time::SystemTime;

const WARNING_GAP: Time = Time::from_secs(10);
const REVIEW_GAP: Time = Time::from_millis(100);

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
    may_warn_at: BTreeMap<Reason, Time>,
    /// Since when the peer has had a problem, and what was last said of it.
    problem: Option<(Time, Option<String>)>,
    logged_warnings: Vec<String>,
    reviewed_at: Time,
    review_at: Time,
}

impl Warnings {
    pub fn note_drop(&mut self, reason: Reason, from: SocketAddr, datagram: &[u8], now: Time) {
        if ![Reason::Forged, Reason::WrongVersion].contains(&reason) {
            return;
        }
        let may_warn_at = self.may_warn_at.entry(reason).or_default();
        if now < *may_warn_at {
            return;
        }
        *may_warn_at = now + WARNING_GAP;
        log(match (reason, version_of(datagram)) {
            (Reason::Forged, _) => {
                format!("a datagram from {from} fails its check. Does that peer have the same key?")
            }
            (_, Some(version)) => format!(
                "the peer at {from} speaks version {version} of the protocol, and this relay \
                 version {VERSION}. All relays of a tree need the same version"
            ),
            (_, None) => format!("a datagram from {from} is not from a relay"),
        });
    }

    /// Has a review follow soon, because something may have changed.
    pub fn note_activity(&mut self) {
        self.review_at = self.review_at.min(self.reviewed_at + REVIEW_GAP);
    }

    pub fn review_at(&self) -> Time {
        self.review_at
    }

    /// Logs each new warning, a problem that has lasted for `grace`, and its end.
    pub fn review(
        &mut self,
        problem: Option<String>,
        warnings: Vec<String>,
        grace: Time,
        now: Time,
    ) {
        (self.reviewed_at, self.review_at) = (now, Time::MAX);
        let new = warnings.iter().filter(|warning| !self.logged_warnings.contains(warning));
        new.for_each(|warning| log(format_args!("warning: {warning}")));
        self.logged_warnings = warnings;
        let Some(problem) = problem else {
            if let Some((_, Some(_))) = self.problem.take() {
                log("the problem is over");
            }
            return;
        };
        let (since, said) = self.problem.get_or_insert((now, None));
        if now < *since + grace {
            self.review_at = *since + grace;
        } else if said.as_ref() != Some(&problem) {
            log(format_args!("problem: {problem}"));
            *said = Some(problem);
        }
    }
}
