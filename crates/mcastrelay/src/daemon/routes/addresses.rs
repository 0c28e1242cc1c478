//! The addresses that `--route` gives the TAP.
//!
//! Many programs name an interface by its address, and tell that address to their peers. So the TAP
//! gets a copy of the host's own, which unicast reaches.

use super::{METRIC, route_to};
use crate::daemon::host::{Address, Host, family_of, number_in};
use mcastsys::netlink;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage as Request;
use netlink_packet_route::address::{
    AddressAttribute, AddressFlags, AddressMessage, AddressScope, CacheInfo,
};
use netlink_packet_route::route::RouteAttribute;
use nix::libc;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

/// Even loose filtering drops all that comes by a device without an IPv4 address. This one is the
/// host's already, and Linux never takes it as a source.
pub const PLACEHOLDER: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 77, 0, 2));
/// On a TAP that outlasts the relay, our addresses must be renewed, so that SIGKILL leaves none.
pub const RENEWAL_GAP: Duration = Duration::from_secs(3);
const LIFETIME_S: u32 = 10;

/// Says whether some relay has made an address. Ours have the metric of our routes.
pub fn is_a_relays(address: &Address) -> bool {
    address.metric == Some(METRIC)
}

pub struct TapAddresses {
    tap: u32,
    is_lasting: bool,
    renewed_at: Instant,
}

impl TapAddresses {
    pub fn new(tap: u32, is_lasting: bool) -> Self {
        Self { tap, is_lasting, renewed_at: Instant::now() }
    }

    fn message(&self, ip: IpAddr, prefix_length: u8) -> AddressMessage {
        let mut address = AddressMessage::default();
        address.header.family = family_of(ip);
        address.header.prefix_len = prefix_length;
        address.header.index = self.tap;
        address.attributes.push(AddressAttribute::Local(ip));
        address
    }

    fn add(&self, host: &Host, ip: IpAddr) -> netlink::Result<()> {
        let mut address = self.message(ip, if ip.is_ipv4() { 32 } else { 128 });
        if ip == PLACEHOLDER {
            address.header.scope = AddressScope::Host;
        }
        address.attributes.push(AddressAttribute::RoutePriority(METRIC));
        let flags = AddressFlags::Nodad | AddressFlags::Noprefixroute;
        address.attributes.extend(ip.is_ipv6().then_some(AddressAttribute::Flags(flags)));
        if self.is_lasting {
            let mut lifetimes = CacheInfo::default();
            (lifetimes.ifa_preferred, lifetimes.ifa_valid) = (LIFETIME_S, LIFETIME_S);
            address.attributes.push(AddressAttribute::CacheInfo(lifetimes));
        }
        host.netlink.request(Request::NewAddress(address), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub fn remove(&self, host: &Host, address: &Address) -> netlink::Result<()> {
        host.netlink
            .request(Request::DelAddress(self.message(address.ip, address.prefix_length)), 0)
    }

    /// Says whether Linux takes the address to name the device that the host has it on.
    ///
    /// Of two devices with one IPv4 address it takes the one that got it last.
    fn names_the_original(&self, host: &Host, ip: IpAddr, all: &[Address]) -> bool {
        let (mut question, mut device) = (route_to(IpAddr::from([239, 0, 0, 1]).into()), None);
        question.header.source_prefix_length = 32;
        question.attributes.push(RouteAttribute::Source(ip.into()));
        let read =
            |body: &[u8]| device = body.get(12..).and_then(|rest| number_in(rest, libc::RTA_OIF));
        ip.is_ipv4()
            && host.netlink.ask(Request::GetRoute(question), 0, read).is_ok()
            && all.iter().any(|own| own.ip == ip && Some(own.device) == device && !is_a_relays(own))
    }

    /// Makes these the addresses that the TAP has from us. `all` are the host's as they are now.
    pub fn set(&mut self, host: &Host, wanted: &[IpAddr], all: &[Address]) -> netlink::Result<()> {
        let ours: Vec<_> =
            all.iter().filter(|own| own.device == self.tap && is_a_relays(own)).collect();
        let must_renew = self.is_lasting && self.renewed_at.elapsed() >= RENEWAL_GAP / 2;
        if must_renew {
            self.renewed_at = Instant::now();
        }
        for &ip in wanted {
            match ours.iter().find(|own| own.ip == ip) {
                Some(own) if self.names_the_original(host, ip, all) => self.remove(host, own)?,
                Some(_) if !must_renew => continue,
                _ => {}
            }
            self.add(host, ip)?;
        }
        let mut unwanted = ours.iter().filter(|own| !wanted.contains(&own.ip));
        unwanted.try_for_each(|own| self.remove(host, own))
    }
}
