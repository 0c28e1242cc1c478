//! The host that a tap runs on: what its programs have joined, and what the lab holds for it.

use super::Order;
use super::holder::Holder;
use super::stand_in::StandIn;
use crate::clock;
use anyhow::Context;
use mcastrelay::Filter;
use mcastsys::proc_net::{self, Joined};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

/// The kernel's tables at one time.
pub struct Snapshot {
    pub at_ns: i64,
    /// Of each watched group that the host's own stack has joined.
    pub filters: BTreeMap<IpAddr, Filter>,
    /// Where UDP sockets are bound. `None` while no program has joined.
    pub sockets: Option<Vec<SocketAddr>>,
}

/// Says whether a socket that is bound to that address can get a group's packets.
pub fn takes_group(bound: IpAddr, group: IpAddr) -> bool {
    bound == group || (bound.is_unspecified() && (bound.is_ipv6() || group.is_ipv4()))
}

impl Snapshot {
    pub fn has_socket_for(&self, to: SocketAddr) -> Option<bool> {
        let takes = |bound: &SocketAddr| {
            bound.port() == to.port() && takes_group(bound.ip().to_canonical(), to.ip())
        };
        self.sockets.as_ref().map(|sockets| sockets.iter().any(takes))
    }
}

/// Returns the sum of the sockets' filters. The tables do not say which socket has which mode.
fn filter_of(joined: &Joined) -> Filter {
    let counts = || joined.sources.values();
    let most_including = counts().map(|(including, _)| *including).sum::<u32>();
    let excludes = joined.sockets > most_including || counts().any(|(_, excluding)| *excluding > 0);
    let least_including = counts().map(|(including, _)| *including).max().unwrap_or(0);
    let is_listed = |&(including, excluding): &(u32, u32)| match excludes {
        true => including == 0 && excluding + least_including >= joined.sockets,
        false => including > 0,
    };
    let listed = joined.sources.iter().filter(|(_, counts)| is_listed(counts));
    Filter { excludes, sources: listed.map(|(source, _)| *source).collect() }
}

/// Returns the stack's filter for each of these groups that it has joined on any interface.
pub fn read_filters(groups: &[IpAddr]) -> io::Result<BTreeMap<IpAddr, Filter>> {
    let mut filters = BTreeMap::new();
    for ((group, _), joined) in proc_net::joined_groups(groups)? {
        let parts = [filters.remove(&group), Some(filter_of(&joined))];
        filters.extend(Filter::union(parts.iter().flatten()).map(|sum| (group, sum)));
    }
    Ok(filters)
}

pub struct Host<'a> {
    order: &'a Order,
    /// The groups whose memberships matter. A sender has none.
    groups: Vec<IpAddr>,
    filters: BTreeMap<IpAddr, Filter>,
    /// By device.
    holders: BTreeMap<&'a str, Arc<Holder>>,
    stand_in: StandIn<'a>,
}

impl<'a> Host<'a> {
    pub fn open(order: &'a Order) -> anyhow::Result<Self> {
        let has_inputs = order.ports.iter().any(|port| !port.outgoing);
        let groups: Vec<_> = order.groups.keys().copied().filter(|_| has_inputs).collect();
        let filters = read_filters(&groups).context("cannot read the host's memberships")?;
        Ok(Self { order, groups, filters, holders: BTreeMap::new(), stand_in: StandIn::new(order) })
    }

    pub fn snapshot(&mut self) -> anyhow::Result<Snapshot> {
        self.stand_in.review()?;
        let mut filters = read_filters(&self.groups)?;
        if filters != self.filters {
            // A table that changes while it is read may lack a row.
            filters = read_filters(&self.groups)?;
            self.filters.clone_from(&filters);
        }
        let at_ns = clock::wall_ns();
        let has_program = !(filters.is_empty() || self.stand_in.is_member());
        Ok(Snapshot {
            at_ns,
            filters,
            sockets: has_program.then(proc_net::udp_sockets).transpose()?,
        })
    }

    /// Has the lab join or leave a group for this host.
    pub fn hold(&mut self, group: IpAddr, joins: bool) -> anyhow::Result<()> {
        let memberships = self.order.groups.get(&group).context("no such group")?;
        self.stand_in.hold(group, joins)?;
        for device in BTreeSet::from_iter(memberships.iter().map(|wanted| &*wanted.device)) {
            let on_device = memberships.iter().filter(|wanted| wanted.device == device);
            let sources: BTreeSet<_> = on_device.filter_map(|wanted| wanted.source).collect();
            let filter = joins.then_some(Filter { excludes: sources.is_empty(), sources });
            if !self.holders.contains_key(device) {
                self.holders.insert(device, Holder::start(device)?);
            }
            self.holders[device]
                .set(group, filter)
                .with_context(|| format!("cannot join {group}"))?;
        }
        Ok(())
    }

    /// Leaves all groups that the lab holds.
    pub fn release(&mut self) {
        self.stand_in.retire();
        self.holders.values().for_each(|holder| holder.leave_all());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_read_from_the_counts_of_sockets() {
        let source = |number: u8| IpAddr::from([10, 0, 0, number]);
        let allowed = |sockets, counts: &[(u32, u32)]| {
            let sources = (0..).map(source).zip(counts.iter().copied()).collect();
            let filter = filter_of(&Joined { sockets, sources });
            [0, 1, 2].map(|number| filter.allows(source(number)))
        };
        assert_eq!(allowed(1, &[]), [true; 3]);
        assert_eq!(allowed(1, &[(1, 0), (1, 0)]), [true, true, false]);
        assert_eq!(allowed(2, &[(1, 0)]), [true; 3]);
        assert_eq!(allowed(1, &[(0, 1)]), [false, true, true]);
        assert_eq!(allowed(2, &[(0, 1)]), [true; 3]);
    }
}
