//! The packets that may still be under way, each with the places at which it has been seen.

use crate::headers::Headers;
use crate::layout::NodeId;
use crate::sighting::{Kind, Place, Sighting};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

/// Numbers a store's packets in the order of their birth.
pub type Serial = u64;
/// The `tunnel` of a packet that travels by itself.
pub const PLAIN: u16 = u16::MAX;

/// A packet, or a part of one, at one place.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub at_ns: i64,
    pub place: Place,
    pub ttl: u8,
    pub reason: u16,
    pub tunnel: u16,
    /// The part of the packet's IP payload.
    pub offset: u16,
    pub length: u16,
    /// The length of the longest IP packet that carried it, and its share of all their frames.
    pub longest: u16,
    pub frames: u16,
    pub wire_bytes: u32,
}

const ETHERNET_HEADER: u32 = 14;

pub struct Packet<T> {
    pub origin: NodeId,
    /// The length of its IP payload.
    pub total: u16,
    pub marks: Vec<Mark>,
    pub role: T,
    content_key: Option<u64>,
    fragments_key: Option<u64>,
    /// The next packet between the same two sockets, which follows it in a batch.
    next: Option<Serial>,
}

impl<T> Packet<T> {
    pub fn born_ns(&self) -> i64 {
        self.marks[0].at_ns
    }

    fn has_been(&self, place: Place) -> bool {
        self.marks.iter().rev().any(|mark| mark.place == place)
    }
}

/// Packets with the same bytes. They are taken to keep their order, which makes all counts right.
struct Twins {
    members: VecDeque<Serial>,
    /// By node: the one that has come there last.
    latest: FxHashMap<NodeId, Serial>,
}

enum Known {
    One(Serial),
    Twins(Box<Twins>),
}

/// A packet's origin, its two ports and its destination.
type Sockets = (NodeId, Option<(u16, u16)>, std::net::IpAddr);

pub struct Store<T> {
    packets: VecDeque<Packet<T>>,
    first: Serial,
    by_content: FxHashMap<u64, Known>,
    /// Packets that are cut into fragments, or that are not UDP.
    by_fragments: FxHashMap<u64, Serial>,
    latest: FxHashMap<Sockets, Serial>,
    usual_marks: usize,
}

/// What the caller knows of a frame that would begin a new packet.
pub struct Birth<T> {
    pub role: T,
    /// Whether no other packet can have the same bytes.
    pub is_unique: bool,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self {
            packets: VecDeque::new(),
            first: 0,
            by_content: FxHashMap::default(),
            by_fragments: FxHashMap::default(),
            latest: FxHashMap::default(),
            usual_marks: 4,
        }
    }
}

impl<T> Store<T> {
    pub fn len(&self) -> usize {
        self.packets.len()
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.packets.len() + self.by_content.len() + self.by_fragments.len() + self.latest.len()
    }

    pub fn first_serial(&self) -> Serial {
        self.first
    }

    pub fn get(&self, serial: Serial) -> Option<&Packet<T>> {
        self.packets.get(serial.checked_sub(self.first)? as usize)
    }

