//! Which departure each arrival is. Pure.
//!
//! Most packets have an identity of their own. Of those that share one, an arrival can be any
//! that left in the time that the path takes. Those choices are made twice, as early and as late
//! as order allows. Where both agree, the match is certain.

use super::sightings::{DURING, Sighting};
use std::collections::{BTreeSet, HashMap};
use std::ops::{Range, RangeInclusive};

/// What a path can do to a packet.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The least latency, the most that the settings call for, and the most that is waited for.
    pub least_ns: i64,
    pub likely_ns: i64,
    pub most_ns: i64,
    pub keeps_order: bool,
    pub duplicates: bool,
}

pub struct Departures<'a> {
    all: &'a [Sighting],
    /// Their numbers, by identity and then in order.
    index: Vec<u32>,
    /// The numbers of those that left during the watch.
    pub counted: Range<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    pub arrival: usize,
    pub departure: u32,
    /// If not, it is one of several, and that one is only the likeliest.
    pub is_certain: bool,
}

#[derive(Default, Debug)]
pub struct Pairing {
    /// In order of arrival.
    pub pairs: Vec<Pair>,
    /// Departures of which it is not even known how many arrived. No pair has one.
    pub uncountable: BTreeSet<u32>,
    /// Arrivals during the watch that are like nothing that was sent.
    pub strangers: u64,
}

struct Choice<'a> {
    arrival: usize,
    identity: u64,
    is_repeated: bool,
    among: &'a [u32],
}

/// Picks a departure for each choice, so that those of one lane are all different and in order.
/// A choice that is left none gets `None`.
fn pick(choices: &[Choice], is_one_lane: bool, latest: bool) -> Vec<Option<u32>> {
    let (mut picks, mut last) = (vec![None; choices.len()], HashMap::new());
    for step in 0..choices.len() {
        let place = if latest { choices.len() - 1 - step } else { step };
        let Choice { identity, is_repeated, among, .. } = choices[place];
        if !(is_repeated || is_one_lane) {
            picks[place] = Some(among[0]);
            continue;
        }
        let last: &mut Option<u32> =
            last.entry(if is_one_lane { 0 } else { identity }).or_default();
        picks[place] = if latest {
            among[..among.partition_point(|each| last.is_none_or(|last| *each < last))]
                .last()
                .copied()
        } else {
            among.get(among.partition_point(|each| Some(*each) <= *last)).copied()
        };
        *last = picks[place].or(*last);
    }
    picks
}

impl<'a> Departures<'a> {
    pub fn new(all: &'a [Sighting]) -> Self {
        let mut index: Vec<_> = (0..all.len() as u32).collect();
        index.sort_unstable_by_key(|number| (all[*number as usize].identity, *number));
        let before = |phase| all.partition_point(|each| each.phase < phase) as u32;
        Self { all, index, counted: before(DURING)..before(DURING + 1) }
    }

    fn at(&self, number: &u32) -> &Sighting {
        &self.all[*number as usize]
    }

    /// Returns each arrival's choice, and whether all had one within `latency_ns`.
    fn choices(
        &self,
        arrivals: &[Sighting],
        latency_ns: RangeInclusive<i64>,
    ) -> (Vec<Choice<'_>>, bool) {
        let (mut choices, mut all_fit) = (Vec::with_capacity(arrivals.len()), true);
        for (arrival, &Sighting { at_ns, identity, .. }) in arrivals.iter().enumerate() {
            let from = self.index.partition_point(|each| self.at(each).identity < identity);
            let mut among = &self.index[from..];
            let is_repeated = among.get(1).is_some_and(|each| self.at(each).identity == identity);
            let searched = if is_repeated { among } else { &among[..among.len().min(1)] };
            among = &among[..searched.partition_point(|each| self.at(each).identity == identity)];
            if is_repeated {
                let age_ns = |each: &u32| at_ns - self.at(each).at_ns;
                among = &among[..among.partition_point(|each| age_ns(each) >= *latency_ns.start())];
                let too_old = among.partition_point(|each| age_ns(each) > *latency_ns.end());
                all_fit &= too_old < among.len() || among.is_empty();
                among = &among[too_old.min(among.len().saturating_sub(1))..];
            }
            if !among.is_empty() {
                choices.push(Choice { arrival, identity, is_repeated, among });
            }
        }
        (choices, all_fit)
    }

    /// Returns the pairing, and whether no arrival that shares its identity had to be a duplicate.
    fn decide(&self, choices: &[Choice], bounds: Bounds) -> (Pairing, bool) {
        let is_whole = |picks: &[Option<u32>]| picks.iter().all(Option::is_some);
        let in_order = (bounds.keeps_order && !bounds.duplicates)
            .then(|| pick(choices, true, false))
            .filter(|picks| is_whole(picks));
        let is_in_order = in_order.is_some();
        let earliest = in_order.unwrap_or_else(|| pick(choices, false, false));
        let latest = pick(choices, is_in_order, true);
        let mut seen = BTreeSet::new();
        let mut unique = choices.iter().filter(|choice| !choice.is_repeated);
        let has_duplicates = bounds.duplicates
            || (!is_in_order && unique.any(|choice| !seen.insert(choice.among[0])));

        let phase = |pick: Option<u32>| pick.map(|number| self.at(&number).phase);
        let mut doubtful = BTreeSet::new();
        let mut pairs = Vec::with_capacity(choices.len());
        for ((choice, &early), &late) in choices.iter().zip(&earliest).zip(&latest) {
            let has_no_choice = choice.among.len() == 1;
            let is_doubtful = has_duplicates || phase(early) != phase(late);
            if early.is_none() || (is_doubtful && !has_no_choice) {
                doubtful.insert(choice.identity);
            }
            pairs.push(Pair {
                arrival: choice.arrival,
                departure: late.unwrap_or(choice.among[0]),
                is_certain: has_no_choice || (is_in_order && early == late),
            });
        }
        let mut uncountable = BTreeSet::new();
        // The choices of one identity move on in time, so each departure is looked at once.
        let mut done: HashMap<u64, Option<u32>> = HashMap::new();
        for (choice, pair) in choices.iter().zip(&pairs) {
            if !pair.is_certain && doubtful.contains(&choice.identity) {
                let done = done.entry(choice.identity).or_default();
                let new = choice.among.partition_point(|each| Some(*each) <= *done);
                uncountable.extend(&choice.among[new..]);
                *done = (*done).max(choice.among.last().copied());
            }
        }
        uncountable.retain(|number| self.counted.contains(number));
        pairs.retain(|pair| {
            self.counted.contains(&pair.departure) && !uncountable.contains(&pair.departure)
        });
        (Pairing { pairs, uncountable, strangers: 0 }, is_whole(&earliest))
    }

    /// `arrivals` have their times on the departures' clock.
    pub fn pair(&self, arrivals: &[Sighting], bounds: Bounds) -> Pairing {
        let within = |most_ns| {
            let (choices, all_fit) = self.choices(arrivals, bounds.least_ns..=most_ns);
            let (mut pairing, has_no_surplus) = self.decide(&choices, bounds);
            let known = choices.iter().filter(|each| arrivals[each.arrival].phase == DURING);
            let during = arrivals.iter().filter(|each| each.phase == DURING);
            pairing.strangers = (during.count() - known.count()) as u64;
            (pairing, all_fit && has_no_surplus)
        };
        // A machine that has held packets up shows in arrivals that the likely time cannot explain.
        match within(bounds.likely_ns) {
            (pairing, true) => pairing,
            _ => within(bounds.most_ns).0,
        }
    }
}
