//! Relays of one tree that share a LAN elect one of them to forward for it.
//!
//! They greet each other on the LAN. Each takes the time as its turn, or more if it has heard a
//! later one. The lowest turn forwards, so a relay that comes or comes back does not unseat one that is at work.

use crate::membership::Speaker;
use crate::membership::packets::Packet;
use crate::tunnel::wire::{self, VERSION};
use crate::{Outbox, PeerId, Reason, Time};
use etherparse::IpNumber;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

/// Both are set aside for experiments (RFC 4727). Switches flood the group, as they do mDNS.
const GROUP: IpAddr = IpAddr::V4(Ipv4Addr::new(224, 0, 0, 254));
const PROTOCOL: IpNumber = IpNumber(253);
const MARK: &[u8] = b"mcastrelay";

const GAP: Time = Time::from_millis(250);
const GAP_WHEN_ALONE: Time = Time::from_secs(2);
const MIN_GAP: Time = Time::from_millis(5);
const SILENT_AFTER: Time = Time::from_millis(1500);
/// How long a relay that is new to a LAN listens for the forwarder's answer.
const HOLD_TIME: Time = Time::from_millis(30);
const MAX_RELAYS: usize = 64;

/// Where a relay is in its tree.
#[derive(Serialize, Deserialize, Clone, Copy, PartialEq)]
pub struct Place {
    pub root: PeerId,
    /// The highest peer that it hears of. Relays with one top can reach each other.
    pub top: PeerId,
}

#[derive(Serialize, Deserialize, Clone, Copy, PartialEq)]
struct Hello {
    id: PeerId,
    place: Place,
    /// `None` while it only listens.
    turn: Option<u64>,
    is_leaving: bool,
}

pub struct Election {
    own: Hello,
    /// The time of day at which the peer started.
    started_ms: u64,
    /// Each with the time from which it counts as silent.
    others: BTreeMap<PeerId, (Hello, Time)>,
    has_met_others: bool,
    held_until: Time,
    greeted_at: Option<Time>,
    has_news: bool,
}

/// Returns the body of a relay's greeting, if the packet is one.
pub fn greeting_in<'a>(packet: &Packet<'a>) -> Option<&'a [u8]> {
    (packet.protocol == PROTOCOL && packet.group == GROUP)
        .then(|| packet.payload.strip_prefix(MARK))?
}

impl Election {
    pub fn new(id: PeerId, started_ms: u64) -> Self {
        Self {
            own: Hello { id, place: Place { root: id, top: id }, turn: None, is_leaving: false },
            started_ms,
            others: BTreeMap::new(),
            has_met_others: false,
            held_until: Time::ZERO,
            greeted_at: None,
            has_news: true,
        }
    }

    pub fn has_met_others(&self) -> bool {
        self.has_met_others
    }

    /// Returns how many other relays, of any tree, are on the LAN.
    pub fn others(&self) -> usize {
        self.others.len()
    }

    /// Listens for a moment and then takes a new turn, for a relay that has just reached its LAN.
    pub fn hold(&mut self, now: Time) {
        (self.own.turn, self.held_until, self.has_news) = (None, now + HOLD_TIME, true);
    }

    pub fn greet_soon(&mut self) {
        self.has_news = true;
    }

    /// Takes a greeting, and says whether its sender is new to this LAN.
    pub fn handle_greeting(&mut self, body: &[u8], now: Time) -> Result<bool, Reason> {
        let [VERSION, body @ ..] = body else { return Err(Reason::WrongVersion) };
        let hello: Hello = wire::decode(body)?;
        if hello.is_leaving || hello.id == self.own.id {
            self.others.remove(&hello.id);
            return Ok(false);
        }
        if self.others.len() >= MAX_RELAYS && !self.others.contains_key(&hello.id) {
            return Err(Reason::TableFull);
        }
        let earlier = self.others.insert(hello.id, (hello, now + SILENT_AFTER));
        let has_begun_to_listen =
            |(earlier, _): (Hello, _)| earlier.turn.is_some() && hello.turn.is_none();
        self.has_news |= earlier.is_none_or(has_begun_to_listen);
        self.has_met_others = true;
        Ok(earlier.is_none())
    }

    /// Returns the relay that forwards between this one's tree and the LAN, if any does.
    ///
    /// A relay whose parent is silent and that `has_children` forwards for those.
    pub fn forwarder(&self, has_children: bool) -> Option<PeerId> {
        let own = self.own.place;
        let has_nobody_to_serve = own.top == self.own.id && own.root != own.top && !has_children;
        let others = self.others.values().map(|(hello, _)| hello);
        let stand_in = others.clone().find(|other| {
            has_nobody_to_serve && other.place == Place { root: own.root, top: own.root }
        });
        let top = stand_in.map_or(own.top, |other| other.place.top);
        let rivals = others.chain([&self.own]).filter(|hello| hello.place.top == top);
        rivals.filter_map(|hello| Some((hello.turn?, hello.id))).min().map(|(_, id)| id)
    }

    pub fn leave(&mut self, speaker: Speaker, now: Time, out: &mut Outbox) {
        self.own.is_leaving = true;
        self.greet(speaker, now, out);
    }

    fn greet(&mut self, speaker: Speaker, now: Time, out: &mut Outbox) {
        let payload = [MARK, &[VERSION], &wire::encode(&self.own)].concat();
        speaker.send_packet(GROUP, PROTOCOL, &payload, out);
        (self.greeted_at, self.has_news) = (Some(now), false);
    }

    fn greet_at(&self) -> Time {
        let gap = match (self.has_news, self.others.is_empty()) {
            (true, _) => MIN_GAP,
            (false, false) => GAP,
            (false, true) => GAP_WHEN_ALONE,
        };
        self.greeted_at.map_or(Time::ZERO, |at| at + gap)
    }

    /// Greets if that is due, and returns when there is more to do.
    pub fn advance(&mut self, place: Place, speaker: Speaker, now: Time, out: &mut Outbox) -> Time {
        self.others.retain(|_, (_, silent_at)| *silent_at > now);
        if place != self.own.place {
            (self.own.place, self.own.turn, self.has_news) = (place, None, true);
        }
        if self.own.turn.is_none() && now >= self.held_until {
            let latest = self.others.values().filter_map(|(hello, _)| hello.turn).max();
            let time_of_day = self.started_ms + now.as_millis() as u64;
            let turn = time_of_day.max(latest.unwrap_or(0).saturating_add(1));
            (self.own.turn, self.has_news) = (Some(turn), true);
        }
        if now >= self.greet_at() {
            self.greet(speaker, now, out);
        }
        let held_until = self.own.turn.is_none().then_some(self.held_until);
        let silences = self.others.values().map(|(_, silent_at)| *silent_at);
        silences.chain(held_until).fold(self.greet_at(), Time::min)
    }
}
