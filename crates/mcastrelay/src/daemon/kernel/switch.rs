//! The rules that copy packets between the ports of the private namespace, and count them.
//!
//! Each kind of port has a chain that sets aside what is not the kernel's to copy. The rest goes by a map to
//! its group's chain, which has a rule for each port with members.

use super::devices::Device;
use super::family::{Family, IPV4, IPV6};
use super::meter::Meter;
use super::nft::{Count, Field, Hook, Rule, Set, Table, rule};
use mcastrelay::packets::{RELAY_MAC_PREFIX, octets};
use mcastrelay::{Filter, Policy, Reason};
use mcastsys::netlink::{self, Netlink};
use nix::libc;
use std::collections::BTreeMap;
use std::net::IpAddr;

const ORIGINATED: &str = "originated";
const DELIVERED: &str = "delivered";
const FORWARDED: &str = "forwarded";
/// Each has a counter, by its own name.
const DROPS: [Reason; 5] =
    [Reason::NoMembers, Reason::NotMulticast, Reason::Relayed, Reason::Standby, Reason::Denied];
const FROM_DEVICE: &str = "from_device";
/// Takes what has come from the device, and may cross.
const CROSSING: &str = "crossing";
/// A group's chain and its counter are named by this, and the group.
const GROUP: &str = "group_";

/// Twice a peer's limit, because new groups are added before old ones are deleted.
const MAX_MAPPED_GROUPS: u32 = 16_384;
/// How many groups without members keep their counts.
const MAX_IDLE_GROUPS: u32 = 8192;
/// Changes are committed when they are this long, to fit a socket's usual buffer.
const BATCH_BYTES: usize = 64 << 10;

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

/// Returns the rules that lead a packet to its group's chain, or count it as unwanted.
fn copying_rules(family: &Family) -> Vec<Rule> {
    let group = family.group();
    vec![
        group.clone().go_by(&family.map()),
        group.count_in(&family.tally()),
        drop_as(Reason::NoMembers),
    ]
}

/// Bytes are those of IP packets.
#[derive(Default)]
pub struct Counts {
    pub originated: u64,
    pub delivered: u64,
    pub forwarded: Count,
    pub drops: BTreeMap<Reason, u64>,
    /// A group may come more than once.
    pub groups: Vec<(IpAddr, Count)>,
}

fn is_not_from(port: u32) -> Rule {
    rule().meta(libc::NFT_META_IIF).differs_from(&port.to_ne_bytes())
}

fn drop_as(reason: Reason) -> Rule {
    rule().count(&reason.to_string()).discard()
}

/// The ports that do not come and go with neighbours.
pub struct Ports<'a> {
    /// Frames come from the TAP by this one, and go to it by `delivery`.
    pub device: &'a Device,
    pub delivery: &'a Device,
    pub daemon: &'a Device,
    pub meter: Option<&'a Meter>,
}

pub struct Switch {
    table: Table,
    policy: Policy,
    device: u32,
    daemon: u32,
    /// The meter's port for what leaves the site, and the one for what enters it.
    meter: Option<(u32, u32)>,
    stands_by: bool,
    /// Sorted, and flat: a map for each group would take several times the memory.
    members: Vec<Member>,
    /// What was counted by chains that have been deleted.
    earlier: BTreeMap<IpAddr, Count>,
}

