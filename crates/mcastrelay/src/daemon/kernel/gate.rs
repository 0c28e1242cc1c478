//! The two tables in the host's own namespace: one copies what is sent on the TAP, and the other
//! keeps strangers out of the tunnels.

use super::nft::{Field, Hook, Rule, Set, Table};
use anyhow::Context;
use mcastrelay::packets::octets;
use mcastrelay::{KernelTunnel, MAX_CHILDREN};
use mcastsys::netlink::{self, Netlink};
use nix::libc;

const NEIGHBOURS: &str = "neighbours";
const STRANGERS: &str = "strangers";
const UDP_PORT: Field = Field::transport(2, 2);
/// With the reserved byte that follows it, which VXLAN wants to be 0.
const VNI: Field = Field::transport(12, 4);

fn key(tunnel: &KernelTunnel) -> Vec<u8> {
    [octets(tunnel.remote.ip()), (tunnel.vni << 8).to_be_bytes().into()].concat()
}

pub struct Gate {
    _copier: Table,
    guard: Table,
}

impl Gate {
    pub fn new(tap: &str, veth: u32, port: u16, is_ipv4: bool) -> anyhow::Result<Self> {
        let table = |family| -> anyhow::Result<_> {
            let netlink = Netlink::netfilter().context(super::NEEDS_NFTABLES)?;
            Ok(Table::new(netlink, family, &format!("mcastrelay-{tap}")))
        };
        let mut guard = table(if is_ipv4 { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 })?;
        // nft's numbers for an address and a mark, joined.
        let (key_type, key_bytes) = if is_ipv4 { (7 << 6 | 19, 8) } else { (8 << 6 | 19, 20) };
        guard.add_set(NEIGHBOURS, key_type, key_bytes, 2 * MAX_CHILDREN as u32, Set::Plain);
        guard.add_counter(STRANGERS);
        guard.add_chain("input", Some(Hook::Input));
        let udp = Rule::default().meta(libc::NFT_META_L4PROTO).equals(&[libc::IPPROTO_UDP as u8]);
        let ours = udp.load(UDP_PORT).equals(&port.to_be_bytes());
        let unknown = ours.load_both(Field::source(is_ipv4), VNI).not_in(NEIGHBOURS);
        guard.add_rule("input", unknown.count(STRANGERS).discard());
        guard.commit().context(super::NEEDS_NFTABLES)?;

        // A copy, because captures on the TAP, and its counters, come after this hook.
        let mut copier = table(libc::NFPROTO_NETDEV)?;
        copier.add_chain("egress", Some(Hook::Egress(tap)));
        copier.add_rule("egress", Rule::default().copy_to(veth));
        copier.commit().context(super::NEEDS_NFTABLES)?;
        Ok(Self { _copier: copier, guard })
    }

    pub fn admit(&mut self, tunnel: &KernelTunnel) -> netlink::Result<()> {
        self.guard.add_element(NEIGHBOURS, &key(tunnel), None);
        self.guard.commit()
    }

    pub fn shut_out(&mut self, tunnel: &KernelTunnel) -> netlink::Result<()> {
        self.guard.delete_element(NEIGHBOURS, &key(tunnel));
        self.guard.commit()
    }

    /// Returns how many datagrams have come from an address or with a VNI that is no tunnel's.
    pub fn strangers(&self) -> netlink::Result<u64> {
        let mut packets = 0;
        self.guard.read_counters(Some(STRANGERS), |_, count| packets = count.packets)?;
        Ok(packets)
    }
}
