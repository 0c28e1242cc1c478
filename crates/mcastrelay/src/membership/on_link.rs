//! Multicast that only makes sense where unicast reaches its sender on the same link.
//!
//! The overlay carries no unicast. At another site these protocols would elect a router, lease an
//! address or announce a route that leads nowhere.

use etherparse::IpNumber;
use std::net::IpAddr;

const ICMP_ROUTER_DISCOVERY: [u8; 2] = [9, 10];
const EIGRP: IpNumber = IpNumber(88);
const OSPF: IpNumber = IpNumber(89);
const PIM: IpNumber = IpNumber(103);
/// CARP has this number too.
const VRRP: IpNumber = IpNumber(112);

const UDP_PORTS: [u16; 13] = [
    520,  // RIP
    521,  // RIPng
    546,  // DHCPv6, to clients
    547,  // DHCPv6, to servers
    269,  // OLSRv2
    646,  // LDP
    698,  // OLSR
    1985, // HSRP
    2029, // HSRP for IPv6
    3222, // GLBP
    5350, // NAT-PMP and PCP
    5355, // LLMNR, which is answered by unicast
    6696, // Babel
];

/// Says whether routers keep a group on its link.
pub fn is_link_scope(group: IpAddr) -> bool {
    match group {
        IpAddr::V4(group) => matches!(group.octets(), [224, 0, 0, _]),
        IpAddr::V6(group) => group.octets()[1] & 0x0f <= 2,
    }
}

/// Says whether a packet must stay on its link. `payload` is empty for a fragment.
pub fn needs_unicast(group: IpAddr, protocol: IpNumber, payload: &[u8]) -> bool {
    match (protocol, payload) {
        // Neighbour discovery with its inverse and secure forms, router discovery, and RPL.
        (IpNumber::IPV6_ICMP, [133..=137 | 141 | 142 | 148 | 149 | 151..=153 | 155, ..]) => true,
        _ if !is_link_scope(group) => false,
        (IpNumber::ICMP, [kind, ..]) => ICMP_ROUTER_DISCOVERY.contains(kind),
        (IpNumber::UDP, [_, _, high, low, ..]) => {
            UDP_PORTS.contains(&u16::from_be_bytes([*high, *low]))
        }
        _ => [EIGRP, OSPF, PIM, VRRP].contains(&protocol),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routers_stay_at_home_and_discovery_by_multicast_crosses() {
        let stays = |group: &str, protocol: u8, payload: &[u8]| {
            needs_unicast(group.parse().unwrap(), protocol.into(), payload)
        };
        let udp = |port: u16| [[0, 9], port.to_be_bytes()].concat();
        assert!(stays("ff02::1", 58, &[134]) && stays("ff02::1:ff00:1", 58, &[135]));
        assert!(stays("224.0.0.1", 1, &[9]) && stays("224.0.0.18", 112, &[]));
        assert!(stays("ff02::1:2", 17, &udp(547)) && stays("224.0.0.9", 17, &udp(520)));
        assert!(!stays("ff02::1", 58, &[128]) && !stays("224.0.0.251", 17, &udp(5353)));
        assert!(!stays("239.1.1.1", 17, &udp(1985)) && !stays("ff05::1:3", 17, &udp(547)));
    }
}
