//! Finds the datagrams of one tunnel whose cargo may as well be another, so that no count rests on them.

use super::fitting::{Cargo, Offer, Part, Sent};
use super::framing::Fit;
use rustc_hash::{FxHashMap, FxHashSet};

/// Fewer long datagrams without a cargo are taken for a handshake, or for probes of the path.
const MANY: usize = 10;

pub struct Loaded<'a> {
    pub offers: &'a [Offer],
    pub sent: &'a [Sent],
    pub cargo: &'a Cargo,
    /// Frames that a peer got later may not have had the time to be sent.
    pub ripe_ns: i64,
    /// Until when no packet can have been under way.
    pub quiet_until_ns: i64,
}

impl Loaded<'_> {
    fn reported(&self) -> impl Iterator<Item = &Offer> + Clone {
        self.offers.iter().filter(|offer| offer.is_reported)
    }

    fn spare(&self) -> impl Iterator<Item = (usize, &Sent)> + Clone {
        self.sent.iter().enumerate().filter(|(index, _)| self.cargo[*index].is_empty())
    }

    fn reported_in(&self, datagram: usize) -> impl Iterator<Item = &Part> + Clone {
        self.cargo[datagram].iter().filter(|part| self.offers[part.offer].is_reported)
    }

    /// Returns the datagrams without a cargo that have room for a packet, if there are many.
    fn roomy(&self) -> Vec<usize> {
        let count = self.reported().count();
        let (Some(first), Some(usual)) = (self.reported().next(), self.reported().nth(count / 2))
        else {
            return Vec::new();
        };
        let has_room = |datagram: &Sent| datagram.length > usual.length && datagram.at_ns > first.at_ns;
        let roomy = Vec::from_iter(self.spare().filter(|(_, own)| has_room(own)).map(|(index, _)| index));
        if roomy.len() >= MANY && 5 * roomy.len() >= count { roomy } else { Vec::new() }
    }

    /// Returns the datagrams without a cargo that are as long as one with several packets.
    fn like_packed(&self) -> Vec<usize> {
        let packed = (0..self.sent.len()).filter(|index| self.reported_in(*index).count() > 1);
        let least = packed.map(|index| self.sent[index].length).min().unwrap_or(u16::MAX);
        self.spare().filter(|(_, own)| own.length >= least).map(|(index, _)| index).collect()
    }

    /// Returns the datagrams with packets that are as long as one which was sent before any packet.
    fn like_own_messages(&self) -> Vec<usize> {
        let early = self.spare().filter(|(_, datagram)| datagram.at_ns < self.quiet_until_ns);
        let lengths = FxHashSet::from_iter(early.map(|(_, datagram)| datagram.length));
        Vec::from_iter((0..self.sent.len()).filter(|index| {
            lengths.contains(&self.sent[*index].length) && self.reported_in(*index).next().is_some()
        }))
    }

    /// Returns the datagrams whose packets may be another flow's.
    ///
    /// A packet is sure if it came out and had no other way, if its flow went through whole and
    /// once, or if it went alone and no other flow has its length.
    fn of_any_flow(&self) -> Vec<usize> {
        let mut lengths = FxHashMap::<usize, FxHashSet<u16>>::default();
        for offer in self.reported() {
            lengths.entry(offer.flow).or_default().insert(offer.length);
        }
        if lengths.len() < 2 {
            return Vec::new();
        }
        // By offer: how often it has arrived, and how often not.
        let mut times = vec![(0, 0); self.offers.len()];
        for (datagram, parts) in self.sent.iter().zip(self.cargo) {
            for part in parts.iter().filter(|part| part.from == 0 && part.to > 0) {
                let (arrived, lost) = &mut times[part.offer];
                *if datagram.has_arrived() { arrived } else { lost } += 1;
            }
        }
        let is_once = |(arrived, lost): (u32, u32), offer: &Offer| match offer.is_back {
            true => arrived + lost == 0,
            false => arrived + lost == 1,
        };
        let ripe = self.offers.iter().zip(&times).filter(|(offer, _)| offer.at_ns < self.ripe_ns);
        let uneven: FxHashSet<usize> =
            ripe.filter(|(offer, times)| !is_once(**times, offer)).map(|(offer, _)| offer.flow).collect();
        let is_packed = (0..self.sent.len()).any(|index| self.reported_in(index).count() > 1);
        let mut has_rival = FxHashMap::default();
        let mut is_doubtful = |part: &Part| {
            let offer = &self.offers[part.offer];
            // Of a resend that was lost too, nothing shows whose it was.
            let (arrived, lost) = times[part.offer];
            let is_proved = offer.came_out && offer.is_owed && arrived == 1 && lost <= u32::from(!is_packed);
            let rivals = || {
                let slack = Fit::Near.slack(offer.length) as u16;
                let others = lengths.iter().filter(|(flow, _)| **flow != offer.flow);
                others.flat_map(|(_, own)| own).any(|other| other.abs_diff(offer.length) <= slack)
            };
            uneven.contains(&offer.flow)
                && !is_proved
                && (is_packed || *has_rival.entry((offer.flow, offer.length)).or_insert_with(rivals))
        };
        Vec::from_iter((0..self.sent.len()).filter(|index| self.reported_in(*index).any(&mut is_doubtful)))
    }

    /// Says of each datagram whether its cargo is in doubt. TCP's segments have any length.
    pub fn doubts(&self, is_tcp: bool) -> Vec<bool> {
        let mut doubts = vec![false; self.sent.len()];
        let found = if is_tcp { Vec::new() } else { [self.roomy(), self.like_packed(), self.like_own_messages(), self.of_any_flow()].concat() };
        for datagram in found {
            doubts[datagram] = true;
        }
        doubts
    }
}