    pub fn get_mut(&mut self, serial: Serial) -> Option<&mut Packet<T>> {
        self.packets.get_mut(serial.checked_sub(self.first)? as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Serial, &Packet<T>)> {
        (self.first..).zip(&self.packets)
    }

    /// Removes the oldest packet if it meets a condition.
    pub fn retire_if(&mut self, is_done: impl FnOnce(&Packet<T>) -> bool) -> Option<Packet<T>> {
        if !is_done(self.packets.front()?) {
            return None;
        }
        let (packet, serial) = (self.packets.pop_front()?, self.first);
        self.first += 1;
        self.usual_marks = packet.marks.len();
        if let Some(Entry::Occupied(mut known)) =
            packet.content_key.map(|key| self.by_content.entry(key))
        {
            match known.get_mut() {
                Known::Twins(twins) if twins.members.len() > 1 => drop(twins.members.pop_front()),
                _ => drop(known.remove()),
            }
        }
        if let Some(key) =
            packet.fragments_key.filter(|key| self.by_fragments.get(key) == Some(&serial))
        {
            self.by_fragments.remove(&key);
        }
        if self.latest.len() > 2 * self.packets.len() + 1024 {
            self.latest.retain(|_, latest| *latest > serial);
        }
        Some(packet)
    }

    /// Says which of some twins is at a place now.
    fn twin_at(
        packets: &VecDeque<Packet<T>>,
        first: Serial,
        twins: &mut Twins,
        place: Place,
    ) -> Serial {
        let packet = |serial: Serial| &packets[(serial - first) as usize];
        let Place { node, side, kind } = place;
        let last = twins.latest.get(&node).copied().filter(|last| *last >= first);
        // A node passes a packet on before it takes the next one.
        let may_be_next = matches!(kind, Kind::Arrived | Kind::HandedOut);
        if let Some(last) = last.filter(|last| !(may_be_next && packet(*last).has_been(place))) {
            return last;
        }
        let has_set_out = |serial: &&Serial| {
            let on_the_link =
                |kind| packet(**serial).has_been(Place { node: side, side: node, kind });
            kind != Kind::Arrived || (on_the_link(Kind::Left) && !on_the_link(Kind::Dropped))
        };
        let start = twins.members.partition_point(|member| Some(*member) <= last);
        let next = twins
            .members
            .range(start..)
            .filter(|serial| !packet(**serial).has_been(place))
            .find(has_set_out);
        let chosen = next.copied().or(last).unwrap_or(twins.members[0]);
        twins.latest.insert(node, chosen);
        chosen
    }

    fn find(
        &mut self,
        headers: &Headers,
        content_key: Option<u64>,
        place: Place,
    ) -> Option<Serial> {
        let Some(known) = content_key.and_then(|key| self.by_content.get_mut(&key)) else {
            let serial = self.by_fragments.get(&headers.fragments_key(0)).copied();
            // A segment far into a long batch has been seen without its content.
            let may_be = |serial: &Serial| {
                content_key.is_none()
                    || self.get(*serial).is_some_and(|packet| {
                        packet.content_key.is_none() && packet.origin != place.node
                    })
            };
            return serial.filter(may_be);
        };
        match known {
            Known::One(serial) => Some(*serial),
            Known::Twins(twins) => Some(Self::twin_at(&self.packets, self.first, twins, place)),
        }
    }

    fn bear(
        &mut self,
        headers: &Headers,
        content_key: Option<u64>,
        origin: NodeId,
        role: T,
    ) -> Serial {
        let serial = self.first + self.packets.len() as u64;
        let marks = Vec::with_capacity(self.usual_marks);
        self.packets.push_back(Packet {
            origin,
            total: 0,
            marks,
            role,
            content_key,
            fragments_key: None,
            next: None,
        });
        let before = self.latest.insert((origin, headers.ports(), headers.destination), serial);
        if let Some(before) = before.and_then(|before| self.get_mut(before)) {
            before.next = Some(serial);
        }
        match content_key.map(|key| self.by_content.entry(key)) {
            Some(Entry::Vacant(entry)) => drop(entry.insert(Known::One(serial))),
            Some(Entry::Occupied(mut entry)) => {
                if let Known::One(elder) = *entry.get() {
                    let marks = &self.packets[(elder - self.first) as usize].marks;
                    let latest = marks.iter().map(|mark| (mark.place.node, elder)).collect();
                    entry.insert(Known::Twins(Box::new(Twins { members: [elder].into(), latest })));
                }
                if let Known::Twins(twins) = entry.get_mut() {
                    twins.members.push_back(serial);
                    twins.latest.insert(origin, serial);
                }
            }
            None => {}
        }
        serial
    }

    fn mark(
        &mut self,
        serial: Serial,
        sighting: &Sighting,
        headers: &Headers,
        length: u16,
        later: u16,
    ) {
        let is_known_by_fragments = headers.has_more && headers.offset == 0;
        let Some(packet) = self.get_mut(serial) else { return };
        let longest = length.saturating_add(headers.header_bytes);
        packet.marks.push(Mark {
            at_ns: sighting.at_ns,
            place: sighting.place,
            ttl: headers.ttl,
            reason: sighting.reason,
            tunnel: PLAIN,
            offset: headers.offset,
            length,
            longest,
            frames: 1,
            wire_bytes: u32::from(longest) + ETHERNET_HEADER,
        });
        if packet.total == 0 {
            packet.total =
                if headers.is_fragment() { headers.total(0).unwrap_or(0) } else { length };
        }
        if is_known_by_fragments || (packet.content_key.is_none() && packet.marks.len() == 1) {
            let key = *packet.fragments_key.insert(headers.fragments_key(later));
            self.by_fragments.insert(key, serial);
        }
    }

    /// Notes a sighting, and says whether it is of a packet in this store.
    ///
    /// `birth` is asked, for each segment, if the frame is at its origin. It gets the segment's number.
    pub fn take(
        &mut self,
        sighting: &Sighting,
        headers: &Headers,
        is_at_origin: bool,
        mut birth: impl FnMut(u16) -> Option<Birth<T>>,
    ) -> bool {
        let (place, key) = (sighting.place, headers.content_key(sighting.segment_bytes));
        let mut found = self.find(headers, key, place);
        let may_be_new = is_at_origin
            && headers.offset == 0
            && matches!(place.kind, Kind::Left | Kind::HandedIn);
        let is_repeat = |store: &Self, serial| {
            // Two hosts without an address send reports of membership with the same header.
            let is_anothers = |packet: &Packet<T>| key.is_none() && packet.origin != place.node;
            store
                .get(serial)
                .is_some_and(|packet| packet.marks[0].place == place || is_anothers(packet))
        };
        let mut is_new = may_be_new && found.is_none_or(|serial| is_repeat(self, serial));
        let (header, first_length) =
            (headers.transport_header_bytes(), headers.first_length(sighting.segment_bytes));
        let mut left = headers.length;
        for later in 0.. {
            if is_new {
                match birth(later) {
                    Some(born) if !(born.is_unique && found.is_some()) => {
                        found = Some(self.bear(
                            headers,
                            key.filter(|_| later == 0),
                            place.node,
                            born.role,
                        ));
                    }
                    _ => is_new = false,
                }
            }
            let Some(serial) = found else { return later > 0 };
            let length = left.min(first_length);
            self.mark(serial, sighting, headers, length, later);
            if left == length || length <= header {
                break;
            }
            left = left - length + header;
            found = self.get(serial).and_then(|packet| packet.next);
        }
        true
    }
}
