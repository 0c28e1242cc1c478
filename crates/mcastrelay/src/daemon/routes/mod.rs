//! `--route`: sends groups to the TAP, and lets programs of this host use it like any interface.
//!
//! The routes lead to nexthop objects. Linux removes those when their device loses its carrier, and
//! the routes with them, so even a TAP that outlasts a killed relay keeps none.

mod addresses;
mod settings;

use super::follower::{Follower, Update};
use super::host::{Address, Host, address_in, family_of, number_in};
use super::log::log;
use crate::options::Options;
use addresses::{PLACEHOLDER, RENEWAL_GAP, TapAddresses, is_a_relays};
use anyhow::Context;
use ipnet::IpNet;
use mcastsys::netlink::{self, Message, bytes};
use mcastsys::refuse;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE};
use netlink_packet_route::route::{
    RouteAttribute, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};
use nix::libc;
use settings::{Setting, Settings};
use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Marks our routes and nexthops. No routing daemon is registered under this number.
const PROTOCOL: u8 = 77;
/// Below the 256 of the route for ff00::/8 that Linux gives to each device.
const METRIC: u32 = 77;
const LOOSE: u32 = 2;
const NO_LINK_LOCAL_ADDRESS: u32 = 1;

const RTM_NEWNEXTHOP: u16 = 104;
const RTM_DELNEXTHOP: u16 = 105;
const RTM_GETNEXTHOP: u16 = 106;
const RTNLGRP_NEXTHOP: u32 = 32;
const NHA_ID: u16 = 1;
const NHA_OIF: u16 = 5;

/// IPv6 finds ff00::/8 in the local table, and so never looks for a group in the main one.
fn table_of(prefix: IpNet) -> u8 {
    if prefix.addr().is_ipv4() { libc::RT_TABLE_MAIN } else { libc::RT_TABLE_LOCAL }
}

fn route_to(prefix: IpNet) -> RouteMessage {
    let mut route = RouteMessage::default();
    route.header.address_family = family_of(prefix.addr());
    route.header.destination_prefix_length = prefix.prefix_len();
    route.attributes.push(RouteAttribute::Destination(prefix.addr().into()));
    route
}

#[derive(Clone, Copy)]
struct Source {
    ip: Option<IpAddr>,
    /// It is only some address of the host, such as Docker's, and serves until there is a better one.
    is_last_resort: bool,
}

/// What has been asked for, and what has been done about it.
pub struct Routes {
    host: Host,
    tap: String,
    index: u32,
    listen: IpAddr,
    prefixes: Vec<IpNet>,
    /// The source address of each prefix's route, once it is set.
    sources: Vec<Option<Source>>,
    keeps_addresses: bool,
    addresses: TapAddresses,
    settings: Settings,
}

impl Routes {
    /// Sets the routes, and keeps them through changes of the host until the result is dropped.
    pub fn keep(options: &Options) -> anyhow::Result<Follower<Self>> {
        let (host, tap) = (Host::new()?, &options.tap);
        let device = host.device_named(tap)?;
        if device.master.is_some() {
            refuse!("--route: {tap} is a bridge's port. Route the groups to that bridge instead");
        }
        let mut routes = Self {
            host,
            tap: tap.clone(),
            index: device.index,
            listen: options.listen.ip(),
            prefixes: Vec::new(),
            sources: vec![None; options.route.len()],
            keeps_addresses: options.no_tap_address,
            addresses: TapAddresses::new(device.index, device.is_lasting),
            settings: Settings::new(tap, device.index),
        };
        routes.remove_routes().context("--route needs nexthop objects, which came in Linux 5.3")?;
        options.route.iter().try_for_each(|prefix| routes.add_prefix(*prefix))?;
        let lacks_default = routes.default_source(PLACEHOLDER).is_none();
        if routes.has_family_of(PLACEHOLDER) && Setting::RpFilter.read("all")? != 0 && lacks_default
        {
            log(format_args!(
                "this host has no default route, so rp_filter drops what comes by {tap} from a source \
                 to which it has no route. Add one, or run: sysctl net.ipv4.conf.all.rp_filter=0"
            ));
        }
        let also = [
            RTNLGRP_NEXTHOP,
            // udev applies the distribution's rp_filter to a new device, some time after it is made.
            libc::RTNLGRP_IPV4_NETCONF,
        ];
        Follower::start(routes, &also, device.is_lasting.then_some(RENEWAL_GAP))
    }

    fn add_prefix(&mut self, prefix: IpNet) -> anyhow::Result<()> {
        let mut existing = self.host.multicast_routes()?;
        existing.retain(|route| route.to == prefix && route.table == table_of(prefix));
        if existing.iter().any(|route| route.device != self.index) {
            refuse!(
                "--route: {prefix} has another route already. Delete that, or give a longer prefix"
            );
        }
        if !existing.is_empty() {
            log(format_args!("{prefix} has a route to {} already, which stays", self.tap));
        }
        if !self.prefixes.contains(&prefix) {
            self.prefixes.push(prefix);
        }
        Ok(())
    }

