//! A peer as the user names it: by its address, or by a host name.

use mcastsys::units;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

#[derive(Clone)]
pub enum Contact {
    Address(SocketAddr),
    Host(String, u16),
}

fn is_host_name(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    // Digits alone are a mistyped address, which the resolver would read in its own way.
    text.len() <= 254
        && text.strip_suffix('.').unwrap_or(text).split('.').all(is_label)
        && text.chars().any(|c| c.is_ascii_alphabetic())
}

impl FromStr for Contact {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.parse::<SocketAddr>().is_ok() {
            return units::endpoint(text).map(Self::Address);
        }
        match text.rsplit_once(':').filter(|(host, _)| is_host_name(host)) {
            Some((host, port)) => match port.parse() {
                Ok(0) | Err(_) => Err("the port must be 1 to 65535".into()),
                Ok(port) => Ok(Self::Host(host.into(), port)),
            },
            None => Err("expected HOST:PORT, such as hub.example.org:7702, 192.0.2.1:7702 or [2001:db8::1]:7702".into()),
        }
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Host(host, port) => write!(f, "{host}:{port}"),
        }
    }
}

impl Contact {
    pub fn address(&self) -> Option<SocketAddr> {
        match self {
            Self::Address(address) => Some(*address),
            Self::Host(..) => None,
        }
    }
}

pub fn is_one_host(ip: IpAddr) -> bool {
    !(ip.is_multicast() || ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_address_is_no_name() {
        let is_taken = |text: &str| text.parse::<Contact>().is_ok();
        assert!(
            ["hub:1", "Hub.example.org.:7702", "10.0.0.1:1", "[::1]:1"].map(is_taken) == [true; 4]
        );
        let bad = [
            "hub",
            "hub:0",
            "hub:x",
            "10.0.1:1",
            "10.0.0.256:1",
            "::1:7702",
            "a..b:1",
            "udp://a:1",
        ];
        assert!(bad.map(is_taken) == [false; 8]);
    }
}
