//! One frame at one place, as either way of capturing gives it.

use crate::headers;
use crate::layout::NodeId;
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// Enough for the headers of IPv6, a fragment and UDP, and for the number of a tester's packet.
pub const HEAD_BYTES: usize = 76;
/// The `side` of a drop that happened at none of a node's ports.
pub const NO_SIDE: u16 = u16::MAX;

#[derive(
    TryFromBytes, IntoBytes, Immutable, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug,
)]
#[repr(u8)]
pub enum Kind {
    /// It entered the link to `side`.
    Left,
    /// It came out of the link from `side`.
    Arrived,
    /// It was handed to a device that is no port, such as an overlay's TAP. `side` is that device.
    HandedIn,
    /// It came out of such a device.
    HandedOut,
    Dropped,
}

#[derive(TryFromBytes, IntoBytes, Immutable, Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[repr(C, packed)]
pub struct Place {
    pub node: NodeId,
    pub side: u16,
    pub kind: Kind,
}

#[derive(TryFromBytes, IntoBytes, Immutable, KnownLayout, Clone, Copy)]
#[repr(C)]
pub struct Sighting {
    /// On the wall clock.
    pub at_ns: i64,
    /// For a drop: its number among the `Reasons`.
    pub reason: u16,
    /// For a batch of segments that travels as one frame: the payload of each.
    pub segment_bytes: u16,
    pub place: Place,
    pub head_bytes: u8,
    pub padding: [u8; 2],
    /// From the IP header on.
    pub head: [u8; HEAD_BYTES],
}

impl Sighting {
    pub fn new(at_ns: i64, place: Place, packet: &[u8]) -> Self {
        let (mut head, length) = ([0; HEAD_BYTES], packet.len().min(HEAD_BYTES));
        head[..length].copy_from_slice(&packet[..length]);
        let head_bytes = length as u8;
        Self { at_ns, reason: 0, segment_bytes: 0, place, head_bytes, padding: [0; 2], head }
    }

    /// Whether its place is among that many nodes, and its time one that sums cannot overflow.
    pub fn is_sound(&self, nodes: usize) -> bool {
        let Place { node, side, kind } = self.place;
        let is_at_port = matches!(kind, Kind::Left | Kind::Arrived);
        usize::from(node) < nodes
            && (!is_at_port || usize::from(side) < nodes)
            && (0..1 << 62).contains(&self.at_ns)
    }

    pub fn head(&self) -> &[u8] {
        &self.head[..usize::from(self.head_bytes).min(HEAD_BYTES)]
    }

    /// Adds itself to `sightings`: as each of its segments, if `packet` has more than the first.
    pub fn add_to(self, sightings: &mut Vec<Self>, packet: &[u8]) {
        if self.segment_bytes == 0 || packet.len() <= HEAD_BYTES {
            return sightings.push(self);
        }
        let before = sightings.len();
        headers::cut_batch(packet, self.segment_bytes, |segment| {
            sightings
                .push(Self { reason: self.reason, ..Self::new(self.at_ns, self.place, segment) });
        });
        if sightings.len() == before {
            sightings.push(self);
        }
    }
}

/// The names of the reasons for drops, such as "NETFILTER_DROP in nf_hook_slow".
#[derive(Default, Clone)]
pub struct Reasons(pub Vec<String>);

impl Reasons {
    pub fn number(&mut self, name: &str) -> u16 {
        let known = self.0.iter().position(|known| known == name);
        known.unwrap_or_else(|| {
            self.0.push(name.into());
            self.0.len() - 1
        }) as u16
    }
}
