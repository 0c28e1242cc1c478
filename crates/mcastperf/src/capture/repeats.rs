//! Takes out the repeats in a capture by Linux cooked v1, which names no interface.
//!
//! It has a packet once for each device that the packet passes, such as a bridge's port and the
//! bridge. Those repeats come at once, and of every packet alike. True duplicates are left in.

use super::frames::Headers;
use crate::payload::Payload;
use std::collections::VecDeque;

const AT_ONCE_NS: i64 = 200_000;
/// How many packets before or after one show how often the capture has each.
const NEIGHBOURS: usize = 32;
/// A stream that sends the same bytes again within this time cannot be told from its repeats.
const SAME_AGAIN_NS: i64 = 10_000_000;

struct Held {
    at_ns: i64,
    bytes: Vec<u8>,
    length: usize,
    headers: Headers,
    sightings: u32,
    is_sent_again: bool,
}

#[derive(Default)]
pub struct Repeats {
    held: VecDeque<Held>,
    /// How often each of the last packets that were passed on had been seen.
    earlier: VecDeque<u32>,
    spare: Vec<u8>,
    pub removed: u64,
}

/// Says whether nearly all of these packets were seen at least so often.
fn is_usual(sightings: impl ExactSizeIterator<Item = u32>, times: u32) -> bool {
    let exceptions = sightings.len() / 8;
    sightings.filter(|count| *count < times).nth(exceptions).is_none()
}

impl Repeats {
    /// Passes on an earlier packet, once enough have come after it.
    pub fn take(
        &mut self,
        payload: Payload,
        headers: &Headers,
        pass_on: impl FnMut(Payload, &Headers),
    ) {
        let is_same = |held: &Held| {
            (held.headers.number, held.headers.way, held.length)
                == (headers.number, headers.way, payload.length)
                && held.bytes == payload.bytes
        };
        let mut latest = self
            .held
            .iter_mut()
            .rev()
            .take_while(|held| (payload.at_ns - held.at_ns).abs() <= AT_ONCE_NS);
        if let Some(held) = latest.find(|held| is_same(held)) {
            held.sightings = held.sightings.saturating_add(1);
            return;
        }
        let last = self
            .held
            .back_mut()
            .filter(|last| payload.at_ns - last.at_ns < SAME_AGAIN_NS && is_same(last));
        let is_sent_again = last.map(|last| last.is_sent_again = true).is_some();
        let (Payload { at_ns, length, .. }, mut bytes) = (payload, std::mem::take(&mut self.spare));
        payload.bytes.clone_into(&mut bytes);
        self.held.push_back(Held {
            at_ns,
            bytes,
            length,
            headers: *headers,
            sightings: 1,
            is_sent_again,
        });
        if self.held.len() > NEIGHBOURS {
            self.pass_first(pass_on);
        }
    }

    pub fn finish(&mut self, mut pass_on: impl FnMut(Payload, &Headers)) {
        while !self.held.is_empty() {
            self.pass_first(&mut pass_on);
        }
    }

    /// Says whether the capture has every packet so often, just before the first held one or from it on.
    fn has_each(&self, times: u32) -> bool {
        let later = || is_usual(self.held.iter().map(|held| held.sightings), times);
        let earlier = || is_usual(self.earlier.iter().copied(), times);
        match (self.earlier.len() >= NEIGHBOURS, self.held.len() >= NEIGHBOURS) {
            (true, true) => earlier() || later(),
            (true, false) => earlier(),
            (false, true) => later(),
            (false, false) => earlier() && later(),
        }
    }

    fn pass_first(&mut self, mut pass_on: impl FnMut(Payload, &Headers)) {
        let Some(first) = self.held.front() else { return };
        let most = if first.is_sent_again { 1 } else { first.sightings };
        let devices = (2..=most).rev().find(|times| self.has_each(*times)).unwrap_or(1);
        let Some(Held { at_ns, bytes, length, headers, sightings, .. }) = self.held.pop_front()
        else {
            return;
        };
        let packets = sightings.div_ceil(devices);
        (0..packets).for_each(|_| pass_on(Payload { at_ns, bytes: &bytes, length }, &headers));
        self.removed += u64::from(sightings - packets);
        self.spare = bytes;
        if self.earlier.len() == NEIGHBOURS {
            self.earlier.pop_front();
        }
        self.earlier.push_back(sightings);
    }
}
