//! Fits the frames that a peer had into one tunnel's datagrams, by their lengths and times.

use super::HOLD_NS;
use super::framing::{Fit, Framing, MOST_PACKED, MOST_UNSEEN};
use rustc_hash::FxHashSet;

/// A packet or a fragment, from when a peer had it.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub frame: usize,
    pub at_ns: i64,
    /// With its IP header.
    pub length: u16,
    pub flow: usize,
    pub is_reported: bool,
    /// Whether the peer got it from the tunnel's far side.
    pub is_back: bool,
    /// Whether it came out of a tunnel at the far end, or beyond.
    pub came_out: bool,
    /// Whether the far peer did not have it by any other way.
    pub is_owed: bool,
}

/// A datagram, as its first peer sent it.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub at_ns: i64,
    /// Without the headers of IP and UDP or TCP.
    pub length: u16,
    pub arrival_ns: Option<i64>,
}

impl Sent {
    pub fn has_arrived(&self) -> bool {
        self.arrival_ns.is_some()
    }
}

/// Returns the offers that a tunnel is there for: those of the flows that come out beyond it.
pub fn wanted(offers: &[Offer]) -> Vec<usize> {
    let onward = || offers.iter().enumerate().filter(|(_, offer)| !offer.is_back);
    let came_out = onward().filter(|(_, offer)| offer.came_out);
    let flows = FxHashSet::from_iter(came_out.map(|(_, offer)| offer.flow));
    let wanted = onward().filter(|(_, offer)| flows.is_empty() || flows.contains(&offer.flow));
    wanted.map(|(index, _)| index).collect()
}

/// The part of an offer that one datagram carries: from and to a share of its bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub offer: usize,
    pub from: u16,
    pub to: u16,
}

/// For each datagram, what it carries.
pub type Cargo = Vec<Vec<Part>>;

impl Part {
    pub fn whole(offer: usize, offers: &[Offer]) -> Self {
        Self { offer, from: 0, to: offers[offer].length }
    }
}

/// How far behind the newest waiting frame a datagram's first is looked for.
const SEARCH_DEPTH: usize = 512;

/// Among how many waiting frames a datagram's are looked for, if they did not come in a row.
const FEW: usize = 10;

/// Returns how many waiting frames, from the first on, fill a datagram.
pub fn run_from(
    waiting: &[usize],
    offers: &[Offer],
    framing: Framing,
    length: u16,
    fit: Fit,
) -> Option<usize> {
    let (mut room, mut slack) = (i32::from(length) - framing.empty(), 0);
    let mut least_cost = i32::MAX;
    for (offer, count) in waiting.iter().zip(1..) {
        let cost = framing.cost(offers[*offer].length);
        (room, least_cost) = (room - cost, least_cost.min(cost));
        slack = slack
            .max(fit.slack(offers[*offer].length))
            .max(fit.slack(offers[*offer].length) / 4 * count as i32);
        if room <= if fit == Fit::Loose { MOST_UNSEEN.into() } else { slack } {
            // No frame may hide in the slack.
            return (-room <= slack.min(least_cost / 2)).then_some(count);
        }
    }
    None
}

/// Returns the places of the next reported frames, if they fill a datagram without those between.
fn reported_run(
    waiting: &[usize],
    start: usize,
    offers: &[Offer],
    framing: Framing,
    length: u16,
    fit: Fit,
) -> Option<Vec<usize>> {
    let near = waiting.iter().enumerate().skip(start).take(MOST_PACKED);
    let (mut places, reported): (Vec<usize>, Vec<usize>) =
        near.filter(|(_, offer)| offers[**offer].is_reported).unzip();
    places.truncate(run_from(&reported, offers, framing, length, fit)?);
    Some(places)
}

/// Returns the places of some of a few waiting frames that fill a datagram exactly.
fn some_of(
    waiting: &[usize],
    start: usize,
    offers: &[Offer],
    framing: Framing,
    length: u16,
) -> Option<Vec<usize>> {
    let waiting = &waiting[start..];
    let places = |choice: u32| (0..waiting.len()).filter(move |place| choice >> place & 1 == 1);
    let used = |choice| {
        framing.empty()
            + places(choice).map(|place| framing.cost(offers[waiting[place]].length)).sum::<i32>()
    };
    let is_mixed = waiting.iter().any(|offer| offers[*offer].length != offers[waiting[0]].length);
    (1..if is_mixed { 1u32 << waiting.len() } else { 0 })
        .find(|choice| used(*choice) == i32::from(length))
        .map(|choice| places(choice).map(|place| start + place).collect())
}

/// Gives each datagram waiting frames that fill it: the next in turn, or else the newest.
///
/// Only their lengths are final. `assigning` settles which of equal frames went when.
pub fn fit(offers: &[Offer], sent: &[Sent], framing: Framing, fits: &[Fit]) -> Cargo {
    let (mut waiting, mut next, mut stale, mut turn) = (Vec::new(), 0, 0, 0);
    let fill = |datagram: &Sent| {
        while offers.get(next).is_some_and(|offer| offer.at_ns <= datagram.at_ns) {
            waiting.push(next);
            next += 1;
        }
        stale += waiting[stale..]
            .partition_point(|offer| offers[*offer].at_ns < datagram.at_ns - HOLD_NS);
        for &fit in fits {
            let (in_turn, length) = (turn.max(stale), datagram.length);
            let run = |start: usize| {
                let count = run_from(waiting.get(start..)?, offers, framing, length, fit)?;
                Some(Vec::from_iter(start..start + count))
            };
            let around = || reported_run(&waiting, in_turn, offers, framing, length, fit);
            let newest = || (stale..waiting.len()).rev().take(SEARCH_DEPTH).find_map(run);
            let few = waiting.len().saturating_sub(FEW).max(stale);
            let may_be_mixed = fit == Fit::Exact && fits.len() > 1;
            let mixed = || may_be_mixed.then(|| some_of(&waiting, few, offers, framing, length))?;
            let in_a_row = match fit {
                Fit::Loose => around(),
                _ => run(in_turn).or_else(around).or_else(newest),
            };
            let is_in_a_row = in_a_row.is_some();
            if let Some(places) = in_a_row.or_else(mixed) {
                if is_in_a_row {
                    turn = places[places.len() - 1] + 1 - places.len();
                }
                let parts = places.iter().map(|place| Part::whole(waiting[*place], offers));
                let parts = Vec::from_iter(parts);
                places.iter().rev().for_each(|place| _ = waiting.remove(*place));
                return parts;
            }
        }
        Vec::new()
    };
    sent.iter().map(fill).collect()
}
