//! Numbers this peer's records, and lets each record of another peer pass once.

use crate::tunnel::window::Window;
use crate::{Reason, Time};
use std::collections::BTreeMap;

const MAX_ORIGINS: usize = 1024;
/// After this much silence an origin's numbers may have wrapped around, unseen here.
const ORIGIN_FORGOTTEN_AFTER: Time = Time::from_secs(60);

/// The tree has no cycle, but a record under way can meet two trees in turn. It passes a peer once.
#[derive(Default)]
pub struct Origins {
    own_seq: u32,
    others: BTreeMap<u64, (Window, Time)>,
}

impl Origins {
    pub fn next_own_seq(&mut self) -> u32 {
        self.own_seq = self.own_seq.wrapping_add(1);
        self.own_seq
    }

    /// Remembers a record's number, or fails if it has passed before or is too old to tell.
    pub fn admit(&mut self, origin: u64, seq: u32, now: Time) -> Result<(), Reason> {
        if self.others.len() >= MAX_ORIGINS && !self.others.contains_key(&origin) {
            let quietest = self.others.iter().min_by_key(|(_, (_, heard_at))| *heard_at);
            self.others.remove(&quietest.map_or(0, |(origin, _)| *origin));
        }
        let fresh = || (Window::new(1 << 32 | u64::from(seq)), now);
        let known = self.others.entry(origin).or_insert_with(fresh);
        if now > known.1 + ORIGIN_FORGOTTEN_AFTER {
            *known = fresh();
        }
        let ahead = seq.wrapping_sub(known.0.highest as u32) as i32;
        known.0.admit(known.0.highest.wrapping_add_signed(ahead.into()), Reason::Duplicate)?;
        known.1 = now;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_may_come_round() {
        let mut origins = Origins::default();
        let found = [u32::MAX - 1, 1, u32::MAX, 0, u32::MAX, 1]
            .map(|seq| origins.admit(7, seq, Time::ZERO).is_ok());
        assert_eq!(found, [true, true, true, true, false, false]);
    }
}
