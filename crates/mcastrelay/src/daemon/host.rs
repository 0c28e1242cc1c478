//! Reads the host's devices, addresses and routes, and sets a device's attributes.

use ipnet::IpNet;
use mcastsys::netlink::{self, Netlink, find};
use netlink_packet_core::{NLM_F_DUMP, Parseable, parse_ip, parse_string};
use netlink_packet_route::address::{AddressHeaderFlags, AddressMessage, AddressScope};
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkHeader, LinkMessage};
use netlink_packet_route::route::{RouteHeader, RouteMessage, RouteProtocol};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};
use nix::libc;
use std::io;
use std::net::IpAddr;

const IFA_RT_PRIORITY: u16 = 9;
const IFLA_BR_MCAST_SNOOPING: u16 = 23;
const IFLA_BRPORT_STATE: u16 = 1;
pub const IFLA_BRPORT_MULTICAST_ROUTER: u16 = 25;
const IFLA_TUN_PERSIST: u16 = 6;
const BR_STATE_FORWARDING: u8 = 3;

pub fn address_in(attributes: &[u8], kind: u16) -> Option<IpAddr> {
    parse_ip(find(attributes, kind)?).ok()
}

pub fn number_in(attributes: &[u8], kind: u16) -> Option<u32> {
    Some(u32::from_ne_bytes(*find(attributes, kind)?.first_chunk()?))
}

pub fn family_of(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

#[derive(Default)]
pub struct Device {
    pub index: u32,
    pub name: String,
    pub is_up: bool,
    pub mac: Vec<u8>,
    pub mtu: u32,
    /// The bridge, or other such device, whose port it is.
    pub master: Option<u32>,
    pub is_bridge: bool,
    pub snoops: bool,
    /// For a TAP: it stays when its program ends.
    pub is_lasting: bool,
    /// These two are for a port of a Linux bridge.
    pub is_forwarding: bool,
    pub mcast_router: Option<u8>,
}

impl Device {
    fn parse(body: &[u8]) -> Option<Self> {
        let (header, attributes) = (LinkHeader::parse(body).ok()?, body.get(16..)?);
        let info = find(attributes, libc::IFLA_LINKINFO).unwrap_or_default();
        let data_if = |kind_at, data_at, kind: &[u8]| {
            (find(info, kind_at)? == kind).then(|| find(info, data_at).unwrap_or_default())
        };
        let bridge = data_if(libc::IFLA_INFO_KIND, libc::IFLA_INFO_DATA, b"bridge\0");
        let tap = data_if(libc::IFLA_INFO_KIND, libc::IFLA_INFO_DATA, b"tun\0");
        let port = data_if(libc::IFLA_INFO_SLAVE_KIND, libc::IFLA_INFO_SLAVE_DATA, b"bridge\0");
        let byte = |data: Option<&[u8]>, kind| find(data?, kind)?.first().copied();
        Some(Self {
            index: header.index,
            name: parse_string(find(attributes, libc::IFLA_IFNAME)?).unwrap_or_default(),
            is_up: header.flags.contains(LinkFlags::Up),
            mac: find(attributes, libc::IFLA_ADDRESS).unwrap_or_default().into(),
            mtu: number_in(attributes, libc::IFLA_MTU)?,
            master: number_in(attributes, libc::IFLA_MASTER),
            is_bridge: bridge.is_some(),
            snoops: byte(bridge, IFLA_BR_MCAST_SNOOPING) == Some(1),
            is_lasting: byte(tap, IFLA_TUN_PERSIST) == Some(1),
            is_forwarding: byte(port, IFLA_BRPORT_STATE) == Some(BR_STATE_FORWARDING),
            mcast_router: byte(port, IFLA_BRPORT_MULTICAST_ROUTER),
        })
    }
}

pub struct Address {
    pub ip: IpAddr,
    pub prefix_length: u8,
    pub device: u32,
    pub is_global: bool,
    pub metric: Option<u32>,
}

pub struct Route {
    pub to: IpNet,
    pub table: u8,
    pub device: u32,
    /// Who has made it.
    pub protocol: RouteProtocol,
    pub metric: Option<u32>,
    pub source: Option<IpAddr>,
}

impl Route {
    /// Reads a route to groups. Returns `None` for any other.
    pub fn parse_multicast(body: &[u8]) -> Option<Self> {
        let (header, attributes) = (RouteHeader::parse(body).ok()?, body.get(12..)?);
        let group = address_in(attributes, libc::RTA_DST).filter(IpAddr::is_multicast)?;
        Some(Self {
            to: IpNet::new(group, header.destination_prefix_length).ok()?,
            table: header.table,
            device: number_in(attributes, libc::RTA_OIF).unwrap_or(0),
            protocol: header.protocol,
            metric: number_in(attributes, libc::RTA_PRIORITY),
            source: address_in(attributes, libc::RTA_PREFSRC),
        })
    }
}

pub fn link(index: u32, attributes: impl IntoIterator<Item = LinkAttribute>) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.header.index = index;
    link.attributes.extend(attributes);
    link
}