impl Switch {
    /// It stands by, and takes no group's packets from the device, until it is told otherwise.
    pub fn new(netlink: Netlink, ports: Ports, policy: &Policy) -> netlink::Result<Self> {
        let Ports { device, delivery, daemon, meter } = ports;
        let mut switch = Self {
            table: Table::new(netlink, libc::NFPROTO_NETDEV, "switch"),
            policy: policy.clone(),
            device: device.index,
            daemon: daemon.index,
            meter: meter.map(|meter| (meter.outbound.index, meter.inbound.index)),
            stands_by: true,
            members: Vec::new(),
            earlier: BTreeMap::new(),
        };
        let table = &mut switch.table;
        [ORIGINATED, DELIVERED, FORWARDED].iter().for_each(|name| table.add_counter(name));
        DROPS.iter().for_each(|reason| table.add_counter(&reason.to_string()));
        let mut mac = [0; 6];
        mac[..4].copy_from_slice(&RELAY_MAC_PREFIX);
        fastrand::fill(&mut mac[4..]);
        for family in [IPV4, IPV6] {
            let (key_type, key_bytes) = if family.is_ipv4 { (7, 4) } else { (8, 16) };
            table.add_set(&family.map(), key_type, key_bytes, MAX_MAPPED_GROUPS, Set::Map);
            table.add_set(&family.tally(), key_type, key_bytes, MAX_IDLE_GROUPS / 2, Set::Tally);
            let chain = &family.chain(CROSSING);
            table.add_chain(chain, None);
            table.add_rule(chain, family.readdress(mac).count(ORIGINATED));
            copying_rules(&family).into_iter().for_each(|rule| table.add_rule(chain, rule));
        }
        let (to_daemon, to_device) = (rule().send_to(daemon.index), rule().send_to(delivery.index));
        switch.add_entry(FROM_DEVICE, to_daemon, Self::screening_rules);
        switch.add_entry("from_daemon", to_device.clone(), |_, family| copying_rules(family));
        switch.add_entry("from_tunnel", drop_as(Reason::NotMulticast), |_, family| {
            copying_rules(family)
        });
        switch.add_port(device, [rule().go_to(FROM_DEVICE)]);
        switch.add_port(daemon, [rule().go_to("from_daemon")]);
        if let Some(Meter { outbound, inbound, .. }) = meter {
            let shortcuts = [IPV4, IPV6].map(|family| family.shortcut());
            switch.add_port(outbound, shortcuts.into_iter().chain([drop_as(Reason::NoMembers)]));
            switch.add_port(inbound, [rule().count(DELIVERED).then(&to_device)]);
        }
        switch.table.commit()?;
        Ok(switch)
    }

    /// Returns the rules that decide whether a packet from the device may cross.
    fn screening_rules(&self, family: &Family) -> Vec<Rule> {
        let is_relayed = rule().load(Field::ethernet(6, 4)).equals(&RELAY_MAC_PREFIX);
        let mut rules = vec![is_relayed.then(&drop_as(Reason::Relayed))];
        if self.stands_by {
            rules.push(drop_as(Reason::Standby));
        }
        let of_family =
            self.policy.rules().iter().filter(|it| it.0.addr().is_ipv4() == family.is_ipv4);
        let tests = of_family.map(|(prefix, allows)| (rule().goes_to(*prefix), *allows));
        for (test, allows) in tests.chain([(rule(), !self.policy.denies_the_rest())]) {
            if allows {
                rules.push(test.go_to(&family.chain(CROSSING)));
            } else {
                rules.push(test.clone().then(&family.group()).count_in(&family.tally()));
                rules.push(test.then(&drop_as(Reason::Denied)));
            }
        }
        rules
    }

    /// Fills a port's chain for one family. `aside` takes what is not the kernel's to copy.
    fn write_entry(&mut self, chain: &str, family: &Family, aside: &Rule, rules: Vec<Rule>) {
        for test in family.exceptions() {
            self.table.add_rule(chain, test.then(aside));
        }
        // Only a whole packet with a sound header has a protocol.
        let is_sound = rule().meta(libc::NFT_META_L4PROTO);
        rules.iter().for_each(|rest| self.table.add_rule(chain, is_sound.clone().then(rest)));
        self.table.add_rule(chain, aside.clone());
    }

    fn add_entry(&mut self, name: &str, aside: Rule, rules: impl Fn(&Self, &Family) -> Vec<Rule>) {
        self.table.add_chain(name, None);
        for family in [IPV4, IPV6] {
            let chain = &family.chain(name);
            self.table.add_chain(chain, None);
            self.table.add_rule(name, family.test().go_to(chain));
            self.write_entry(chain, &family, &aside, rules(self, &family));
        }
        self.table.add_rule(name, aside);
    }

