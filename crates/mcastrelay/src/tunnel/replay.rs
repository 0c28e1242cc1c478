//! Rejects handshakes that have been seen before.

use crate::Reason;
use std::collections::VecDeque;

/// An older handshake can be replayed, but leads nowhere without the other end's new keys.
const HANDSHAKES_REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct ReplayFilter {
    newest_first: VecDeque<u64>,
}

impl ReplayFilter {
    /// Remembers a handshake's serial number, or fails if it is known.
    pub fn admit(&mut self, serial: u64) -> Result<(), Reason> {
        if self.newest_first.contains(&serial) {
            return Err(Reason::Replayed);
        }
        self.newest_first.truncate(HANDSHAKES_REMEMBERED - 1);
        self.newest_first.push_front(serial);
        Ok(())
    }
}
