//! Where packets go, and where they come from.

use mcastrelay::Name;
use mcastsys::{refuse, units};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

pub const MAX_GROUPS: u32 = 8192;
/// The relay's message port for test packets. Acknowledgements use the next.
const OVERLAY_PORT: u16 = 7701;

#[derive(Serialize, Deserialize, Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Endpoint {
    Ip(SocketAddr),
    /// Through this host's mcastrelay: a logical address, or all.
    Overlay(Option<Name>, u16),
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            None if text == "overlay" => Ok(Self::Overlay(None, OVERLAY_PORT)),
            Some(("overlay", name)) => Ok(Self::Overlay(Some(name.parse()?), OVERLAY_PORT)),
            _ => units::endpoint(text).map(Self::Ip),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Overlay(Some(name), _) => name.fmt(f),
            Self::Overlay(None, _) => f.pad("the overlay"),
        }
    }
}

impl Endpoint {
    pub fn ip(&self) -> Option<SocketAddr> {
        if let Self::Ip(address) = self { Some(*address) } else { None }
    }

    pub fn group(&self) -> Option<IpAddr> {
        self.ip().map(|address| address.ip()).filter(IpAddr::is_multicast)
    }

    pub fn check_groups(&self, groups: u32) -> anyhow::Result<()> {
        let last = self
            .group()
            .filter(|_| (1..=MAX_GROUPS).contains(&groups))
            .map(|first| nth(first, groups - 1));
        if groups != 1 && !last.is_some_and(|last| last.is_multicast()) {
            refuse!("{self} is not the first of {groups} multicast groups");
        }
        Ok(())
    }
}

/// Returns the address that is `index` after `first`.
pub fn nth(first: IpAddr, index: u32) -> IpAddr {
    match first {
        IpAddr::V4(first) => Ipv4Addr::from_bits(first.to_bits().wrapping_add(index)).into(),
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits().wrapping_add(index.into())).into(),
    }
}

pub fn any_like(address: SocketAddr) -> IpAddr {
    if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}
