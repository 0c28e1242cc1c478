//! `--route`: sends groups to the TAP, and lets what comes from it pass reverse-path filtering.
//!
//! The routes lead to nexthop objects. Linux removes those when their device loses its carrier, and
//! the routes with them, so even a TAP that outlasts a killed relay keeps none.

use super::log::log;
use anyhow::Context;
use ipnet::IpNet;
use mcastsys::netlink::{self, Message, Netlink, bytes, find, nested};
use mcastsys::{refuse, sockets};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE, Parseable};
use netlink_packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope,
};
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkHeader, LinkMessage};
use netlink_packet_route::route::{
    RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};
use nix::libc;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex};

/// Marks our routes and nexthops. No routing daemon is registered under this number.
const PROTOCOL: u8 = 77;
/// Below the 256 of the route for ff00::/8 that Linux gives to each device.
const METRIC: u32 = 77;
/// Even loose filtering drops all that comes by a device without an IPv4 address. This one is the
/// host's already, and Linux never takes it as a source.
const PLACEHOLDER: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 2);
const LOOSE: u32 = 2;

const RTM_NEWNEXTHOP: u16 = 104;
const RTM_DELNEXTHOP: u16 = 105;
const RTM_GETNEXTHOP: u16 = 106;
const NHA_ID: u16 = 1;
const NHA_OIF: u16 = 5;
const IFLA_INET_CONF: u16 = 1;
const IPV4_DEVCONF_RP_FILTER: u16 = 8;

/// Parses a range of groups, or a single one.
pub fn prefix(text: &str) -> Result<IpNet, String> {
    let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let prefix = parsed.or(Err("expected a prefix such as 239.0.0.0/8 or ff0e::/16"))?;
    if !prefix.network().is_multicast() || !prefix.broadcast().is_multicast() {
        return Err("it must be multicast: within 224.0.0.0/4 or ff00::/8".into());
    }
    if prefix != prefix.trunc() {
        return Err(format!("it has bits beyond its length. Did you mean {}?", prefix.trunc()));
    }
    Ok(prefix)
}

