//! Works out the cargo of one tunnel's datagrams, by whichever way explains them.

use super::fitting::{Cargo, Offer, Part, Sent, fit, wanted};
use super::framing::{self, Fit, Framing, MOST_SLACK, MOST_UNSEEN};
use super::mesh::{LEAST_SHARE, brought_by};
use super::{HOLD_NS, assigning, pouring, repeats};
use rustc_hash::{FxHashMap, FxHashSet};

const MOST_LESSONS: usize = 8;
/// Fewer datagrams fit some framing by chance, and are no reason to give a known one up.
const LEAST_PROOF: usize = 10;
const FITS: [Fit; 2] = [Fit::Exact, Fit::Near];

pub struct Stower<'a> {
    pub sent: &'a [Sent],
    pub is_heavy: bool,
    /// Whether frames may go into datagrams whose lengths do not fit them.
    pub may_pour: bool,
    pub framing: Option<Framing>,
    /// Learning a framing is slow, so the tries are counted for all tunnels together.
    pub lessons: &'a mut usize,
}

fn frames_in(cargo: &Cargo) -> usize {
    cargo.iter().map(Vec::len).sum()
}

fn filled(cargo: &Cargo) -> usize {
    cargo.iter().filter(|parts| !parts.is_empty()).count()
}

fn picked(offers: &[Offer], chosen: &[usize]) -> Vec<Offer> {
    chosen.iter().map(|offer| offers[*offer]).collect()
}

/// Whether a tunnel packs, and has both frames and a datagram with room for one left over.
fn has_odd(offers: &[Offer], sent: &[Sent], cargo: &Cargo) -> bool {
    let spare = sent.iter().zip(cargo).filter(|(_, parts)| parts.is_empty());
    let longest = spare.map(|(datagram, _)| datagram.length).max().unwrap_or(0);
    let fitting = |offer: &&Offer| offer.is_reported && offer.length < longest;
    let carried = cargo.iter().flatten().map(|part| &offers[part.offer]);
    cargo.iter().any(|parts| parts.len() > 1)
        && carried.filter(fitting).count() < offers.iter().filter(fitting).count()
}

fn fit_by(framing: Option<Framing>, offers: &[Offer], sent: &[Sent]) -> Cargo {
    let Some(framing) = framing else { return vec![Vec::new(); sent.len()] };
    let mut cargo = fit(offers, sent, framing, &FITS);
    let packed = cargo.iter().filter(|parts| parts.len() > 1).count();
    let mut lengths = offers.iter().filter(|offer| offer.is_reported).map(|offer| offer.length);
    let are_alike = lengths
        .next()
        .is_some_and(|first| first > MOST_UNSEEN + MOST_SLACK && lengths.all(|own| own == first));
    if are_alike && packed >= LEAST_PROOF && has_odd(offers, sent, &cargo) {
        return fit(offers, sent, framing, &[Fit::Exact, Fit::Near, Fit::Loose]);
    }
    if packed > 0 && packed * LEAST_SHARE < filled(&cargo) {
        // A further copy of one frame can be as long as two frames that were never sent.
        let singles = FxHashSet::from_iter(offers.iter().map(|offer| framing.single(offer.length)));
        for (datagram, parts) in sent.iter().zip(&mut cargo).filter(|(_, parts)| parts.len() > 1) {
            let is_needed = parts.iter().all(|part| offers[part.offer].is_owed);
            if !is_needed && singles.contains(&datagram.length.into()) {
                parts.clear();
            }
        }
    }
    cargo
}

