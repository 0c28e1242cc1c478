//! What a peer tells programs about itself.

use crate::outbox::Counters;
use crate::{Name, Reason};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

#[derive(Serialize, Deserialize, Debug, Clone, PartialEq)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    NeighbourhoodChanged {
        parent: Option<Name>,
        children: Vec<Name>,
    },
    /// The neighbourhood has not changed for a timeout, and no change is in sight.
    Stable,
}

/// Who copies packets into a tunnel.
#[derive(Serialize, Deserialize, clap::ValueEnum, Debug, Default, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Datapath {
    #[default]
    User,
    Kernel,
}

/// What one direction of a tunnel has done to the daemon's datagrams, before any were resent.
#[derive(Serialize, Deserialize, Debug, Clone, Copy)]
pub struct Loss {
    pub received: u64,
    pub lost: u64,
    /// The share that was lost in the last 5 to 10 s.
    pub recent: Option<f64>,
}

/// What has come to a peer for one group, from any side.
#[derive(Serialize, Deserialize, Debug, Clone, Copy)]
pub struct GroupTraffic {
    pub group: IpAddr,
    pub packets: u64,
    /// Of whole IP packets.
    pub bytes: u64,
}

/// A tunnel. A relay of the first release gives only its first three fields.
#[derive(Serialize, Deserialize, Debug)]
pub struct Neighbour {
    pub name: Name,
    pub address: SocketAddr,
    pub delay_us: u32,
    pub round_trip_us: Option<u32>,
    pub silent_ms: Option<u64>,
    /// Unknown over TCP, and until a probe has passed.
    pub mtu: Option<u16>,
    pub inbound: Option<Loss>,
    /// Unknown if the neighbour does not report it.
    pub outbound: Option<Loss>,
    pub recover_ms: Option<u32>,
    #[serde(default)]
    pub datapath: Datapath,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct TreeNode {
    pub name: Name,
    pub address: SocketAddr,
    pub parent: Option<Name>,
    pub delay_us: Option<u32>,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct Membership {
    pub group: IpAddr,
    /// The neighbour behind which the members are, or `None` for those on this peer's TAP.
    pub via: Option<Name>,
    /// Whether `sources` are the unwanted ones.
    pub excludes: bool,
    pub sources: BTreeSet<IpAddr>,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct Status {
    pub name: Name,
    pub address: SocketAddr,
    pub wire_version: u8,
    pub authenticated: bool,
    pub packing: bool,
    pub stable: bool,
    /// Why the peer cannot do its job, if it cannot.
    pub problem: Option<String>,
    pub parent: Option<Neighbour>,
    pub children: Vec<Neighbour>,
    /// How often a neighbour has come or gone.
    pub changes: u64,
    pub tree: Vec<TreeNode>,
    pub members: Vec<Membership>,
    #[serde(default)]
    pub groups: Vec<GroupTraffic>,
    pub counters: Counters,
    pub drops: BTreeMap<Reason, u64>,
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let words: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if words.is_empty() { "none".into() } else { words.join(" ") }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NeighbourhoodChanged { parent, children } => {
                write!(
                    f,
                    "neighbourhood changed: parent {}; children {}",
                    listed(parent),
                    listed(children)
                )
            }
            Self::Stable => write!(f, "stable"),
        }
    }
}

impl fmt::Display for Neighbour {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at {}", self.name, self.address)?;
        if let Some(round_trip_us) = self.round_trip_us {
            write!(f, ", round trip {:.2} ms", f64::from(round_trip_us) / 1e3)?;
        }
        for (way, loss) in [("in", self.inbound), ("out", self.outbound)] {
            if let Some(share) = loss.and_then(|loss| loss.recent) {
                write!(f, ", loss {way} {:.1} %", 100.0 * share)?;
            }
        }
        if let Some(mtu) = self.mtu {
            write!(f, ", MTU {mtu}")?;
        }
        if let Some(recover_ms) = self.recover_ms {
            write!(f, ", recovers for {recover_ms} ms")?;
        }
        if self.datapath == Datapath::Kernel {
            write!(f, ", in the kernel")?;
        }
        Ok(())
    }
}

impl Status {
    /// Returns the parent, and then the children.
    pub fn neighbours(&self) -> impl Iterator<Item = &Neighbour> {
        self.parent.iter().chain(&self.children)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let state = if self.stable { "stable" } else { "not stable" };
        let key = if self.authenticated { "with a key" } else { "without a key" };
        writeln!(f, "{} at {}, {key}, {state}", self.name, self.address)?;
        if let Some(problem) = &self.problem {
            writeln!(f, "problem: {problem}")?;
        }
        writeln!(f, "\ntunnels")?;
        self.neighbours().try_for_each(|neighbour| writeln!(f, "  {neighbour}"))?;
        writeln!(f, "\ntree")?;
        // By place, because names may repeat.
        let mut unshown: BTreeSet<usize> = (0..self.tree.len()).collect();
        let below = |name| {
            (0..self.tree.len())
                .rev()
                .filter(move |place| self.tree[*place].parent.as_ref() == name)
        };
        let mut pending: Vec<_> = below(None).map(|place| (place, 1)).collect();
        while let Some((place, depth)) = pending.pop() {
            if unshown.remove(&place) {
                let TreeNode { name, address, delay_us, .. } = &self.tree[place];
                let delay = delay_us.map(|us| format!(", {:.2} ms", f64::from(us) / 1e3));
                writeln!(
                    f,
                    "{}{name} at {address}{}",
                    "  ".repeat(depth),
                    delay.unwrap_or_default()
                )?;
                pending.extend(below(Some(name)).map(|place| (place, depth + 1)));
            }
        }
        writeln!(f, "\nmembers")?;
        for Membership { group, via, excludes, sources } in &self.members {
            let place = via.as_ref().map_or("here".into(), |name| format!("behind {name}"));
            let filter = match (excludes, sources.is_empty()) {
                (_, true) => String::new(),
                (true, _) => format!(", not from {}", listed(sources)),
                (false, _) => format!(", from {}", listed(sources)),
            };
            writeln!(f, "  {group} {place}{filter}")?;
        }
        writeln!(f, "\ngroups")?;
        for GroupTraffic { group, packets, bytes } in &self.groups {
            writeln!(f, "  {group} {packets} packets, {bytes} B")?;
        }
        let Counters { originated, delivered, forwarded, data_sent, control_sent, .. } =
            self.counters;
        writeln!(
            f,
            "\npackets  {originated} originated, {forwarded} forwarded, {delivered} delivered"
        )?;
        writeln!(f, "sent     {} B of data, {} B of control", data_sent.bytes, control_sent.bytes)?;
        let Counters { resent, recovered, resends_refused, .. } = self.counters;
        if resent.datagrams + recovered + resends_refused > 0 {
            let resent = resent.datagrams;
            writeln!(
                f,
                "recovery {resent} resent, {resends_refused} refused, {recovered} recovered"
            )?;
        }
        let drops = self.drops.iter().filter(|(_, count)| **count > 0);
        write!(f, "drops    {}", listed(drops.map(|(reason, count)| format!("{reason}={count}"))))
    }
}
