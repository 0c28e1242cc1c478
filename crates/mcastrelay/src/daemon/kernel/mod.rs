//! The kernel data path: the daemon keeps the tree and the memberships, and nftables copies.
//!
//! ```text
//!   the host's namespace         a private one, which goes with the daemon
//!
//!   TAP ── copied by gate ──►┐            ┌── a VXLAN device for each tunnel
//!    ▲                     veth ══ switch ┤
//!    └── redirected by tc ───┘            └── a TAP that the daemon reads and writes
//! ```

mod detour;
mod devices;
mod drain;
mod family;
mod gate;
mod meter;
mod nft;
mod switch;

use super::log::log;
use super::poller::{Owner, Poller};
use crate::options::Options;
use anyhow::{Context, bail};
use detour::{Detour, VXLAN_BYTES};
use devices::{Device, Namespace};
use drain::Drain;
use gate::Gate;
use mcastrelay::packets::ETHERNET_BYTES;
use mcastrelay::{GroupTraffic, KernelPort, KernelTunnel, Peer, Policy, Reason, Status, Time};
use mcastsys::netlink::{self, Netlink};
use mcastsys::sockets;
use meter::Meter;
use nft::Count;
use nix::errno::Errno;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};
use switch::{Counts, Member, Outlet, Ports, Switch};

const NEEDS_NFTABLES: &str = "cannot set up nftables (that takes Linux 5.16, with CONFIG_NF_TABLES_NETDEV, \
    NETFILTER_EGRESS, NFT_DUP_NETDEV and NFT_FWD_NETDEV)";
const NEEDS_REAL_ROOT: &str =
    "this kernel lets nftables change packets only outside user namespaces";
/// Linux takes a moment to remove the devices of a relay that has just ended, and their socket.
const PORT_WAIT: Duration = Duration::from_secs(5);
/// How often the MTU of each tunnel over IPv6 is looked up.
const MTU_GAP: Duration = Duration::from_secs(1);

/// Fails if anything has the port. A new VXLAN device would share it with others in silence.
fn await_free(address: SocketAddr) -> io::Result<()> {
    let give_up_at = Instant::now() + PORT_WAIT;
    loop {
        let socket = sockets::udp(address)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        match socket.bind(&address.into()) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < give_up_at => {
                std::thread::sleep(Duration::from_millis(5))
            }
            outcome => return outcome,
        }
    }
}

struct Tunnel {
    device: Device,
    /// Longer frames take the detour.
    longest: Option<u32>,
}

/// What the kernel has counted.
#[derive(Default)]
struct Totals {
    switch: Counts,
    strangers: u64,
    overflow: u64,
    send_failed: u64,
}

pub struct Kernel {
    namespace: Namespace,
    switch: Switch,
    gate: Gate,
    drain: Drain,
    detour: Option<Detour>,
    meter: Option<Meter>,
    device: Outlet,
    daemon: Device,
    port: u16,
    tunnels: BTreeMap<KernelTunnel, Tunnel>,
    /// Tunnels that the kernel would not make, and why.
    refused: BTreeMap<KernelTunnel, netlink::Error>,
    revision: Option<u64>,
    measured_at: Instant,
    /// The frames that tunnels which are gone had failed to send.
    earlier_failures: u64,
    totals: Totals,
}

