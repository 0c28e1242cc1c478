//! Multicast that makes sense only on the link where it was sent.
//!
//! The overlay carries no unicast. At another site these protocols would elect a router, lease an
//! address, announce a route that leads nowhere, or take the overlay for a cable.

use etherparse::IpNumber;
use std::net::IpAddr;

const ICMP_ROUTER_DISCOVERY: [u8; 2] = [9, 10];
const IGRP: IpNumber = IpNumber(9);
const RSVP: IpNumber = IpNumber(46);
const EIGRP: IpNumber = IpNumber(88);
const OSPF: IpNumber = IpNumber(89);
const PIM: IpNumber = IpNumber(103);
/// CARP has this number too.
const VRRP: IpNumber = IpNumber(112);
const MANET: IpNumber = IpNumber(138);
const PFSYNC: IpNumber = IpNumber(240);

const UDP_PORTS: [u16; 22] = [
    67,   // DHCP
    68,   // DHCP, to clients
    520,  // RIP
    521,  // RIPng
    546,  // DHCPv6, to clients
    547,  // DHCPv6, to servers
    269,  // OLSRv2
    646,  // LDP
    698,  // OLSR
    701,  // LMP
    914,  // RIFT
    1985, // HSRP
    2029, // HSRP for IPv6
    3222, // GLBP
    3544, // Teredo
    3784, // BFD
    5350, // NAT-PMP and PCP
    5355, // LLMNR, which is answered by unicast
    6696, // Babel
    6784, // BFD on the members of a link aggregate
    7017, // GRASP
    8231, // HNCP
];

/// Says whether routers keep a group on its link.
pub fn is_link_scope(group: IpAddr) -> bool {
    match group {
        IpAddr::V4(group) => matches!(group.octets(), [224, 0, 0, _]),
        IpAddr::V6(group) => group.octets()[1] & 0x0f <= 2,
    }
}

/// Says whether no packet of a group ever leaves its link, so that its members do not matter.
pub fn is_for_one_link(group: IpAddr) -> bool {
    match group {
        // PTP's peer delay, which measures one cable.
        IpAddr::V4(group) => group.octets() == [224, 0, 0, 107],
        IpAddr::V6(group) => match group.segments() {
            // The same, and the groups by which neighbours are solicited.
            [0xff02, 0, 0, 0, 0, 0, 0, 0x6b] | [0xff02, 0, 0, 0, 0, 1, 0xff00..=0xffff, _] => true,
            // Scopes 0 and 1 do not even leave their host.
            [first, ..] => first & 0x0f <= 1,
        },
    }
}

/// Says whether a packet must stay on its link. `payload` is empty for all fragments but the first.
pub fn stays_on_link(group: IpAddr, protocol: IpNumber, payload: &[u8]) -> bool {
    match (protocol, payload) {
        (IpNumber::IGMP, _) => true,
        // MLD, neighbour discovery with its inverse and secure forms, router discovery, and RPL.
        (IpNumber::IPV6_ICMP, [130..=137 | 141..=143 | 148 | 149 | 151..=153 | 155, ..]) => true,
        _ if !is_link_scope(group) => false,
        _ if is_for_one_link(group) => true,
        (IpNumber::ICMP, [kind, ..]) => ICMP_ROUTER_DISCOVERY.contains(kind),
        (IpNumber::UDP, [_, _, high, low, ..]) => {
            UDP_PORTS.contains(&u16::from_be_bytes([*high, *low]))
        }
        _ => [IGRP, RSVP, EIGRP, OSPF, PIM, VRRP, MANET, PFSYNC].contains(&protocol),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routers_stay_at_home_and_discovery_by_multicast_crosses() {
        let stays = |group: &str, protocol: u8, payload: &[u8]| {
            stays_on_link(group.parse().unwrap(), protocol.into(), payload)
        };
        let udp = |port: u16| [[0, 9], port.to_be_bytes()].concat();
        assert!(stays("ff02::1", 58, &[134]) && stays("ff02::1:ff00:1", 58, &[135]));
        assert!(stays("224.0.0.1", 1, &[9]) && stays("224.0.0.18", 112, &[]));
        assert!(stays("ff02::1:2", 17, &udp(547)) && stays("224.0.0.9", 17, &udp(520)));
        assert!(stays("224.0.0.107", 17, &udp(319)) && stays("ff02::6b", 17, &udp(320)));
        assert!(!stays("224.0.1.129", 17, &udp(319)) && stays("224.0.0.121", 17, &udp(914)));
        assert!(!stays("ff02::1", 58, &[128]) && !stays("224.0.0.251", 17, &udp(5353)));
        assert!(!stays("239.1.1.1", 17, &udp(1985)) && !stays("ff05::1:3", 17, &udp(547)));
    }
}
