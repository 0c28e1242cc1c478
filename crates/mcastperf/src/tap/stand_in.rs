//! Makes the stack of a host without programs a member, so that its filters get to judge packets.
//!
//! Linux gives a group's packets to every socket on their port, whoever has joined. So this happens
//! only on a host that has filters, and ends for good once a socket appears that could get them.

use super::Order;
use super::host::takes_group;
use anyhow::Context;
use mcastsys::netlink::{self, Message, Netlink};
use mcastsys::{proc_net, raw, sockets};
use nix::libc;
use socket2::Socket;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

const LOOKING_FOR_FILTERS_EVERY: Duration = Duration::from_millis(200);
const CHAIN_TABLE: u16 = 1;
const CHAIN_HOOK: u16 = 4;
const HOOK_NUMBER: u16 = 1;
/// What the names of the lab's and the relay's own tables begin with.
const OWN_TABLES: &[u8] = b"mcast";

/// Says whether a chain, as nftables lists it, is a user's and sees packets on their way in.
fn filters_input(chain: &[u8]) -> Option<bool> {
    let ([family, ..], attributes) = chain.split_first_chunk::<4>()?;
    let hook = netlink::find(netlink::find(attributes, CHAIN_HOOK)?, HOOK_NUMBER)?;
    let hook = i32::from_be_bytes(*hook.first_chunk()?);
    let is_inward = match i32::from(*family) {
        libc::NFPROTO_NETDEV => hook == libc::NF_NETDEV_INGRESS,
        _ => ![libc::NF_INET_FORWARD, libc::NF_INET_LOCAL_OUT, libc::NF_INET_POST_ROUTING]
            .contains(&hook),
    };
    Some(is_inward && !netlink::find(attributes, CHAIN_TABLE)?.starts_with(OWN_TABLES))
}

fn has_nftables_filter(netfilter: &Netlink) -> bool {
    let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETCHAIN) as u16;
    let (request, mut found) =
        (Message { kind, header: vec![0; 4], attributes: Vec::new() }, false);
    // A kernel that refuses has no nftables.
    let _ = netfilter.ask(request, libc::NLM_F_DUMP as u16, |chain| {
        found |= filters_input(chain) == Some(true);
    });
    found
}

pub struct StandIn<'a> {
    order: &'a Order,
    /// It stays open, because closing one waits for the kernel's pending changes of rules.
    netfilter: Option<Netlink>,
    looked_at: Option<Instant>,
    has_filters: bool,
    is_retired: bool,
    held: BTreeSet<IpAddr>,
    joined: BTreeMap<IpAddr, Vec<Socket>>,
}

impl<'a> StandIn<'a> {
    pub fn new(order: &'a Order) -> Self {
        let (netfilter, (held, joined)) = (Netlink::netfilter().ok(), Default::default());
        Self {
            order,
            netfilter,
            looked_at: None,
            has_filters: false,
            is_retired: false,
            held,
            joined,
        }
    }

    pub fn is_member(&self) -> bool {
        !self.joined.is_empty()
    }

    pub fn hold(&mut self, group: IpAddr, joins: bool) -> anyhow::Result<()> {
        if joins {
            self.held.insert(group);
        } else {
            self.held.remove(&group);
            self.joined.remove(&group);
        }
        self.review()
    }

    pub fn retire(&mut self) {
        self.is_retired = true;
        self.joined.clear();
    }

    fn look_for_filters(&mut self) {
        if self.looked_at.is_some_and(|at| at.elapsed() < LOOKING_FOR_FILTERS_EVERY) {
            return;
        }
        self.looked_at = Some(Instant::now());
        let inputs = self.order.ports.iter().filter(|port| !port.outgoing);
        let rp_filter = |device| proc_net::setting(&format!("ipv4/conf/{device}/rp_filter"));
        self.has_filters =
            inputs.map(|port| &*port.name).chain(["all"]).any(|device| rp_filter(device) > Some(0))
                || proc_net::has_legacy_firewall()
                || self.netfilter.as_ref().is_some_and(has_nftables_filter);
    }

    fn join(&self, group: IpAddr) -> anyhow::Result<Vec<Socket>> {
        let join_one = |wanted: &super::Membership| {
            let socket = sockets::udp(SocketAddr::new(group, 0))?;
            let interface = sockets::interface_index(&wanted.device)?;
            raw::set_membership(&socket, true, group, wanted.source, interface)
                .with_context(|| format!("cannot join {group}"))?;
            Ok(socket)
        };
        self.order.groups[&group].iter().map(join_one).collect()
    }

    /// Joins the held groups if the host has filters, and retires if a program could get them.
    pub fn review(&mut self) -> anyhow::Result<()> {
        if self.is_retired || self.held.is_empty() {
            return Ok(());
        }
        if !self.has_filters {
            self.look_for_filters();
        }
        if !self.has_filters {
            return Ok(());
        }
        let could_get_packets = |bound: &SocketAddr| {
            let mut groups = self.order.groups.keys();
            !self.order.lab_ports.contains(&bound.port())
                && groups.any(|group| takes_group(bound.ip().to_canonical(), *group))
        };
        if proc_net::udp_sockets()?.iter().any(could_get_packets) {
            self.retire();
            return Ok(());
        }
        for &group in &self.held {
            if !self.joined.contains_key(&group) {
                self.joined.insert(group, self.join(group)?);
            }
        }
        Ok(())
    }
}