    /// Stops or begins to take packets from the device, at the next commit.
    pub fn stand_by(&mut self, stands_by: bool) {
        if std::mem::replace(&mut self.stands_by, stands_by) != stands_by {
            for family in [IPV4, IPV6] {
                let (chain, aside) = (&family.chain(FROM_DEVICE), rule().send_to(self.daemon));
                self.table.empty_chain(chain);
                self.write_entry(chain, &family, &aside, self.screening_rules(&family));
            }
        }
    }

    fn add_port(&mut self, port: &Device, rules: impl IntoIterator<Item = Rule>) {
        let chain = &format!("in_{}", port.name);
        self.table.add_chain(chain, Some(Hook::Ingress(&port.name)));
        rules.into_iter().for_each(|rule| self.table.add_rule(chain, rule));
    }

    /// A packet with members goes straight to its group: the first peer has seen to the exceptions.
    pub fn add_tunnel(&mut self, tunnel: &Device) {
        let shortcuts = [IPV4, IPV6].map(|family| family.shortcut());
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
        let meter = self.meter.filter(|_| self.policy.is_limited(group));
        // What comes back from the meter has been counted, and must not return to the device.
        let is_unmetered = meter.map_or(rule(), |(outbound, _)| is_not_from(outbound));
        self.table.add_rule(name, is_unmetered.clone().count(name));
        let has_far_members = members.iter().any(|it| !matches!(it.outlet, Outlet::Device { .. }));
        if let Some((outbound, _)) = meter.filter(|_| has_far_members) {
            let is_from_device = rule().meta(libc::NFT_META_IIF).equals(&self.device.to_ne_bytes());
            self.table.add_rule(name, is_from_device.send_to(outbound));
        }
        for (place, Member { outlet, filter, .. }) in members.iter().enumerate() {
            let (is_other, index, counted) = match (*outlet, meter) {
                (Outlet::Tunnel(index), _) => (is_not_from(index), index, rule().count(FORWARDED)),
                (Outlet::Daemon(index), _) => (is_not_from(index), index, rule()),
                (Outlet::Device { inbound, outbound }, None) => {
                    (is_not_from(inbound), outbound, rule().count(DELIVERED))
                }
                (Outlet::Device { inbound, .. }, Some((_, metered))) => {
                    (is_not_from(inbound).then(&is_unmetered), metered, rule())
                }
            };
            // The mark says that some port has had a copy. No copy may bear it, as routes go by it.
            let unmarked = if place == 0 { counted } else { counted.set_mark(0) };
            let sent = match place + 1 == members.len() {
                true => unmarked.send_to(index),
                false => unmarked.copy_to(index).set_mark(1),
            };
            for test in source_tests(filter, group.is_ipv4()) {
                self.table.add_rule(name, is_other.clone().then(&test).then(&sent));
            }
        }
        let is_unwanted = rule().meta(libc::NFT_META_MARK).equals(&[0; 4]);
        self.table.add_rule(name, is_unwanted.count(&Reason::NoMembers.to_string()));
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
        let mut counts =
            Counts { groups: Vec::from_iter(self.earlier.clone()), ..Counts::default() };
        self.table.read_counters(None, |name, count| match name {
            ORIGINATED => counts.originated = count.packets,
            DELIVERED => counts.delivered = count.packets,
            FORWARDED => counts.forwarded = count,
            _ => match name.strip_prefix(GROUP).map(str::parse) {
                Some(Ok(group)) if count.packets > 0 => counts.groups.push((group, count)),
                Some(_) => {}
                None => {
                    let reason = DROPS.into_iter().find(|reason| reason.to_string() == name);
                    counts.drops.extend(reason.map(|reason| (reason, count.packets)));
                }
            },
        })?;
        for family in [IPV4, IPV6] {
            counts.groups.extend(self.table.read_tally(&family.tally())?);
        }
        Ok(counts)
    }
}
