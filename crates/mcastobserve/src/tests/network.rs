//! A random tree of links, which makes the sightings of the frames that cross it.

use super::frames::Frame;
use super::{integer, list};
use crate::analysis::Analysis;
use crate::layout::{Ends, Layout, Node, NodeId, Session, Step};
use crate::sighting::{Kind, Place, Sighting};
use fastrand::Rng;
use serde_json::Value;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub const START_NS: i64 = 1_800_000_000_000_000_000;
const ETHERNET_HEADER: usize = 14;

/// A link in one direction: its source and its target.
pub type Link = (NodeId, NodeId);

#[derive(Default, PartialEq, Debug, Clone, Copy)]
pub struct LinkCount {
    pub packets: u64,
    pub lost: u64,
    pub bytes: u64,
}

pub type LinkCounts = BTreeMap<Link, LinkCount>;

pub fn reported_links(flow: &Value) -> LinkCounts {
    let read = |link: &Value| {
        let [packets, lost, bytes] = ["packets", "lost", "bytes"].map(|key| integer(&link[key]));
        ((integer(&link["source"]), integer(&link["target"])), LinkCount { packets, lost, bytes })
    };
    list(&flow["links"]).iter().map(read).collect()
}

pub fn wire_bytes(frame: &Frame) -> u64 {
    (frame.ip_bytes() + ETHERNET_HEADER) as u64
}

pub fn address(node: NodeId, is_ipv6: bool) -> IpAddr {
    if is_ipv6 {
        Ipv6Addr::new(0xfd00, 0, 0, node, 0, 0, 0, 2).into()
    } else {
        Ipv4Addr::new(10, 0, node as u8, 2).into()
    }
}

pub fn group(number: u16, is_ipv6: bool) -> IpAddr {
    if is_ipv6 {
        Ipv6Addr::new(0xff3e, 0, 0, 0, 0, 0, 0, number).into()
    } else {
        Ipv4Addr::new(239, 1, 1, number as u8).into()
    }
}

/// The payload of a tester's packet begins with its stream and its number.
fn number_of(payload: &[u8]) -> Option<(u32, u32)> {
    let (stream, rest) = payload.split_first_chunk()?;
    Some((u32::from_be_bytes(*stream), u32::from_be_bytes(*rest.first_chunk()?)))
}

pub struct Network {
    /// By node. Node 0 is the root, and each parent has a lower id than its children.
    parents: Vec<NodeId>,
    pub hosts: Vec<NodeId>,
    pub delays_ns: BTreeMap<Link, i64>,
    sightings: Vec<Sighting>,
}

impl Network {
    /// Makes a tree of routers, and hangs each host on one of them.
    pub fn random(rng: &mut Rng, routers: NodeId, hosts: NodeId) -> Self {
        let nodes = routers + hosts;
        let parents = Vec::from_iter((0..nodes).map(|node| rng.u16(..node.clamp(1, routers))));
        let links = (1..nodes).zip(&parents[1..]);
        let delays_ns = links
            .flat_map(|(node, parent)| [(node, *parent), (*parent, node)])
            .map(|link| (link, rng.i64(50_000..3_000_000)))
            .collect();
        Self { parents, hosts: (routers..nodes).collect(), delays_ns, sightings: Vec::new() }
    }

    pub fn layout(&self) -> Layout {
        let node = |id| Node {
            name: format!("n{id}"),
            namespace: None,
            is_end_host: self.hosts.contains(&id),
            addresses: vec![address(id, false), address(id, true)],
            ports: Vec::new(),
        };
        Layout { nodes: (0..self.parents.len() as NodeId).map(node).collect() }
    }

    pub fn analysis(&self, session: Session) -> Analysis {
        Analysis::new(&self.layout(), session, number_of, START_NS)
    }

    pub fn path(&self, mut from: NodeId, mut to: NodeId) -> Vec<Link> {
        let (mut up, mut down) = (Vec::new(), Vec::new());
        while from != to {
            let parent = self.parents[usize::from(from.max(to))];
            if from > to {
                up.push((std::mem::replace(&mut from, parent), parent));
            } else {
                down.insert(0, (parent, std::mem::replace(&mut to, parent)));
            }
        }
        [up, down].concat()
    }

    pub fn steps(&self, from: NodeId, to: NodeId, tunnel: Option<Ends>) -> Vec<Step> {
        let step = |(source, target)| Step { source, target, tunnel };
        self.path(from, to).into_iter().map(step).collect()
    }

    pub fn see(&mut self, at_ns: i64, (node, side): (NodeId, u16), kind: Kind, frame: &Frame) {
        self.sightings.push(Sighting::new(at_ns, Place { node, side, kind }, &frame.bytes()));
    }

    pub fn see_drop(&mut self, at_ns: i64, place: (NodeId, u16), reason: u16, frame: &Frame) {
        self.see(at_ns, place, Kind::Dropped, frame);
        self.sightings.last_mut().unwrap().reason = reason;
    }

    /// Returns all sightings in the order of their times.
    pub fn sightings(&self) -> Vec<Sighting> {
        let mut sightings = self.sightings.clone();
        sightings.sort_by_key(|sighting| sighting.at_ns);
        sightings
    }
}