fn family_of(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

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

fn address_in(attributes: &[u8], kind: u16) -> Option<IpAddr> {
    netlink_packet_core::parse_ip(find(attributes, kind)?).ok()
}

fn number_in(attributes: &[u8], kind: u16) -> Option<u32> {
    Some(u32::from_ne_bytes(*find(attributes, kind)?.first_chunk()?))
}

fn rp_filter(device: &str) -> anyhow::Result<u32> {
    let path = format!("/proc/sys/net/ipv4/conf/{device}/rp_filter");
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    Ok(text.trim().parse()?)
}

struct Address {
    ip: IpAddr,
    device: u32,
    is_global: bool,
}

/// What has been asked for, and what has been done about it.
struct Keeper {
    netlink: Netlink,
    tap: String,
    index: u32,
    listen: IpAddr,
    prefixes: Vec<IpNet>,
    /// The source address of each prefix's route, once it is set.
    sources: Vec<Option<Option<IpAddr>>>,
    /// The TAP's rp_filter before we first changed it.
    earlier_filter: Option<u32>,
}

impl Keeper {
    /// Returns the TAP's flags, and whether it is a port of another device.
    fn link(&self) -> netlink::Result<(LinkFlags, bool)> {
        let (mut link, mut found) = (LinkMessage::default(), Default::default());
        link.header.index = self.index;
        self.netlink.ask(Request::GetLink(link), 0, |body| {
            if let (Ok(header), Some(attributes)) = (LinkHeader::parse(body), body.get(16..)) {
                found = (header.flags, find(attributes, libc::IFLA_MASTER).is_some());
            }
        })?;
        Ok(found)
    }

    /// Returns the device of a route for exactly that prefix: the TAP only if there is no other.
    fn existing_route(&self, prefix: IpNet) -> netlink::Result<Option<u32>> {
        let (mut dump, mut found) = (RouteMessage::default(), None);
        dump.header.address_family = family_of(prefix.addr());
        self.netlink.ask(Request::GetRoute(dump), NLM_F_DUMP, |body| {
            if let (Ok(header), Some(attributes)) = (RouteHeader::parse(body), body.get(12..)) {
                let is_same_prefix = header.table == table_of(prefix)
                    && header.destination_prefix_length == prefix.prefix_len()
                    && address_in(attributes, libc::RTA_DST) == Some(prefix.addr());
                let device = number_in(attributes, libc::RTA_OIF).unwrap_or(0);
                let is_elsewhere = found.is_some_and(|earlier| earlier != self.index);
                if is_same_prefix && header.protocol != RouteProtocol::Kernel && !is_elsewhere {
                    found = Some(device);
                }
            }
        })?;
        Ok(found)
    }

    fn addresses(&self) -> netlink::Result<Vec<Address>> {
        let mut found = Vec::new();
        self.netlink.ask(Request::GetAddress(AddressMessage::default()), NLM_F_DUMP, |body| {
            let Ok(AddressMessage { header, .. }) = AddressMessage::parse(body) else { return };
            let attributes = body.get(8..).unwrap_or_default();
            let ip = address_in(attributes, libc::IFA_LOCAL)
                .or_else(|| address_in(attributes, libc::IFA_ADDRESS));
            let is_global = header.scope == AddressScope::Universe
                && !header.flags.contains(AddressHeaderFlags::Tentative);
            found.extend(ip.map(|ip| Address { ip, device: header.index, is_global }));
        })?;
        Ok(found)
    }

    /// Returns the source address of the default route. It only asks the kernel, and sends nothing.
    fn default_source(&self, like: IpAddr) -> Option<IpAddr> {
        let far_away: IpAddr = match like {
            IpAddr::V4(_) => Ipv4Addr::new(203, 0, 113, 77).into(),
            IpAddr::V6(_) => Ipv6Addr::new(0x2001, 0xdb8, 0x77, 0, 0, 0, 0, 0x77).into(),
        };
        let mut source = None;
        let asked = self.netlink.ask(Request::GetRoute(route_to(far_away.into())), 0, |body| {
            source = body.get(12..).and_then(|rest| address_in(rest, libc::RTA_PREFSRC));
        });
        asked.ok().and(source)
    }

    /// Keeps to the address in use while it lasts, because receivers may filter by source.
    fn source(&self, like: IpAddr, in_use: Option<IpAddr>, all: &[Address]) -> Option<IpAddr> {
        let is_usable = |ip: &IpAddr| {
            ip.is_ipv4() == like.is_ipv4() && all.iter().any(|own| own.ip == *ip && own.is_global)
        };
        let preferred = [Some(self.listen), in_use, self.default_source(like)];
        preferred.into_iter().flatten().chain(all.iter().map(|own| own.ip)).find(is_usable)
    }

    /// Returns the family and the number of each of our nexthops on the TAP.
    fn nexthops(&self) -> netlink::Result<Vec<(AddressFamily, u32)>> {
        let dump = Message { kind: RTM_GETNEXTHOP, header: vec![0; 8], attributes: Vec::new() };
        let mut found = Vec::new();
        self.netlink.ask(dump, NLM_F_DUMP, |body| {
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
        self.netlink.request(Message { kind: RTM_NEWNEXTHOP, header, attributes }, NLM_F_CREATE)?;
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
        Ok(self.netlink.request(Request::NewRoute(route), NLM_F_CREATE | NLM_F_REPLACE)?)
    }

    fn placeholder(&self) -> AddressMessage {
        let mut address = AddressMessage::default();
        address.header.family = AddressFamily::Inet;
        address.header.prefix_len = 32;
        address.header.scope = AddressScope::Host;
        address.header.index = self.index;
        address.attributes.push(AddressAttribute::Local(PLACEHOLDER.into()));
        address
    }

    /// Goes by netlink, because a hardened service may not write to /proc/sys.
    fn set_filter(&self, value: u32) -> netlink::Result<()> {
        let settings =
            nested(IFLA_INET_CONF, &[bytes(IPV4_DEVCONF_RP_FILTER, value.to_ne_bytes())]);
        let families = nested(libc::IFLA_AF_SPEC, &[nested(libc::AF_INET as u16, &[settings])]);
        let mut link = LinkMessage::default();
        link.header.index = self.index;
        link.attributes.push(LinkAttribute::Other(families));
        self.netlink.request(Request::SetLink(link), 0)
    }

    fn has_ipv4(&self) -> bool {
        self.prefixes.iter().any(|prefix| prefix.addr().is_ipv4())
    }

    /// The greater of the host's value and the device's holds: 0 is off, 1 strict and 2 loose.
    fn open_filter(&mut self, addresses: &[Address]) -> anyhow::Result<()> {
        let wanted = if rp_filter("all")? == 0 { 0 } else { LOOSE };
        let present = rp_filter(&self.tap)?;
        if present != wanted {
            self.earlier_filter.get_or_insert(present);
            self.set_filter(wanted)?;
        }
        let has_address = addresses.iter().any(|own| own.device == self.index && own.ip.is_ipv4());
        if wanted == LOOSE && !has_address {
            self.netlink.request(Request::NewAddress(self.placeholder()), NLM_F_CREATE)?;
        }
        Ok(())
    }

    /// Brings routes and filter in line with the host as it is now.
    fn update(&mut self) -> anyhow::Result<()> {
        if !self.link()?.0.contains(LinkFlags::Up) {
            return Ok(());
        }
        let (addresses, tap) = (self.addresses()?, self.tap.clone());
        if self.has_ipv4() {
            self.open_filter(&addresses)
                .with_context(|| format!("cannot set {tap}'s rp_filter"))?;
        }
        for (place, &prefix) in self.prefixes.iter().enumerate() {
            let failure = || format!("cannot route {prefix} to {tap}");
            let source = self.source(prefix.addr(), self.sources[place].flatten(), &addresses);
            // IPv4 deletes a route with its source address. Until we notice, this one stands in.
            if prefix.addr().is_ipv4() {
                self.set_route(prefix, None, METRIC + 1).with_context(failure)?;
            }
            self.set_route(prefix, source, METRIC).with_context(failure)?;
            if self.sources[place].replace(source) != Some(source) {
                log(match source {
                    Some(source) => format!("{prefix} is routed to {tap}, from {source}"),
                    None => format!(
                        "{prefix} is routed to {tap}, but this host has no global address to send from"
                    ),
                });
            }
        }
        Ok(())
    }

    fn remove_routes(&self) -> netlink::Result<()> {
        self.nexthops()?.into_iter().try_for_each(|(_, id)| {
            let attributes = vec![bytes(NHA_ID, id.to_ne_bytes())];
            self.netlink
                .request(Message { kind: RTM_DELNEXTHOP, header: vec![0; 8], attributes }, 0)
        })
    }
}

impl Drop for Keeper {
    /// Failures do not matter: what cannot be removed was never made, or has gone with the TAP.
    fn drop(&mut self) {
        let _ = self.remove_routes();
        let _ = self.netlink.request(Request::DelAddress(self.placeholder()), 0);
        let _ = self.earlier_filter.map(|value| self.set_filter(value));
    }
}

/// Keeps the routes in place, through changes of the host's addresses, until it is dropped.
pub struct Routes(Arc<Mutex<Option<Keeper>>>);

impl Routes {
    pub fn set(prefixes: &[IpNet], tap: &str, listen: IpAddr) -> anyhow::Result<Self> {
        let notices = Netlink::routing()?;
        notices.subscribe(&[
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV6_IFADDR,
            // udev applies the distribution's rp_filter to a new device, some time after it is made.
            libc::RTNLGRP_IPV4_NETCONF,
        ])?;
        let mut keeper = Keeper {
            netlink: Netlink::routing()?,
            tap: tap.into(),
            index: sockets::interface_index(tap)?,
            listen,
            prefixes: Vec::new(),
            sources: vec![None; prefixes.len()],
            earlier_filter: None,
        };
        if keeper.link()?.1 {
            refuse!("--route: {tap} is a bridge's port. Route the groups to that bridge instead");
        }
        keeper.remove_routes().context("--route needs nexthop objects, which came in Linux 5.3")?;
        for &prefix in prefixes {
            match keeper.existing_route(prefix)? {
                None if keeper.prefixes.contains(&prefix) => {}
                None => keeper.prefixes.push(prefix),
                Some(device) if device == keeper.index => {
                    log(format_args!("{prefix} has a route to {tap} already, which stays"));
                    keeper.prefixes.push(prefix);
                }
                Some(_) => refuse!(
                    "--route: {prefix} has another route already. Delete that, or give a longer prefix"
                ),
            }
        }
        keeper.update()?;
        let lacks_default = keeper.default_source(PLACEHOLDER.into()).is_none();
        if keeper.has_ipv4() && rp_filter("all")? != 0 && lacks_default {
            log(format_args!(
                "this host has no default route, so rp_filter drops what comes by {tap} from a source \
                 to which it has no route. Add one, or run: sysctl net.ipv4.conf.all.rp_filter=0"
            ));
        }

        let shared = Arc::new(Mutex::new(Some(keeper)));
        let routes = Self(shared.clone());
        std::thread::Builder::new().name("routes".into()).spawn(move || {
            let mut last_failure = None;
            while notices.await_notice().is_ok() {
                let Ok(mut keeper) = shared.lock() else { return };
                let Some(keeper) = keeper.as_mut() else { return };
                let failure = keeper.update().err().map(|error| format!("{error:#}"));
                if failure != last_failure {
                    failure.iter().for_each(log);
                    last_failure = failure;
                }
            }
        })?;
        Ok(routes)
    }
}

impl Drop for Routes {
    fn drop(&mut self) {
        if let Ok(mut keeper) = self.0.lock() {
            keeper.take();
        }
    }
}
