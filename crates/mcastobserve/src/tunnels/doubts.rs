//! Finds the datagrams of one tunnel whose cargo may as well be another, so that no count rests on them.

use super::fitting::{Cargo, Offer, Part, Sent};
use super::framing::{Fit, Framing};
use rustc_hash::{FxHashMap, FxHashSet};

/// Fewer long datagrams without a cargo are taken for a handshake, or for probes of the path.
const MANY: usize = 10;

#[derive(Clone, Copy)]
pub enum Doubt {
    /// Whether it has packets, or is a peer's own message.
    Purpose,
    /// Which packets it has further copies of.
    Copies,
}

pub struct Loaded<'a> {
    pub offers: &'a [Offer],
    pub sent: &'a [Sent],
    pub cargo: &'a Cargo,
    /// Frames that a peer got later may not have had the time to be sent.
    pub ripe_ns: i64,
    pub framing: Option<Framing>,
    /// Whether the first datagrams may have packets that were sent before the session began.
    pub begins_amid_traffic: bool,
    /// Whether any tunnel has lost a datagram.
    pub has_losses: bool,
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
        let has_room =
            |datagram: &Sent| datagram.length > usual.length && datagram.at_ns > first.at_ns;
        let roomy =
            Vec::from_iter(self.spare().filter(|(_, own)| has_room(own)).map(|(index, _)| index));
        if roomy.len() >= MANY && 5 * roomy.len() >= count { roomy } else { Vec::new() }
    }

    fn is_packed(&self) -> bool {
        (0..self.sent.len()).any(|index| self.reported_in(index).count() > 1)
    }

    /// In a tunnel that packs, returns the datagrams without a cargo that are long enough for one.
    fn like_packed(&self) -> Vec<usize> {
        if !self.is_packed() {
            return Vec::new();
        }
        let least = self.reported().map(|offer| offer.length).min().unwrap_or(u16::MAX);
        self.spare().filter(|(_, own)| own.length > least).map(|(index, _)| index).collect()
    }

    /// Returns the datagrams without a cargo that are just as long as one with a packet would be.
    fn like_single(&self) -> Vec<usize> {
        let filled = (0..self.sent.len()).filter(|index| self.reported_in(*index).next().is_some());
        let mut lengths =
            FxHashSet::from_iter(filled.map(|index| i32::from(self.sent[index].length)));
        if let Some(framing) = self.framing.filter(|_| !lengths.is_empty()) {
            lengths.extend(self.reported().map(|offer| framing.single(offer.length)));
        }
        let alike = self.spare().filter(|(_, own)| lengths.contains(&own.length.into()));
        alike.map(|(index, _)| index).collect()
    }

    /// Returns the datagrams whose packets may be another flow's.
    ///
    /// A packet is sure if its far peer needed it, if its flow went through whole and once, or if
    /// it went alone and no other flow has its length.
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
        let uneven: FxHashSet<usize> = ripe
            .filter(|(offer, times)| !is_once(**times, offer))
            .map(|(offer, _)| offer.flow)
            .collect();
        let is_packed = self.is_packed();
        let mut has_rival = FxHashMap::default();
        let mut is_doubtful = |part: &Part| {
            let offer = &self.offers[part.offer];
            let is_sure = match times[part.offer] {
                // What a flood has at each peer is uncertain once something is lost.
                _ if !offer.is_owed => !self.has_losses && !uneven.contains(&offer.flow),
                (1, 0) | (0, 1) => true,
                (1, 1) => !is_packed,
                // Of a resend that was lost too, nothing shows whose it was.
                _ => false,
            };
            let rivals = || {
                let others = lengths.iter().filter(|(flow, _)| **flow != offer.flow);
                others.flat_map(|(_, own)| own).any(|other| {
                    i32::from(other.abs_diff(offer.length))
                        <= Fit::Near.slack(offer.length.max(*other))
                })
            };
            !is_sure
                && (is_packed
                    || *has_rival.entry((offer.flow, offer.length)).or_insert_with(rivals))
        };
        Vec::from_iter(
            (0..self.sent.len()).filter(|index| self.reported_in(*index).any(&mut is_doubtful)),
        )
    }

    /// Returns the lost datagrams whose packets were sent again, if they may have had more or fewer.
    fn of_any_count(&self) -> Vec<usize> {
        let first = self.reported().next().map(|offer| offer.length);
        if !self.is_packed() || self.reported().all(|offer| Some(offer.length) == first) {
            return Vec::new();
        }
        let (arrived, lost): (Vec<usize>, Vec<usize>) =
            (0..self.sent.len()).partition(|index| self.sent[*index].has_arrived());
        let came = arrived.iter().flat_map(|index| self.reported_in(*index));
        let came = FxHashSet::from_iter(came.map(|part| part.offer));
        // One that was sent again as it was has shown how many it had.
        let shape = |index: &usize| (self.sent[*index].length, self.cargo[*index].len());
        let shapes = FxHashSet::from_iter(arrived.iter().map(shape));
        let is_resent =
            |index: &usize| self.reported_in(*index).any(|part| came.contains(&part.offer));
        lost.into_iter()
            .filter(|index| is_resent(index) && !shapes.contains(&shape(index)))
            .collect()
    }

    /// Says of each datagram what is in doubt, if anything. TCP's segments have any length.
    pub fn doubts(&self, is_tcp: bool) -> Vec<Option<Doubt>> {
        let mut doubts = vec![None; self.sent.len()];
        if !is_tcp {
            let alike = if self.begins_amid_traffic {
                Vec::new()
            } else {
                [self.like_packed(), self.like_single()].concat()
            };
            for datagram in self.roomy().into_iter().chain(alike) {
                doubts[datagram] = Some(Doubt::Purpose);
            }
            for datagram in [self.of_any_flow(), self.of_any_count()].concat() {
                doubts[datagram] = Some(Doubt::Copies);
            }
        }
        doubts
    }
}
