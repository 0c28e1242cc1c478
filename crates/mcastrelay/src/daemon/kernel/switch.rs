//! The rules that copy packets between the ports of the private namespace, and count them.
//!
//! Each kind of port has a chain that sets aside what is not the kernel's to copy. The rest goes by a map to
//! its group's chain, which has a rule for each port with members.

use super::devices::Device;
use super::nft::{Count, Field, Hook, Rule, Set, Table, octets};
use mcastrelay::Filter;
use mcastsys::netlink::{self, Netlink};
use nix::libc;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

const ORIGINATED: &str = "originated";
const DELIVERED: &str = "delivered";
const FORWARDED: &str = "forwarded";
const NO_MEMBERS: &str = "no_members";
const NOT_MULTICAST: &str = "not_multicast";
/// A group's chain and its counter are named by this, and the group.
const GROUP: &str = "group_";

/// Twice a peer's limit, because new groups are added before old ones are deleted.
const MAX_MAPPED_GROUPS: u32 = 16_384;
/// How many groups without members keep their counts.
const MAX_IDLE_GROUPS: u32 = 8192;
/// Changes are committed when they are this long, to fit a socket's usual buffer.
const BATCH_BYTES: usize = 64 << 10;
/// The ICMPv6 types of MLD, and those that the daemon keeps on their link whatever their group.
const LOCAL_ICMPV6: [RangeInclusive<u8>; 5] =
    [130..=137, 141..=143, 148..=149, 151..=153, 155..=155];
const ETHER_TYPE: Field = Field::ethernet(12, 2);

struct Family {
    is_ipv4: bool,
    name: &'static str,
    ether_type: [u8; 2],
}

const IPV4: Family = Family { is_ipv4: true, name: "ipv4", ether_type: [0x08, 0x00] };
const IPV6: Family = Family { is_ipv4: false, name: "ipv6", ether_type: [0x86, 0xdd] };

impl Family {
    fn of(group: IpAddr) -> Self {
        if group.is_ipv4() { IPV4 } else { IPV6 }
    }

    /// Goes by the type that the frame bears, which a VLAN tag changes.
    fn test(&self) -> Rule {
        rule().load(ETHER_TYPE).equals(&self.ether_type)
    }

    fn map(&self) -> String {
        format!("groups_{}", self.name)
    }

    fn tally(&self) -> String {
        format!("unwanted_{}", self.name)
    }

