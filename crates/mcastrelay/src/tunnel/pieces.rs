//! Puts together records that were too long for one datagram.
//!
//! IP's own fragments would do, but firewalls drop them, and under loss the incomplete ones fill
//! the kernel's memory for them until it drops the rest as well.

use super::wire::SessionId;
use crate::outbox::Counters;
use crate::{Reason, Time};
use std::collections::{BTreeMap, VecDeque};

const MAX_BYTES: usize = 2 << 20;
/// What holding a piece costs beyond its bytes.
const BOOKKEEPING_BYTES: usize = 256;

/// The session, and the number of the first piece.
type RecordKey = (SessionId, u64);

#[derive(Default)]
pub struct Reassembly {
    partial: BTreeMap<RecordKey, BTreeMap<u8, Vec<u8>>>,
    /// Each with the time of the first piece that came.
    oldest_first: VecDeque<(RecordKey, Time)>,
    bytes: usize,
}

impl Reassembly {
    /// Returns the record if this piece completes it.
    pub fn add(
        &mut self,
        session: SessionId,
        counter: u64,
        body: &[u8],
        now: Time,
        counters: &mut Counters,
    ) -> Result<Option<Vec<u8>>, Reason> {
        let [index, count, ref piece @ ..] = *body else { return Err(Reason::Malformed) };
        let first = counter.checked_sub(index.into()).filter(|_| index < count);
        let record_key = (session, first.ok_or(Reason::Malformed)?);
        while self.bytes > MAX_BYTES {
            self.drop_oldest(counters);
        }
        let pieces = self.partial.entry(record_key).or_default();
        if pieces.is_empty() {
            self.oldest_first.push_back((record_key, now));
        }
        // The link's window lets each counter pass once, so nothing is replaced.
        pieces.insert(index, piece.to_vec());
        self.bytes += piece.len() + BOOKKEEPING_BYTES;
        if pieces.len() < count.into() {
            return Ok(None);
        }
        if let Some(place) = self.oldest_first.iter().rposition(|(key, _)| *key == record_key) {
            self.oldest_first.remove(place);
        }
        Ok(Some(self.remove(record_key).concat()))
    }

    /// Gives up the records that began before that time.
    pub fn expire(&mut self, before: Time, counters: &mut Counters) {
        while self.oldest_first.front().is_some_and(|(_, began_at)| *began_at < before) {
            self.drop_oldest(counters);
        }
    }

    fn drop_oldest(&mut self, counters: &mut Counters) {
        let (oldest, _) = self.oldest_first.pop_front().unwrap_or_default();
        self.remove(oldest);
        counters.count(Reason::Incomplete, 1);
    }

    fn remove(&mut self, record_key: RecordKey) -> Vec<Vec<u8>> {
        let pieces: Vec<_> =
            self.partial.remove(&record_key).unwrap_or_default().into_values().collect();
        self.bytes -= pieces.iter().map(|piece| piece.len() + BOOKKEEPING_BYTES).sum::<usize>();
        pieces
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_pieces_take_bounded_memory_and_spoil_no_later_record() {
        let (mut pieces, mut counters) = (Reassembly::default(), Counters::default());
        let mut add =
            |counter, body: &[u8]| pieces.add([0; 6], counter, body, Time::ZERO, &mut counters);
        for counter in 0..10_000 {
            assert_eq!(add(2 * counter, &[&[0, 2][..], &[7; 1400]].concat()), Ok(None));
        }
        assert_eq!(add(30_001, b"\x01\x02tail"), Ok(None));
        assert_eq!(add(30_000, b"\x00\x02head"), Ok(Some(b"headtail".to_vec())));
        assert_eq!(counters.drops()[&Reason::Incomplete] as usize + pieces.partial.len(), 10_000);
        assert!(pieces.partial.len() < 1500);
        pieces.expire(Time::from_secs(1), &mut counters);
        assert_eq!((counters.drops()[&Reason::Incomplete], pieces.bytes), (10_000, 0));
    }
}