impl Kernel {
    /// Takes over the TAP. Returns the daemon's port too, which stands in for the TAP.
    pub fn open(
        options: &Options,
        policy: &Policy,
        tap: File,
        poller: &Poller,
    ) -> anyhow::Result<(Self, File)> {
        let (port, is_ipv4) = (options.kernel_port(), options.listen.is_ipv4());
        let any: IpAddr =
            if is_ipv4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let mut namespace = Namespace::new()?;
        await_free((any, port).into()).with_context(|| {
            format!(
                "cannot use UDP port {port} for the kernel's tunnels; --kernel-port gives another"
            )
        })?;
        let (device, veth) =
            namespace.add_veth("device", sockets::interface_index(&options.tap)?)?;
        let delivery = namespace
            .add_bridge_to(&device)
            .context("cannot make a bridge (that takes CONFIG_BRIDGE)")?;
        let (daemon, file) = namespace.add_tap("daemon")?;
        let netlink = namespace.open(Netlink::netfilter).context(NEEDS_NFTABLES)?;
        let meter = policy.has_limits().then(|| Meter::new(&namespace, poller)).transpose()?;
        let ports =
            Ports { device: &device, delivery: &delivery, daemon: &daemon, meter: meter.as_ref() };
        let switch = Switch::new(netlink, ports, policy).map_err(|error| {
            let reason = if error.errno == Errno::EPERM { NEEDS_REAL_ROOT } else { NEEDS_NFTABLES };
            anyhow::Error::new(error).context(reason)
        })?;
        let gate = Gate::new(&options.tap, veth.index, port, is_ipv4)?;
        // It carries nothing, but keeps the port while there is no tunnel.
        namespace
            .add_vxlan(0, any, port)
            .context("cannot make a VXLAN device (that takes CONFIG_VXLAN)")?;
        let mut detour = None;
        if !is_ipv4 {
            let (device, file) = namespace.add_tap("detour")?;
            poller.watch(&file, Owner::Tap)?;
            detour = Some(Detour::new(device, file));
        }
        let drain = Drain::start(tap)?;
        poller.watch(&drain, Owner::Tap)?;
        let kernel = Self {
            namespace,
            switch,
            gate,
            drain,
            detour,
            meter,
            device: Outlet::Device { inbound: device.index, outbound: delivery.index },
            daemon,
            port,
            tunnels: BTreeMap::new(),
            refused: BTreeMap::new(),
            revision: None,
            measured_at: Instant::now(),
            earlier_failures: 0,
            totals: Totals::default(),
        };
        Ok((kernel, file))
    }

    /// Sees to the descriptors that it has the poller watch.
    pub fn serve(&mut self, tap: &str, peer: &mut Peer, now: Time) -> anyhow::Result<()> {
        if self.drain.has_ended() {
            bail!("{tap} has been removed");
        }
        self.detour.iter_mut().for_each(Detour::serve);
        self.meter.iter_mut().for_each(|meter| meter.serve(peer, now));
        Ok(())
    }

    pub fn follow(&mut self, peer: &Peer) -> anyhow::Result<()> {
        let revision = Some(peer.kernel_revision());
        if std::mem::replace(&mut self.revision, revision) != revision {
            self.apply(peer).context("cannot change the kernel's rules")?;
        }
        if self.detour.is_some() && self.measured_at.elapsed() > MTU_GAP {
            self.measured_at = Instant::now();
            self.measure(|_| true);
            self.switch.commit().context("cannot change the kernel's rules")?;
        }
        Ok(())
    }

    fn measure(&mut self, is_due: impl Fn(&Tunnel) -> bool) {
        let Some(detour) = &mut self.detour else { return };
        for (ends, tunnel) in self.tunnels.iter_mut().filter(|(_, tunnel)| is_due(tunnel)) {
            let longest = detour.measure(ends);
            if tunnel.longest.is_none() {
                self.switch.add_diversion(&tunnel.device);
            }
            if tunnel.longest.replace(longest) != Some(longest) {
                self.switch.divert(&tunnel.device, ends.vni, longest, &detour.device);
            }
        }
    }

    fn members(&self, peer: &Peer) -> Vec<Member> {
        let tunnels: BTreeMap<_, _> =
            self.tunnels.iter().map(|(ends, tunnel)| (ends.vni, tunnel.device.index)).collect();
        let mut members = Vec::new();
        for (group, port, filter) in peer.kernel_members() {
            let outlet = match port {
                KernelPort::Device => Some(self.device),
                KernelPort::Daemon => Some(Outlet::Daemon(self.daemon.index)),
                KernelPort::Tunnel(vni) => tunnels.get(&vni).copied().map(Outlet::Tunnel),
            };
            members.extend(outlet.map(|outlet| Member { group, outlet, filter }));
        }
        members
    }

    /// Closes tunnels before it opens any, so that no packet can pass an old parent's and a new one's.
    fn apply(&mut self, peer: &Peer) -> anyhow::Result<()> {
        self.switch.stand_by(!peer.is_forwarder());
        let wanted = BTreeSet::from_iter(peer.kernel_tunnels());
        self.refused.retain(|ends, _| wanted.contains(ends));
        let (kept, gone): (BTreeMap<_, _>, BTreeMap<_, _>) = std::mem::take(&mut self.tunnels)
            .into_iter()
            .partition(|(ends, _)| wanted.contains(ends));
        self.tunnels = kept;
        if !gone.is_empty() {
            self.close(gone, peer)?;
        }
        for ends in wanted {
            if !self.tunnels.contains_key(&ends) {
                self.open_tunnel(ends)?;
            }
        }
        Ok(self.switch.set_members(self.members(peer))?)
    }