    /// Returns tests for unicast, for groups of link scope, and for IGMP or MLD.
    fn exceptions(&self) -> Vec<Rule> {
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
    fn readdress(&self, source: [u8; 6]) -> Rule {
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

fn rule() -> Rule {
    Rule::default()
}

/// A port, by the index of its device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlet {
    // Tunnels come first, because more receivers wait behind them.
    Tunnel(u32),
    Daemon(u32),
    Device { inbound: u32, outbound: u32 },
}

/// A port that wants a group.
#[derive(PartialEq)]
pub struct Member {
    pub group: IpAddr,
    pub outlet: Outlet,
    pub filter: Filter,
}

fn by_group(sorted: &[Member]) -> impl Iterator<Item = (IpAddr, &[Member])> {
    sorted.chunk_by(|one, next| one.group == next.group).map(|members| (members[0].group, members))
}

fn members_of(group: IpAddr, sorted: &[Member]) -> &[Member] {
    let rest = &sorted[sorted.partition_point(|member| member.group < group)..];
    &rest[..rest.partition_point(|member| member.group == group)]
}

/// Returns tests of which exactly one passes for a source that the filter allows.
fn source_tests(filter: &Filter, is_ipv4: bool) -> Vec<Rule> {
    let source = rule().load(Field::source(is_ipv4));
    // A neighbour may send any filter, and the kernel would refuse an address of the wrong length.
    let listed = filter.sources.iter().filter(|it| it.is_ipv4() == is_ipv4).map(|it| octets(*it));
    match filter.excludes {
        true if filter.sources.is_empty() => vec![rule()],
        true => vec![listed.fold(source, |test, address| test.differs_from(&address))],
        false => listed.map(|address| source.clone().equals(&address)).collect(),
    }
}

/// Bytes are those of IP packets.
#[derive(Default)]
pub struct Counts {
    pub originated: u64,
    pub delivered: u64,
    pub forwarded: Count,
    pub no_members: u64,
    pub not_multicast: u64,
    pub groups: BTreeMap<IpAddr, Count>,
}

pub struct Switch {
    table: Table,
    /// Sorted, and flat: a map for each group would take several times the memory.
    members: Vec<Member>,
    /// What was counted by chains that have been deleted.
    earlier: BTreeMap<IpAddr, Count>,
}

impl Switch {
    /// Frames come from the TAP by `device`, and go to it by `delivery`.
    pub fn new(
        netlink: Netlink,
        device: &Device,
        delivery: &Device,
        daemon: &Device,
    ) -> netlink::Result<Self> {
        let table = Table::new(netlink, libc::NFPROTO_NETDEV, "switch");
        let mut switch = Self { table, members: Vec::new(), earlier: BTreeMap::new() };
        let table = &mut switch.table;
        for counter in [ORIGINATED, DELIVERED, FORWARDED, NO_MEMBERS, NOT_MULTICAST] {
            table.add_counter(counter);
        }
        for family in [IPV4, IPV6] {
            let (key_type, key_bytes) = if family.is_ipv4 { (7, 4) } else { (8, 16) };
            table.add_set(&family.map(), key_type, key_bytes, MAX_MAPPED_GROUPS, Set::Map);
            table.add_set(&family.tally(), key_type, key_bytes, MAX_IDLE_GROUPS / 2, Set::Tally);
        }
        let mut mac = [0x06; 6];
        fastrand::fill(&mut mac[1..]);
        let originate = |family: &Family| family.readdress(mac).count(ORIGINATED);
        switch.add_entry("from_device", rule().send_to(daemon.index), originate);
        switch.add_entry("from_daemon", rule().send_to(delivery.index), |_| rule());
        switch.add_entry("from_tunnel", rule().count(NOT_MULTICAST).discard(), |_| rule());
        switch.add_port(device, [rule().go_to("from_device")]);
        switch.add_port(daemon, [rule().go_to("from_daemon")]);
        switch.table.commit()?;
        Ok(switch)
    }

    /// `aside` takes what is not to be copied, and `prepare` is done to all else.
    fn add_entry(&mut self, name: &str, aside: Rule, prepare: impl Fn(&Family) -> Rule) {
        let table = &mut self.table;
        table.add_chain(name, None);
        for family in [IPV4, IPV6] {
            let chain = &format!("{name}_{}", family.name);
            table.add_chain(chain, None);
            table.add_rule(name, family.test().go_to(chain));
            for test in family.exceptions() {
                table.add_rule(chain, test.then(&aside));
            }
            // Only a whole packet with a sound header has a protocol.
            let is_sound = rule().meta(libc::NFT_META_L4PROTO);
            let group = rule().load(Field::destination(family.is_ipv4));
            let rules = [
                prepare(&family).then(&group).go_by(&family.map()),
                group.count_in(&family.tally()),
                rule().count(NO_MEMBERS).discard(),
            ];
            rules.iter().for_each(|rest| table.add_rule(chain, is_sound.clone().then(rest)));
            table.add_rule(chain, aside.clone());
        }
        table.add_rule(name, aside);
    }

    fn add_port(&mut self, port: &Device, rules: impl IntoIterator<Item = Rule>) {
        let chain = &format!("in_{}", port.name);
        self.table.add_chain(chain, Some(Hook::Ingress(&port.name)));
        rules.into_iter().for_each(|rule| self.table.add_rule(chain, rule));
    }

    /// A packet with members goes straight to its group: the first peer has seen to the exceptions.
    pub fn add_tunnel(&mut self, tunnel: &Device) {
        let shortcuts = [IPV4, IPV6].map(|family| {
            family.test().load(Field::destination(family.is_ipv4)).go_by(&family.map())
        });
        self.add_port(tunnel, shortcuts.into_iter().chain([rule().go_to("from_tunnel")]));
    }

    pub fn remove_tunnel(&mut self, tunnel: &Device) {
        self.table.delete_chain(&format!("in_{}", tunnel.name));
    }

    /// Gives a tunnel the chain that `divert` writes.
    pub fn add_diversion(&mut self, tunnel: &Device) {
        self.table.add_chain(&format!("out_{}", tunnel.name), Some(Hook::Egress(&tunnel.name)));
    }

    pub fn remove_diversion(&mut self, tunnel: &Device) {
        self.table.delete_chain(&format!("out_{}", tunnel.name));
    }

    /// Has frames that are too long for a tunnel go to `detour`, with the VNI in their first bytes.
    pub fn divert(&mut self, tunnel: &Device, vni: u32, longest: u32, detour: &Device) {
        let chain = &format!("out_{}", tunnel.name);
        let labelled = rule().constant(&vni.to_be_bytes()).store(Field::ethernet(0, 4));
        self.table.empty_chain(chain);
        self.table
            .add_rule(chain, rule().longer_than(longest).then(&labelled).send_to(detour.index));
    }

    fn write_group(&mut self, group: IpAddr, members: &[Member]) {
        let name = &format!("{GROUP}{group}");
        if !members_of(group, &self.members).is_empty() {
            self.table.empty_chain(name);
        } else {
            self.table.add_counter(name);
            self.table.add_chain(name, None);
            self.table.add_element(&Family::of(group).map(), &octets(group), Some(name));
        }
        self.table.add_rule(name, rule().count(name));
        for (place, Member { outlet, filter, .. }) in members.iter().enumerate() {
            let (inbound, index, counted) = match *outlet {
                Outlet::Tunnel(index) => (index, index, rule().count(FORWARDED)),
                Outlet::Daemon(index) => (index, index, rule()),
                Outlet::Device { inbound, outbound } => {
                    (inbound, outbound, rule().count(DELIVERED))
                }
            };
            // The mark says that some port has had a copy. No copy may bear it, as routes go by it.
            let unmarked = if place == 0 { counted } else { counted.set_mark(0) };
            let sent = match place + 1 == members.len() {
                true => unmarked.send_to(index),
                false => unmarked.copy_to(index).set_mark(1),
            };
            let is_other = rule().meta(libc::NFT_META_IIF).differs_from(&inbound.to_ne_bytes());
            for test in source_tests(filter, group.is_ipv4()) {
                self.table.add_rule(name, is_other.clone().then(&test).then(&sent));
            }
        }
        self.table
            .add_rule(name, rule().meta(libc::NFT_META_MARK).equals(&[0; 4]).count(NO_MEMBERS));
        self.table.add_rule(name, rule().discard());
    }

    fn commit_if_long(&mut self) -> netlink::Result<()> {
        if self.table.pending_bytes() > BATCH_BYTES { self.table.commit() } else { Ok(()) }
    }

    /// Rewrites the groups that have changed, each in one step, and commits all that is pending.
    pub fn set_members(&mut self, mut members: Vec<Member>) -> netlink::Result<()> {
        members.sort_unstable_by_key(|member| (member.group, member.outlet));
        for (group, wanting) in by_group(&members) {
            if members_of(group, &self.members) != wanting {
                self.write_group(group, wanting);
                self.commit_if_long()?;
            }
        }
        let earlier = by_group(&self.members).map(|(group, _)| group);
        let gone: Vec<_> =
            earlier.filter(|group| members_of(*group, &members).is_empty()).collect();
        self.members = members;
        for &group in &gone {
            self.table.delete_element(&Family::of(group).map(), &octets(group));
            self.table.delete_chain(&format!("{GROUP}{group}"));
            self.commit_if_long()?;
        }
        self.table.commit()?;
        // Only now that no packet reaches them do their counters stand still.
        for group in gone {
            let (name, mut last) = (&format!("{GROUP}{group}"), Count::default());
            self.table.read_counters(Some(name), |_, count| last = count)?;
            self.remember(group, last);
            self.table.delete_counter(name);
            self.commit_if_long()?;
        }
        self.table.commit()
    }

    fn remember(&mut self, group: IpAddr, count: Count) {
        let has_room = self.earlier.len() < MAX_IDLE_GROUPS as usize;
        if count.packets > 0 && (has_room || self.earlier.contains_key(&group)) {
            *self.earlier.entry(group).or_default() += count;
        }
    }

    pub fn commit(&mut self) -> netlink::Result<()> {
        self.table.commit()
    }

    pub fn counts(&self) -> netlink::Result<Counts> {
        let mut counts = Counts { groups: self.earlier.clone(), ..Counts::default() };
        self.table.read_counters(None, |name, count| match name {
            ORIGINATED => counts.originated = count.packets,
            DELIVERED => counts.delivered = count.packets,
            FORWARDED => counts.forwarded = count,
            NO_MEMBERS => counts.no_members = count.packets,
            NOT_MULTICAST => counts.not_multicast = count.packets,
            _ => {
                let group = name.strip_prefix(GROUP).and_then(|group| group.parse().ok());
                if let Some(group) = group.filter(|_| count.packets > 0) {
                    *counts.groups.entry(group).or_default() += count;
                }
            }
        })?;
        for family in [IPV4, IPV6] {
            for (group, count) in self.table.read_tally(&family.tally())? {
                *counts.groups.entry(group).or_default() += count;
            }
        }
        Ok(counts)
    }
}