pub struct Host {
    pub netlink: Netlink,
}

impl Host {
    pub fn new() -> io::Result<Self> {
        Ok(Self { netlink: Netlink::routing()? })
    }

    fn devices(&self, question: LinkMessage, flags: u16) -> netlink::Result<Vec<Device>> {
        let mut found = Vec::new();
        self.netlink
            .ask(Request::GetLink(question), flags, |body| found.extend(Device::parse(body)))?;
        Ok(found)
    }

    pub fn device(&self, index: u32) -> netlink::Result<Device> {
        Ok(self.devices(link(index, []), 0)?.pop().unwrap_or_default())
    }

    pub fn device_named(&self, name: &str) -> netlink::Result<Device> {
        let question = link(0, [LinkAttribute::IfName(name.into())]);
        Ok(self.devices(question, 0)?.pop().unwrap_or_default())
    }

    pub fn ports_of(&self, master: u32) -> netlink::Result<Vec<Device>> {
        self.devices(link(0, [LinkAttribute::Controller(master)]), NLM_F_DUMP)
    }

    pub fn set(&self, index: u32, attribute: LinkAttribute) -> netlink::Result<()> {
        self.netlink.request(Request::NewLink(link(index, [attribute])), 0)
    }

    pub fn addresses(&self) -> netlink::Result<Vec<Address>> {
        let parse = |body: &[u8]| {
            let (header, attributes) = (AddressMessage::parse(body).ok()?.header, body.get(8..)?);
            Some(Address {
                ip: address_in(attributes, libc::IFA_LOCAL)
                    .or_else(|| address_in(attributes, libc::IFA_ADDRESS))?,
                prefix_length: header.prefix_len,
                device: header.index,
                is_global: header.scope == AddressScope::Universe
                    && !header.flags.contains(AddressHeaderFlags::Tentative),
                metric: number_in(attributes, IFA_RT_PRIORITY),
            })
        };
        let (dump, mut found) = (Request::GetAddress(AddressMessage::default()), Vec::new());
        self.netlink.ask(dump, NLM_F_DUMP, |body| found.extend(parse(body)))?;
        Ok(found)
    }

    /// Returns the routes to groups that someone has made, of both families and all tables.
    pub fn multicast_routes(&self) -> netlink::Result<Vec<Route>> {
        let mut found = Vec::new();
        for family in [AddressFamily::Inet, AddressFamily::Inet6] {
            let mut dump = RouteMessage::default();
            dump.header.address_family = family;
            self.netlink.ask(Request::GetRoute(dump), NLM_F_DUMP, |body| {
                found.extend(
                    Route::parse_multicast(body)
                        .filter(|route| route.protocol != RouteProtocol::Kernel),
                );
            })?;
        }
        Ok(found)
    }
}