    fn close(&mut self, gone: BTreeMap<KernelTunnel, Tunnel>, peer: &Peer) -> anyhow::Result<()> {
        gone.keys().try_for_each(|ends| self.gate.shut_out(ends))?;
        self.switch.set_members(self.members(peer))?;
        for (ends, Tunnel { device, .. }) in &gone {
            if let Some(detour) = &mut self.detour {
                self.switch.remove_diversion(device);
                detour.forget(ends.vni);
            }
            self.switch.remove_tunnel(device);
            self.switch.commit()?;
            let failures = &mut self.earlier_failures;
            self.namespace.read_failures(Some(device.index), |_, count| *failures += count)?;
        }
        self.namespace.remove(gone.into_values().map(|tunnel| tunnel.device.name).collect())
    }

    /// One tunnel that cannot be made is no reason to end the others.
    fn open_tunnel(&mut self, ends: KernelTunnel) -> netlink::Result<()> {
        match self.namespace.add_tunnel(&ends, self.port) {
            Ok(device) => {
                self.refused.remove(&ends);
                self.switch.add_tunnel(&device);
                self.tunnels.insert(ends, Tunnel { device, longest: None });
                self.measure(|tunnel| tunnel.longest.is_none());
                self.switch.commit()?;
                self.gate.admit(&ends)
            }
            Err(error) => {
                if !self.refused.contains_key(&ends) {
                    log(describe_refusal((&ends, &error)));
                }
                self.refused.insert(ends, error);
                Ok(())
            }
        }
    }

    fn read_totals(&self) -> netlink::Result<Totals> {
        let detour = self.detour.as_ref();
        let mut totals = Totals {
            switch: self.switch.counts()?,
            strangers: self.gate.strangers()?,
            overflow: 0,
            send_failed: self.earlier_failures + detour.map_or(0, |detour| detour.failures),
        };
        let tunnels = BTreeSet::from_iter(self.tunnels.values().map(|tunnel| tunnel.device.index));
        let mut read_by_daemon = vec![self.daemon.index];
        read_by_daemon.extend(detour.map(|detour| detour.device.index));
        read_by_daemon
            .extend(self.meter.iter().flat_map(|it| [it.outbound.index, it.inbound.index]));
        self.namespace.read_failures(None, |index, count| {
            if tunnels.contains(&index) {
                totals.send_failed += count;
            } else if read_by_daemon.contains(&index) {
                totals.overflow += count;
            }
        })?;
        Ok(totals)
    }

    /// Adds what the kernel has counted.
    pub fn complete(&mut self, status: &mut Status) {
        let mut problem = self.refused.iter().next().map(describe_refusal);
        match self.read_totals() {
            Ok(totals) => self.totals = totals,
            Err(error) => problem = Some(format!("the kernel's counts are out of date: {error}")),
        }
        status.problem = status.problem.take().or(problem);

        let Totals { switch, strangers, overflow, send_failed } = &self.totals;
        let (counters, copies) = (&mut status.counters, switch.forwarded);
        counters.originated += switch.originated;
        counters.delivered += switch.delivered;
        counters.forwarded += copies.packets;
        counters.data_sent.datagrams += copies.packets;
        counters.data_sent.bytes +=
            copies.bytes + copies.packets * (VXLAN_BYTES + ETHERNET_BYTES) as u64;
        let drops = [
            (Reason::Unsolicited, *strangers),
            (Reason::TapOverflow, *overflow),
            (Reason::SendFailed, *send_failed),
        ];
        for (reason, count) in drops.into_iter().chain(switch.drops.clone()) {
            *status.drops.entry(reason).or_default() += count;
        }
        // Not kept for a status that cannot be read, as they may be many.
        let groups = std::mem::take(&mut self.totals.switch.groups).into_iter();
        status.groups.extend(groups.map(|(group, Count { packets, bytes })| GroupTraffic {
            group,
            packets,
            bytes,
        }));
        status.groups.sort_unstable_by_key(|traffic| traffic.group);
        status.groups.dedup_by(|again, first| {
            let is_same = again.group == first.group;
            if is_same {
                (first.packets, first.bytes) =
                    (first.packets + again.packets, first.bytes + again.bytes);
            }
            is_same
        });
    }
}

fn describe_refusal((ends, error): (&KernelTunnel, &netlink::Error)) -> String {
    format!("the kernel makes no tunnel to {}: {error}", ends.remote)
}