    /// Returns the source address of the default route. It only asks the kernel, and sends nothing.
    fn default_source(&self, like: IpAddr) -> Option<IpAddr> {
        let far_away: IpAddr = match like {
            IpAddr::V4(_) => Ipv4Addr::new(203, 0, 113, 77).into(),
            IpAddr::V6(_) => Ipv6Addr::new(0x2001, 0xdb8, 0x77, 0, 0, 0, 0, 0x77).into(),
        };
        let mut source = None;
        let asked =
            self.host.netlink.ask(Request::GetRoute(route_to(far_away.into())), 0, |body| {
                source = body.get(12..).and_then(|rest| address_in(rest, libc::RTA_PREFSRC));
            });
        asked.ok().and(source)
    }

    /// Keeps to the address in use while it lasts, because receivers may filter by source.
    fn source(&self, like: IpAddr, in_use: Option<Source>, all: &[Address]) -> Source {
        let is_usable = |ip: &IpAddr| {
            let is_the_hosts = |own: &Address| own.ip == *ip && own.is_global && !is_a_relays(own);
            ip.is_ipv4() == like.is_ipv4() && all.iter().any(is_the_hosts)
        };
        let chosen = in_use.filter(|source| !source.is_last_resort).and_then(|source| source.ip);
        let preferred = [Some(self.listen), chosen, self.default_source(like)];
        let preferred = preferred.into_iter().flatten().find(is_usable);
        let mut others =
            in_use.and_then(|source| source.ip).into_iter().chain(all.iter().map(|own| own.ip));
        Source {
            ip: preferred.or_else(|| others.find(is_usable)),
            is_last_resort: preferred.is_none(),
        }
    }

    /// Returns the family and the number of each of our nexthops on the TAP.
    fn nexthops(&self) -> netlink::Result<Vec<(AddressFamily, u32)>> {
        let dump = Message { kind: RTM_GETNEXTHOP, header: vec![0; 8], attributes: Vec::new() };
        let mut found = Vec::new();
        self.host.netlink.ask(dump, NLM_F_DUMP, |body| {
            if let Some(([family, _, PROTOCOL, ..], attributes)) = body.split_first_chunk::<8>() {
                if number_in(attributes, NHA_OIF) == Some(self.index) {
                    found.extend(number_in(attributes, NHA_ID).map(|id| ((*family).into(), id)));
                }
            }
        })?;
        Ok(found)
    }

    fn nexthop(&self, family: AddressFamily) -> anyhow::Result<u32> {
        let existing = || -> netlink::Result<_> {
            Ok(self.nexthops()?.into_iter().find(|(its, _)| *its == family).map(|(_, id)| id))
        };
        if let Some(id) = existing()? {
            return Ok(id);
        }
        let header = vec![family.into(), 0, PROTOCOL, 0, 0, 0, 0, 0];
        let attributes = vec![bytes(NHA_OIF, self.index.to_ne_bytes())];
        self.host
            .netlink
            .request(Message { kind: RTM_NEWNEXTHOP, header, attributes }, NLM_F_CREATE)?;
        existing()?.context("the device has gone down")
    }

    fn set_route(&self, prefix: IpNet, source: Option<IpAddr>, metric: u32) -> anyhow::Result<()> {
        let mut route = route_to(prefix);
        route.header.table = table_of(prefix);
        route.header.protocol = RouteProtocol::Other(PROTOCOL);
        (route.header.kind, route.header.scope) = match prefix {
            IpNet::V4(_) => (RouteType::Unicast, RouteScope::Link),
            IpNet::V6(_) => (RouteType::Multicast, RouteScope::Universe),
        };
        let nexthop = self.nexthop(route.header.address_family)?;
        route.attributes.extend([RouteAttribute::NhId(nexthop), RouteAttribute::Priority(metric)]);
        route.attributes.extend(source.map(|source| RouteAttribute::PrefSource(source.into())));
        Ok(self.host.netlink.request(Request::NewRoute(route), NLM_F_CREATE | NLM_F_REPLACE)?)
    }

    fn has_family_of(&self, address: IpAddr) -> bool {
        self.prefixes.iter().any(|prefix| prefix.addr().is_ipv4() == address.is_ipv4())
    }

