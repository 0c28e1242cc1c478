//! Whether a peer's neighbourhood has come to rest.

use crate::{Event, Time};

#[derive(Default)]
pub struct Stability {
    is_stable: bool,
    quiet_since: Time,
    changes: u64,
}

impl Stability {
    pub fn is_stable(&self) -> bool {
        self.is_stable
    }

    /// Returns how often a neighbour has come or gone.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Notes that a neighbour has come or gone.
    pub fn note_change(&mut self, now: Time) {
        (self.is_stable, self.quiet_since) = (false, now);
        self.changes += 1;
    }

    /// Restarts the wait for stability, because a change may be coming. A stable peer stays so.
    pub fn postpone(&mut self, now: Time) {
        self.quiet_since = now;
    }

    /// Reports stability once, after a quiet `timeout`, and returns when to look again.
    pub fn advance(&mut self, now: Time, timeout: Time, events: &mut Vec<Event>) -> Time {
        if self.is_stable {
            return Time::MAX;
        }
        let stable_at = self.quiet_since + timeout;
        if now < stable_at {
            return stable_at;
        }
        self.is_stable = true;
        events.push(Event::Stable);
        Time::MAX
    }
}
