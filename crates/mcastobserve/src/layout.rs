//! The lab's nodes and links, and what is to be observed on them. The lab gives both as JSON.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::path::PathBuf;

/// A node's place in the layout.
pub type NodeId = u16;

#[derive(Deserialize, Clone)]
pub struct Port {
    pub device: String,
    pub peer: NodeId,
    /// The TAP on which mcastwire takes what leaves by this port.
    pub wire: String,
    /// The devices through which the port's frames may be led to netem, and back.
    pub detour: [String; 2],
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Namespace {
    /// The one that this process runs in.
    Own,
    Inode(u32),
}

#[derive(Deserialize, Clone)]
pub struct Node {
    pub name: String,
    /// `None` for a node that another process observes.
    pub namespace: Option<Namespace>,
    pub is_end_host: bool,
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<Port>,
}

#[derive(Deserialize, Clone)]
pub struct Layout {
    pub nodes: Vec<Node>,
}

impl Layout {
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[usize::from(id)]
    }

    pub fn owners(&self) -> FxHashMap<IpAddr, NodeId> {
        let nodes = self.nodes.iter().zip(0..);
        nodes
            .flat_map(|(node, id)| node.addresses.iter().map(move |address| (*address, id)))
            .collect()
    }
}

/// The two peers between which a tunnel carries packets, in that direction.
pub type Ends = (NodeId, NodeId);

/// One link of a path.
#[derive(Deserialize, Serialize, Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Step {
    pub source: NodeId,
    pub target: NodeId,
    pub tunnel: Option<Ends>,
}

/// The way on which a receiver is expected to get a sender's packets.
///
/// It is never reported. It says where to look for a receiver's losses if no packet has reached it.
#[derive(Deserialize)]
pub struct Guide {
    pub sender: NodeId,
    pub receiver: NodeId,
    pub steps: Vec<Step>,
    /// Whether the forwarder is known to take this way.
    pub is_binding: bool,
    /// The neighbour from which the receiver takes the stream, unless it has a tunnel of its own.
    pub takes_from: Option<NodeId>,
}

/// A stream of the lab's own tester, whose packets have their numbers in them.
#[derive(Deserialize)]
pub struct Tester {
    pub port: u16,
    pub stream: u32,
}

/// What one session observes.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Session {
    pub guides: Vec<Guide>,
    pub testers: Vec<Tester>,
    /// The groups whose flows are reported, besides the testers'. `None` stands for all.
    pub groups: Option<Vec<IpAddr>>,
    pub has_unicast: bool,
    /// The ports of the overlay's sockets. `None` where no tunnel can carry a packet.
    pub tunnel_ports: Option<Vec<u16>>,
    /// The longest that a packet can be under way.
    pub hold_s: f64,
    /// Whether packets count only once a time is given for that.
    pub on_cue: bool,
    pub times_hops: bool,
    /// Whether each packet's times are kept too.
    pub keeps_hops: bool,
    /// Where to save the sightings for another process, in place of going through them.
    pub save_to: Option<PathBuf>,
}
