//! The status and the events as people read them.

use super::{
    Datapath, Event, GroupTraffic, LanStatus, LimitStatus, Membership, Neighbour, QuerierStatus,
    Status, TreeNode,
};
use crate::outbox::Counters;
use std::collections::BTreeSet;
use std::fmt;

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
        write!(f, ", round trip {:.2} ms", f64::from(self.round_trip_us) / 1e3)?;
        for (way, loss) in [("in", Some(self.inbound)), ("out", self.outbound)] {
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
        if let Some(key) = &self.key {
            write!(f, ", key {key}")?;
        }
        if self.datapath == Datapath::Kernel {
            write!(f, ", in the kernel")?;
        }
        Ok(())
    }
}

impl fmt::Display for QuerierStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let protocol = if self.address.is_ipv4() { "IGMP" } else { "MLD" };
        let who = if self.is_this_relay { "this relay, as " } else { "" };
        write!(f, "the {protocol}v{} querier is {who}{}", self.version, self.address)
    }
}

impl fmt::Display for LanStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.is_forwarder, &self.forwarder) {
            (true, _) => write!(f, "this relay forwards for its LAN")?,
            (false, Some(name)) => {
                write!(f, "this relay stands by, and {name} forwards for its LAN")?
            }
            (false, None) => write!(f, "this relay stands by")?,
        }
        write!(f, "; other relays there: {}", self.other_relays)
    }
}

impl fmt::Display for LimitStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { prefix, bits_per_second, passed, dropped } = self;
        let (megabits, passed, dropped) =
            (*bits_per_second as f64 / 1e6, passed.packets, dropped.packets);
        write!(f, "{prefix} at {megabits} Mbit/s: {passed} packets passed, {dropped} dropped")
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let state = if self.stable { "stable" } else { "not stable" };
        let key = match &self.keys[..] {
            [] => "without a key".into(),
            [key] => format!("with the key {key}"),
            keys => format!("with the keys {}", keys.join(" and ")),
        };
        writeln!(f, "{} at {}, {key}, {state}", self.name, self.address)?;
        if let Some(problem) = &self.problem {
            writeln!(f, "problem: {problem}")?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))?;
        writeln!(f, "\nsite")?;
        self.lan.iter().try_for_each(|lan| writeln!(f, "  {lan}"))?;
        self.queriers.iter().try_for_each(|querier| writeln!(f, "  {querier}"))?;
        writeln!(f, "\ntunnels")?;
        self.neighbours().try_for_each(|neighbour| writeln!(f, "  {neighbour}"))?;
        writeln!(f, "\ntree")?;
        let mut unshown: BTreeSet<usize> = (0..self.tree.len()).collect();
        let below = |parent| {
            (0..self.tree.len()).rev().filter(move |place| self.tree[*place].parent_index == parent)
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
                pending.extend(below(Some(place)).map(|place| (place, depth + 1)));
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
        if !self.limits.is_empty() {
            writeln!(f, "\nlimits")?;
            self.limits.iter().try_for_each(|limit| writeln!(f, "  {limit}"))?;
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
