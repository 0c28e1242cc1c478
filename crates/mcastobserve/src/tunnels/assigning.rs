//! Settles which of several frames of one length each datagram has, and what the spare ones repeat.

use super::fitting::{Cargo, Offer, Sent};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// How far apart two frames can be that a peer has sent in the other order.
const SWAP_REACH: usize = 32;
/// How many of the latest datagrams one that repeats another may repeat.
const REPEAT_REACH: usize = 64;

/// A frame's place: the datagram, and its number in that.
type Slot = (usize, usize);

/// Chooses which offers of one length the slots had. One that came out further on was surely sent.
fn choose(offers: &[Offer], alike: &[usize], slots: &[Slot], sent: &[Sent]) -> Vec<usize> {
    let (mut came_out, mut vanished) = (Vec::new(), Vec::new());
    let mut alike = alike.iter().copied().peekable();
    let mut chosen = Vec::with_capacity(slots.len());
    for (datagram, _) in slots {
        let Sent { at_ns, has_arrived, .. } = sent[*datagram];
        while let Some(offer) = alike.next_if(|offer| offers[*offer].at_ns <= at_ns) {
            if offers[offer].came_out { &mut came_out } else { &mut vanished }.push(offer);
        }
        let (first, second) = if has_arrived {
            (&mut came_out, &mut vanished)
        } else {
            (&mut vanished, &mut came_out)
        };
        chosen.extend(first.pop().or_else(|| second.pop()));
    }
    chosen.sort_unstable();
    chosen
}

/// Where a lost datagram has a frame that came out, swaps that for a neighbour that did not.
fn swap_survivors(offers: &[Offer], chosen: &mut [usize], slots: &[Slot], sent: &[Sent]) {
    let datagram = |slot: usize| sent[slots[slot].0];
    for lost in (0..slots.len()).filter(|slot| !datagram(*slot).has_arrived) {
        if offers[chosen[lost]].came_out {
            let near = (1..=SWAP_REACH)
                .flat_map(|distance| [lost.checked_sub(distance), Some(lost + distance)])
                .flatten();
            let other = near.filter(|slot| *slot < slots.len()).find(|slot| {
                let offer = offers[chosen[*slot]];
                datagram(*slot).has_arrived
                    && !offer.came_out
                    && offer.at_ns <= datagram(lost).at_ns
            });
            if let Some(other) = other {
                chosen.swap(lost, other);
            }
        }
    }
}

/// Puts frames of one length into their slots in the order in which they came.
pub fn put_in_order(offers: &[Offer], sent: &[Sent], cargo: &mut Cargo) {
    let mut classes = FxHashMap::<u16, (Vec<usize>, Vec<Slot>)>::default();
    for (index, offer) in offers.iter().enumerate() {
        classes.entry(offer.length).or_default().0.push(index);
    }
    for (datagram, parts) in cargo.iter().enumerate() {
        for (place, part) in parts.iter().enumerate() {
            classes.entry(part.to).or_default().1.push((datagram, place));
        }
    }
    let datagrams = || sent.iter().zip(&*cargo);
    let lost =
        datagrams().filter(|(datagram, parts)| !datagram.has_arrived && !parts.is_empty()).count();
    let lengths: FxHashSet<u16> = datagrams()
        .filter(|(_, parts)| !parts.is_empty())
        .map(|(datagram, _)| datagram.length)
        .collect();
    let spare = datagrams()
        .filter(|(datagram, parts)| parts.is_empty() && lengths.contains(&datagram.length))
        .count();
    for (alike, slots) in classes.values() {
        let mut chosen = choose(offers, alike, slots, sent);
        // In a tunnel that resends, a frame of a lost datagram does come out.
        if 2 * spare < lost {
            swap_survivors(offers, &mut chosen, slots, sent);
        }
        for ((datagram, place), offer) in slots.iter().zip(chosen) {
            cargo[*datagram][*place].offer = offer;
        }
    }
}

/// Gives each spare datagram what an earlier one of its length had: a lost one, or else a recent one.
pub fn add_repeats(offers: &[Offer], sent: &[Sent], cargo: &mut Cargo, hold_ns: i64) {
    #[derive(Default)]
    struct Earlier {
        lost: VecDeque<usize>,
        /// Each with how often it has been repeated.
        latest: VecDeque<(usize, u32)>,
    }
    let mut by_length = FxHashMap::<u16, Earlier>::default();
    for (index, datagram) in sent.iter().enumerate() {
        if !cargo[index].is_empty() {
            let earlier = by_length.entry(datagram.length).or_default();
            earlier.latest.push_back((index, 0));
            if earlier.latest.len() > REPEAT_REACH {
                earlier.latest.pop_front();
            }
            earlier.lost.extend((!datagram.has_arrived).then_some(index));
            continue;
        }
        let Some(Earlier { lost, latest }) = by_length.get_mut(&datagram.length) else { continue };
        let is_recent =
            |earlier: usize| sent[earlier].at_ns >= datagram.at_ns.saturating_sub(hold_ns);
        lost.drain(..lost.partition_point(|earlier| !is_recent(*earlier)));
        let came_out =
            |earlier: &usize| cargo[*earlier].iter().any(|part| offers[part.offer].came_out);
        // A repeat that is lost too is most likely of a frame that never came out.
        let fitting = lost.iter().position(|earlier| came_out(earlier) == datagram.has_arrived);
        let place = fitting.or(lost.len().checked_sub(1));
        let resent = place.and_then(|place| {
            if datagram.has_arrived { lost.remove(place) } else { Some(lost[place]) }
        });
        let repeated = resent.or_else(|| {
            let recent = latest.iter_mut().filter(|(earlier, _)| is_recent(*earlier));
            let (earlier, times) = recent.min_by_key(|(_, times)| *times)?;
            *times += 1;
            Some(*earlier)
        });
        if let Some(earlier) = repeated {
            cargo[index] = cargo[earlier].clone();
        }
    }
}
