//! The parts of the switch's rules in which IPv4 and IPv6 differ.

use super::nft::{Field, Rule, rule};
use nix::libc;
use std::net::IpAddr;
use std::ops::RangeInclusive;

/// The ICMPv6 types that the daemon keeps on their link whatever their group.
const LOCAL_ICMPV6: [RangeInclusive<u8>; 5] =
    [130..=137, 141..=143, 148..=149, 151..=153, 155..=155];
const ETHER_TYPE: Field = Field::ethernet(12, 2);

pub struct Family {
    pub is_ipv4: bool,
    name: &'static str,
    ether_type: [u8; 2],
}

pub const IPV4: Family = Family { is_ipv4: true, name: "ipv4", ether_type: [0x08, 0x00] };
pub const IPV6: Family = Family { is_ipv4: false, name: "ipv6", ether_type: [0x86, 0xdd] };

impl Family {
    pub fn of(group: IpAddr) -> Self {
        if group.is_ipv4() { IPV4 } else { IPV6 }
    }

    /// Goes by the type that the frame bears, which a VLAN tag changes.
    pub fn test(&self) -> Rule {
        rule().load(ETHER_TYPE).equals(&self.ether_type)
    }

    /// Loads the packet's group.
    pub fn group(&self) -> Rule {
        rule().load(Field::destination(self.is_ipv4))
    }

    /// Leads a packet that has members straight to its group's chain.
    pub fn shortcut(&self) -> Rule {
        self.test().then(&self.group()).go_by(&self.map())
    }

    pub fn chain(&self, name: &str) -> String {
        format!("{name}_{}", self.name)
    }

    pub fn map(&self) -> String {
        format!("groups_{}", self.name)
    }

    pub fn tally(&self) -> String {
        format!("unwanted_{}", self.name)
    }

    /// Returns tests for unicast, for groups of link scope, and for IGMP or MLD.
    pub fn exceptions(&self) -> Vec<Rule> {
        let protocol = |number: i32| rule().meta(libc::NFT_META_L4PROTO).equals(&[number as u8]);
        if self.is_ipv4 {
            return vec![
                rule().load(Field::ip(16, 1)).bits(&[0xf0], &[0]).differs_from(&[0xe0]),
                rule().load(Field::ip(16, 3)).equals(&[224, 0, 0]),
                protocol(libc::IPPROTO_IGMP),
            ];
        }
        let mut tests = vec![
            rule().load(Field::ip(24, 1)).differs_from(&[0xff]),
            rule().load(Field::ip(25, 1)).bits(&[0x0f], &[0]).within(0..=2),
        ];
        let icmp_type = protocol(libc::IPPROTO_ICMPV6).load(Field::transport(0, 1));
        tests.extend(LOCAL_ICMPV6.map(|types| icmp_type.clone().within(types)));
        tests
    }

    /// Gives a frame its group's MAC as the destination, and a new source, as a router would.
    pub fn readdress(&self, source: [u8; 6]) -> Rule {
        let (start, ending) = match self.is_ipv4 {
            true => {
                ([1, 0], rule().load(Field::ip(16, 4)).bits(&[0, 0x7f, 255, 255], &[0x5e, 0, 0, 0]))
            }
            false => ([0x33, 0x33], rule().load(Field::ip(36, 4))),
        };
        let group =
            ending.store(Field::ethernet(2, 4)).constant(&start).store(Field::ethernet(0, 2));
        group.constant(&source).store(Field::ethernet(6, 6))
    }
}