    /// Lets in what comes from other sites, and says whether that takes an IPv4 address on the TAP.
    fn open_filter(&mut self) -> anyhow::Result<bool> {
        // The greater of the host's value and the device's holds: 0 is off, 1 strict and 2 loose.
        let wanted = if Setting::RpFilter.read("all")? == 0 { 0 } else { LOOSE };
        self.settings.ensure(&self.host, Setting::RpFilter, wanted)?;
        // Behind its own NAT, a host at another site may have the same address as this one.
        self.settings.ensure(&self.host, Setting::AcceptLocal, 1)?;
        Ok(wanted == LOOSE)
    }

    /// No unicast reaches the TAP's link-local address, which mDNS would publish as the host's.
    fn remove_link_local(&mut self) -> anyhow::Result<()> {
        let has_ipv6 = Setting::AddrGenMode.read(&self.tap).is_ok();
        if has_ipv6
            && self.settings.ensure(&self.host, Setting::AddrGenMode, NO_LINK_LOCAL_ADDRESS)?
        {
            for own in self.host.addresses()?.iter().filter(|own| own.device == self.index) {
                if matches!(own.ip, IpAddr::V6(ip) if ip.is_unicast_link_local()) {
                    self.addresses.remove(&self.host, own)?;
                }
            }
        }
        Ok(())
    }

    /// Gives the TAP these addresses of the host, in each family in which the user has given it none.
    fn set_addresses(&mut self, mut wanted: Vec<IpAddr>, all: &[Address]) -> anyhow::Result<()> {
        let needs_ipv4 = self.has_family_of(PLACEHOLDER) && self.open_filter()?;
        let users: Vec<_> =
            all.iter().filter(|own| own.device == self.index && !is_a_relays(own)).collect();
        wanted.retain(|ip| {
            !users.iter().any(|own| own.is_global && own.ip.is_ipv4() == ip.is_ipv4())
        });
        if needs_ipv4 && !wanted.iter().chain(users.iter().map(|own| &own.ip)).any(IpAddr::is_ipv4)
        {
            wanted.push(PLACEHOLDER);
        }
        if !self.keeps_addresses && !self.has_family_of(Ipv6Addr::UNSPECIFIED.into()) {
            self.remove_link_local()?;
        }
        Ok(self.addresses.set(&self.host, &wanted, all)?)
    }

    fn remove_routes(&self) -> netlink::Result<()> {
        self.nexthops()?.into_iter().try_for_each(|(_, id)| {
            let attributes = vec![bytes(NHA_ID, id.to_ne_bytes())];
            self.host
                .netlink
                .request(Message { kind: RTM_DELNEXTHOP, header: vec![0; 8], attributes }, 0)
        })
    }
}

impl Update for Routes {
    /// Brings routes, addresses and settings in line with the host as it is now.
    fn update(&mut self) -> anyhow::Result<()> {
        let (device, all, tap) =
            (self.host.device(self.index)?, self.host.addresses()?, self.tap.clone());
        if !device.is_up || device.master.is_some() {
            return Ok(self.addresses.set(&self.host, &[], &all)?);
        }
        let in_use = self.prefixes.iter().zip(&self.sources);
        let sources: Vec<_> =
            in_use.map(|(prefix, source)| self.source(prefix.addr(), *source, &all)).collect();
        let copies = BTreeSet::from_iter(
            sources.iter().filter_map(|source| source.ip).filter(|_| !self.keeps_addresses),
        );
        self.set_addresses(copies.into_iter().collect(), &all)
            .with_context(|| format!("cannot set {tap} up for --route"))?;
        let present = self.host.multicast_routes()?;
        for (place, (&prefix, source)) in self.prefixes.iter().zip(sources).enumerate() {
            // IPv4 deletes a route with its source address. Until we notice, a second stands in.
            let stand_in = prefix.addr().is_ipv4().then_some((None, METRIC + 1));
            for (ip, metric) in stand_in.into_iter().chain([(source.ip, METRIC)]) {
                // Writing it again would bring another notice, and so on for ever.
                let wanted = (prefix, RouteProtocol::Other(PROTOCOL), Some(metric), ip);
                if !present.iter().any(|it| (it.to, it.protocol, it.metric, it.source) == wanted) {
                    self.set_route(prefix, ip, metric)
                        .with_context(|| format!("cannot route {prefix} to {tap}"))?;
                }
            }
            if self.sources[place].replace(source).map(|earlier| earlier.ip) != Some(source.ip) {
                log(match source.ip {
                    Some(source) => format!("{prefix} is routed to {tap}, from {source}"),
                    None => format!(
                        "{prefix} is routed to {tap}, but this host has no global address to send from"
                    ),
                });
            }
        }
        Ok(())
    }
}

impl Drop for Routes {
    /// Failures do not matter: what cannot be removed was never made, or has gone with the TAP.
    fn drop(&mut self) {
        let _ = self.remove_routes();
        let _ = self.host.addresses().and_then(|all| self.addresses.set(&self.host, &[], &all));
        self.settings.restore(&self.host);
    }
}