impl Stower<'_> {
    /// Fits offers by the tunnel's framing, which it learns anew where frames that came out are left over.
    fn fit_exactly(&mut self, offers: &[Offer], sent: &[Sent]) -> Cargo {
        let (known, cargo) = (self.framing, fit_by(self.framing, offers, sent));
        let owed = offers.iter().filter(|offer| offer.came_out && offer.is_owed).count();
        let is_short = if known.is_none() { !offers.is_empty() } else { frames_in(&cargo) < owed };
        let spare = (0..sent.len()).rev().filter(|index| cargo[*index].is_empty());
        let longest_spare = spare.max_by_key(|index| sent[*index].length);
        // Datagrams that all had equally many frames have not shown what each frame adds.
        let is_odd = has_odd(offers, sent, &cargo);
        let most_lessons = if is_short { MOST_LESSONS } else { 3 * MOST_LESSONS };
        if !((is_short || is_odd) && self.is_heavy && *self.lessons < most_lessons) {
            return cargo;
        }
        *self.lessons += 1;
        let places = longest_spare.into_iter().chain([sent.len() / 2]);
        let learnt = places.filter_map(|from| framing::learn(offers, sent, from, known));
        let fitted = learnt
            .filter(|framing| Some(*framing) != known)
            .map(|framing| (framing, fit_by(Some(framing), offers, sent)))
            .filter(|(_, better)| known.is_none() || filled(better) >= LEAST_PROOF);
        let explained = |cargo: &Cargo| frames_in(cargo) + filled(cargo);
        match fitted.max_by_key(|(_, cargo)| explained(cargo)) {
            Some((framing, better)) if explained(&better) > explained(&cargo) => {
                self.framing = Some(framing);
                better
            }
            _ => cargo,
        }
    }

    /// Returns the offers that the tunnel is there for, and the others if it carries them too.
    fn choose(&self, all: &[Offer]) -> Vec<usize> {
        let wanted = wanted(all);
        if self.framing.is_none() || wanted.len() == all.len() {
            return wanted;
        }
        let mut cargo = fit_by(self.framing, all, self.sent);
        if filled(&cargo) <= filled(&fit_by(self.framing, &picked(all, &wanted), self.sent)) {
            return wanted;
        }
        assigning::put_in_order(all, self.sent, &mut cargo);
        // By flow, and by whether it came from the far peer: the frames offered, and those carried.
        let mut counts = FxHashMap::<(usize, bool), (usize, usize)>::default();
        let kind = |offer: usize| (all[offer].flow, all[offer].is_back);
        (0..all.len()).for_each(|offer| counts.entry(kind(offer)).or_default().0 += 1);
        cargo.iter().flatten().for_each(|part| counts.entry(kind(part.offer)).or_default().1 += 1);
        Vec::from_iter((0..all.len()).filter(|offer| {
            let (offered, carried) = counts[&kind(*offer)];
            let least_fifths = if all[*offer].is_back { 1 } else { 4 };
            5 * carried >= least_fifths * offered || wanted.binary_search(offer).is_ok()
        }))
    }

    /// Gives each offer to one of some datagrams, or its pieces to several.
    fn first_copies(&mut self, offers: &[Offer], sent: &[Sent]) -> Cargo {
        let longest = sent.iter().map(|datagram| datagram.length).max().unwrap_or(0);
        let too_long = || offers.iter().filter(|offer| offer.length >= longest);
        let has_come = |offer: &Offer| self.may_pour || (offer.came_out && offer.is_owed);
        let has_pieces =
            sent.len() >= 2 * too_long().count() && longest >= pouring::LEAST_FULL_PIECE;
        if self.is_heavy && has_pieces && too_long().any(has_come) {
            let mut cargo = vec![Vec::new(); sent.len()];
            pouring::pour(offers, &Vec::from_iter(0..offers.len()), sent, &mut cargo, HOLD_NS);
            return cargo;
        }
        let mut cargo = self.fit_exactly(offers, sent);
        assigning::put_in_order(offers, sent, &mut cargo);
        let mut is_carried = vec![false; offers.len()];
        cargo.iter().flatten().for_each(|part| is_carried[part.offer] = true);
        if self.may_pour && (self.is_heavy || is_carried.contains(&true)) {
            let fitting: FxHashSet<u16> = cargo.iter().flatten().map(|part| part.to).collect();
            // Of a length that does fit, a frame that never came out was not sent.
            let is_left = |index: &usize| {
                let Offer { came_out, length, is_owed, .. } = offers[*index];
                !is_carried[*index] && is_owed && (came_out || !fitting.contains(&length))
            };
            let left = Vec::from_iter((0..offers.len()).filter(is_left));
            pouring::pour(offers, &left, sent, &mut cargo, HOLD_NS / 10);
        }
        pouring::add_last_pieces(sent, &mut cargo);
        cargo
    }

    /// Makes a cargo of the `chosen` offers one of all, and fills the spare datagrams with copies.
    fn with_copies(&self, all: &[Offer], chosen: &[usize], mut cargo: Cargo) -> Cargo {
        cargo.iter_mut().flatten().for_each(|part| part.offer = chosen[part.offer]);
        repeats::add(all, chosen, self.sent, &mut cargo, self.framing);
        cargo
    }

    fn in_order(&mut self, all: &[Offer], chosen: &[usize]) -> Cargo {
        let cargo = self.first_copies(&picked(all, chosen), self.sent);
        self.with_copies(all, chosen, cargo)
    }

    /// Fills the datagrams that arrived first, and then the lost ones with what is left.
    ///
    /// That suits a tunnel which packs its resends with new frames, so that they do not stand out.
    fn by_fate(&mut self, all: &[Offer], chosen: &[usize]) -> Cargo {
        let [arrived, lost] = [true, false].map(|fate| {
            let length = |own: &Sent| if own.has_arrived() == fate { own.length } else { 0 };
            Vec::from_iter(self.sent.iter().map(|own| Sent { length: length(own), ..*own }))
        });
        let offers = picked(all, chosen);
        let mut cargo = self.first_copies(&offers, &arrived);
        let carried = FxHashSet::from_iter(cargo.iter().flatten().map(|part| part.offer));
        let left = Vec::from_iter((0..offers.len()).filter(|offer| !carried.contains(offer)));
        for (parts, more) in
            cargo.iter_mut().zip(fit_by(self.framing, &picked(&offers, &left), &lost))
        {
            parts.extend(more.into_iter().map(|part| Part { offer: left[part.offer], ..part }));
        }
        self.with_copies(all, chosen, cargo)
    }

    /// Counts the frames that must have come by this tunnel, and that a cargo does not bring.
    fn lacking(&self, all: &[Offer], cargo: &Cargo) -> usize {
        let brought = brought_by(all, self.sent, cargo);
        let due = all.iter().filter(|offer| offer.came_out && offer.is_owed && !offer.is_back);
        due.filter(|offer| !brought.contains_key(&offer.frame)).count()
    }

    pub fn cargo(&mut self, all: &[Offer]) -> Cargo {
        let (had_framing, mut chosen) = (self.framing.is_some(), self.choose(all));
        let mut cargo = self.in_order(all, &chosen);
        if !had_framing && self.framing.is_some() && chosen.len() < all.len() {
            chosen = self.choose(all);
            cargo = self.in_order(all, &chosen);
        }
        if self.sent.iter().all(Sent::has_arrived) {
            return cargo;
        }
        let lacking = self.lacking(all, &cargo);
        if lacking == 0 {
            return cargo;
        }
        let resent = self.by_fate(all, &chosen);
        if self.lacking(all, &resent) < lacking && filled(&resent) >= filled(&cargo) {
            resent
        } else {
            cargo
        }
    }
}
