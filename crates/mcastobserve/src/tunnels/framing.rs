//! How long a tunnel's datagram is for the frames in it, as learnt from the tunnel itself.

use super::fitting::{Offer, Sent, fit};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Framing {
    /// What a datagram with one frame adds to that IP packet, and what each further frame adds.
    first: i32,
    further: i32,
}

const MOST_FIRST: i32 = 400;
const MOST_FURTHER: i32 = 96;
pub const MOST_PACKED: usize = 64;
const SAMPLE: usize = 200;
const CANDIDATES: usize = 24;

/// How far a datagram's length may be from what its frames give.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    Exact,
    /// Padding, or a header that grows along the way, adds a little to each frame.
    Near,
    /// Besides long frames it has a short one that was not seen, such as a report of membership.
    Loose,
}

/// What a frame that was not seen may add. Frames that are no longer cannot be counted beside it.
pub const MOST_UNSEEN: u16 = 160;

pub const MOST_SLACK: u16 = 32;

impl Fit {
    pub fn slack(self, frame_length: u16) -> i32 {
        if self == Self::Exact { 0 } else { MOST_SLACK.min(frame_length / 8).into() }
    }
}

impl Framing {
    pub fn empty(self) -> i32 {
        self.first - self.further
    }

    pub fn cost(self, frame_length: u16) -> i32 {
        i32::from(frame_length) + self.further
    }

    /// Returns the length of a datagram with one frame.
    pub fn single(self, frame_length: u16) -> i32 {
        i32::from(frame_length) + self.first
    }
}

/// Returns the framings by which the most datagrams hold the frames that came just before them.
fn candidates(offers: &[Offer], sent: &[Sent]) -> Vec<Framing> {
    // By how much a datagram is longer than some number of frames: how often.
    let mut surpluses = FxHashMap::<(i32, i32), i32>::default();
    for datagram in sent {
        let before = &offers[..offers.partition_point(|offer| offer.at_ns <= datagram.at_ns)];
        let mut surplus = i32::from(datagram.length);
        for (offer, count) in before.iter().rev().take(MOST_PACKED).zip(1..) {
            surplus -= i32::from(offer.length);
            if surplus < 0 {
                break;
            }
            *surpluses.entry((surplus, count)).or_default() += 1;
        }
    }
    // By framing: the datagrams that it fits, and the frames in them.
    let mut votes = FxHashMap::<Framing, (i32, i32)>::default();
    for ((surplus, count), times) in surpluses {
        for further in 0..=MOST_FURTHER {
            let first = surplus - (count - 1) * further;
            if (further..=MOST_FIRST).contains(&first) {
                let (datagrams, frames) = votes.entry(Framing { first, further }).or_default();
                (*datagrams, *frames) = (*datagrams + times, *frames + times * count);
            }
        }
    }
    let mut ranked = Vec::from_iter(votes);
    ranked.sort_by_key(|(framing, (datagrams, frames))| {
        (-datagrams, *frames, framing.further, framing.first)
    });
    // Many framings differ only in datagrams that the sample does not have.
    let mut told_apart = FxHashSet::default();
    ranked.retain(|(_, outcome)| told_apart.insert(*outcome));
    ranked.into_iter().take(CANDIDATES).map(|(framing, _)| framing).collect()
}

/// Returns the framing that explains most of a stretch of a tunnel, from one datagram on.
pub fn learn(
    offers: &[Offer],
    sent: &[Sent],
    from: usize,
    known: Option<Framing>,
) -> Option<Framing> {
    let start = from.saturating_sub(SAMPLE / 4);
    let sent = &sent[start..sent.len().min(start + SAMPLE)];
    let until = |at_ns| offers.partition_point(|offer| offer.at_ns <= at_ns);
    let last = until(sent.last()?.at_ns);
    // The wall clock may have been set back meanwhile.
    let first = until(sent.first()?.at_ns).saturating_sub(1).min(last);
    let came_out = offers[first..last].iter().filter(|offer| offer.came_out).count();
    // Unless the peer drops much, it sends what comes meanwhile.
    let expected =
        if 2 * came_out > last - first || came_out == 0 { last - first } else { came_out };
    let offers = &offers[first.saturating_sub(SAMPLE * MOST_PACKED)..last];
    let explained = |framing: Framing| {
        let cargo = fit(offers, sent, framing, &[Fit::Exact]);
        let frames: usize = cargo.iter().map(Vec::len).sum();
        (frames, cargo.iter().filter(|parts| !parts.is_empty()).count())
    };
    // Of equals the last wins, which is the known one or else the simplest.
    let tried = candidates(offers, sent).into_iter().rev().chain(known);
    let mut tried = Vec::from_iter(tried.map(|framing| (framing, explained(framing))));
    // A datagram or two may fit by chance, so first come those that are about as good as the best.
    let most = tried.iter().map(|(_, (_, datagrams))| *datagrams).max()?;
    tried.retain(|(_, (_, datagrams))| datagrams + most / 20 + 1 >= most);
    let least = tried.iter().map(|(_, (frames, _))| frames.abs_diff(expected)).min()?;
    tried.retain(|(_, (frames, _))| frames.abs_diff(expected) <= least + expected / 10 + 1);
    let (framing, (frames, _)) = tried
        .into_iter()
        .max_by_key(|(_, (frames, datagrams))| (*datagrams, Reverse(frames.abs_diff(expected))))?;
    // A peer's own messages fit a frame now and then by chance.
    (5 * frames >= (last - first).max(1)).then_some(framing)
}
