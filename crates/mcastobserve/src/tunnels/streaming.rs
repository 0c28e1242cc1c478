//! Fills the segments of a tunnel over TCP, in which a frame may begin and end anywhere.

use super::fitting::{Cargo, Offer, Part, Sent, wanted};
use super::framing;
use super::pouring::LEAST_FULL_PIECE;
use rustc_hash::FxHashMap;

/// The number of a segment's first byte, and whether that has been sent before.
pub type Sequence = (u32, bool);

/// Leaves out the frames that never came out, as far as the connection had no bytes for them.
fn sent_at_all(offers: &[Offer], chosen: &[usize], fresh: &[Sent]) -> Vec<usize> {
    let picked = Vec::from_iter(chosen.iter().map(|offer| offers[*offer]));
    let overhead = framing::learn(&picked, fresh, 0, None).map_or(0, |framing| framing.single(0));
    let cost = |offer: &usize| i64::from(offers[*offer].length) + i64::from(overhead);
    let came_out = |offer: &&usize| offers[**offer].came_out;
    let bytes: i64 = fresh.iter().map(|segment| i64::from(segment.length)).sum();
    let mut spare = bytes - chosen.iter().filter(came_out).map(cost).sum::<i64>();
    let has_room = |offer: &&usize| {
        let fits = !came_out(offer) && spare >= cost(offer);
        spare -= if fits { cost(offer) } else { 0 };
        fits || came_out(offer)
    };
    chosen.iter().filter(has_room).copied().collect()
}

/// Pours frames into segments, without their headers. So none is taken to leave later than it did.
fn pour(offers: &[Offer], chosen: &[usize], fresh: &[Sent]) -> Cargo {
    let longest = fresh.iter().map(|segment| segment.length).max().unwrap_or(0);
    let (mut chosen, mut from) = (chosen.iter().copied().peekable(), 0u16);
    let fill = |segment: &Sent| {
        let (mut room, mut parts) = (segment.length, Vec::new());
        while let Some(&offer) =
            chosen.peek().filter(|offer| room > 0 && offers[**offer].at_ns <= segment.at_ns)
        {
            let to = offers[offer].length.min(from.saturating_add(room));
            // A short segment that ends no frame is a header, or the peer's own message.
            let may_cut = if parts.is_empty() {
                from > 0 || segment.length >= LEAST_FULL_PIECE
            } else {
                segment.length == longest
            };
            if to < offers[offer].length && !may_cut {
                break;
            }
            parts.push(Part { offer, from, to });
            room -= to - from;
            from = if to < offers[offer].length { to } else { chosen.next().map_or(0, |_| 0) };
        }
        parts
    };
    fresh.iter().map(fill).collect()
}

/// Gives the segments that hold only the frames' headers to the frame before them, for their bytes.
fn add_headers(fresh: &[Sent], cargo: &mut Cargo) {
    let mut lengths = FxHashMap::<u16, usize>::default();
    fresh.iter().for_each(|segment| *lengths.entry(segment.length).or_default() += 1);
    let mut last = None;
    for (segment, parts) in fresh.iter().zip(cargo).filter(|(segment, _)| segment.length > 0) {
        let is_usual =
            segment.length >= LEAST_FULL_PIECE || 20 * lengths[&segment.length] > fresh.len();
        match parts.last() {
            Some(part) => last = Some(part.offer),
            None => {
                parts.extend(last.filter(|_| is_usual).map(|offer| Part { offer, from: 0, to: 0 }))
            }
        }
    }
}

/// Fills a connection's segments with what no other tunnel has brought.
///
/// A segment that is sent again has what it had.
pub fn fill(offers: &[Offer], sent: &[Sent], sequences: &[Sequence]) -> Cargo {
    let chosen = &Vec::from_iter(wanted(offers).into_iter().filter(|offer| offers[*offer].is_owed));
    let only_once = |(segment, (_, is_again)): (&Sent, &Sequence)| Sent {
        length: if *is_again { 0 } else { segment.length },
        ..*segment
    };
    let fresh = Vec::from_iter(sent.iter().zip(sequences).map(only_once));
    let mut cargo = pour(offers, &sent_at_all(offers, chosen, &fresh), &fresh);
    add_headers(&fresh, &mut cargo);
    let mut firsts: Vec<usize> = Vec::new();
    for (index, (start, is_again)) in sequences.iter().enumerate() {
        if !is_again {
            firsts.push(index);
            continue;
        }
        // It may have the bytes of several short segments, or some of a long one's.
        let after_start = |first: &usize| sequences[*first].0.wrapping_sub(*start) as i32;
        let begun =
            firsts.iter().rposition(|first| after_start(first) <= 0).unwrap_or(firsts.len());
        for first in firsts[begun..]
            .iter()
            .take_while(|first| after_start(first) < sent[index].length.into())
        {
            let parts = cargo[*first].clone();
            cargo[index].extend(parts);
        }
    }
    cargo
}
