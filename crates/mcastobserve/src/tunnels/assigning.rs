//! Settles which of several frames of one length each datagram has.

use super::fitting::{Cargo, Offer, Sent};
use rustc_hash::{FxHashMap, FxHashSet};

/// How far apart two frames can be that a peer has sent in the other order.
const SWAP_REACH: usize = 32;

/// A frame's place: the datagram, and its number in that.
type Slot = (usize, usize);

/// Chooses which offers of one length the slots had. One that came out further on was surely sent.
fn choose(offers: &[Offer], alike: &[usize], slots: &[Slot], sent: &[Sent]) -> Vec<usize> {
    let (mut came_out, mut vanished) = (Vec::new(), Vec::new());
    let mut alike = alike.iter().copied().peekable();
    let mut chosen = Vec::with_capacity(slots.len());
    for (datagram, _) in slots {
        let (at_ns, has_arrived) = (sent[*datagram].at_ns, sent[*datagram].has_arrived());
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
    for lost in (0..slots.len()).filter(|slot| !datagram(*slot).has_arrived()) {
        if offers[chosen[lost]].came_out {
            let near = (1..=SWAP_REACH)
                .flat_map(|distance| [lost.checked_sub(distance), Some(lost + distance)])
                .flatten();
            let other = near.filter(|slot| *slot < slots.len()).find(|slot| {
                let offer = offers[chosen[*slot]];
                datagram(*slot).has_arrived()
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
    let lost = datagrams()
        .filter(|(datagram, parts)| !datagram.has_arrived() && !parts.is_empty())
        .count();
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
        if 2 * spare < lost && chosen.len() == slots.len() {
            swap_survivors(offers, &mut chosen, slots, sent);
        }
        for ((datagram, place), offer) in slots.iter().zip(chosen) {
            cargo[*datagram][*place].offer = offer;
        }
    }
}
