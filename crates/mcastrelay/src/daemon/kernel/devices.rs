//! The private network namespace, and the devices in it. All of them go when the relay does.

use crate::daemon::host::link;
use crate::daemon::log::log;
use anyhow::Context;
use mcastrelay::KernelTunnel;
use mcastsys::netlink::{self, Netlink, find};
use mcastsys::{offload, raw};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL};
use netlink_packet_route::link::{
    AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoBridge, InfoData, InfoKind, InfoVeth, InfoVxlan,
    LinkAttribute, LinkFlags, LinkHeader, LinkInfo, LinkMessage,
};
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::tc::{
    TcAction, TcActionAttribute, TcActionMirrorOption, TcActionOption, TcActionType, TcAttribute,
    TcFilterU32Option, TcHandle, TcMessage, TcMirror, TcMirrorActionType, TcOption, TcU32Key,
    TcU32Selector, TcU32SelectorFlags,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};
use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, setns, unshare};
use std::fs::File;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::thread::JoinHandle;

const NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;
const LINK_HEADER_BYTES: usize = 16;
/// Frames that may wait for the daemon.
const QUEUE: u32 = 4096;
/// As a VXLAN device's TOS, this stands for that of the packet inside.
const INHERIT_TOS: u8 = 1;

#[derive(Clone)]
pub struct Device {
    pub name: String,
    pub index: u32,
}

fn look_up(netlink: &Netlink, name: &str) -> netlink::Result<Device> {
    let (question, mut index) = (link(0, [LinkAttribute::IfName(name.into())]), 0);
    netlink.ask(Request::GetLink(question), 0, |body| {
        index = LinkHeader::parse(body).map_or(0, |header| header.index);
    })?;
    Ok(Device { name: name.into(), index })
}

/// Sets a device up so that it says nothing of its own: no ARP, no IPv6 address and no reports.
fn set_up_silently(netlink: &Netlink, name: &str) -> netlink::Result<Device> {
    let device = look_up(netlink, name)?;
    let no_address = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
    let silence = link(device.index, [LinkAttribute::AfSpecUnspec(vec![no_address])]);
    match netlink.request(Request::SetLink(silence), 0) {
        Err(error) if error.errno != Errno::EAFNOSUPPORT => return Err(error),
        _ => {}
    }
    let mut up = link(device.index, []);
    up.header.flags = LinkFlags::Up | LinkFlags::Noarp;
    up.header.change_mask = up.header.flags | LinkFlags::Multicast;
    netlink.request(Request::SetLink(up), 0)?;
    Ok(device)
}

fn veth(one: LinkMessage, mut other: LinkMessage) -> Request {
    let peer = InfoData::Veth(InfoVeth::Peer(one));
    let info = vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(peer)];
    other.attributes.push(LinkAttribute::LinkInfo(info));
    Request::NewLink(other)
}

/// Describes a device that takes frames of any length.
fn wide(name: &str) -> LinkMessage {
    link(0, [LinkAttribute::IfName(name.into()), LinkAttribute::Mtu(u16::MAX.into())])
}

/// Has all that comes in by one device come in by another instead. nftables cannot do that.
fn redirect_ingress(netlink: &Netlink, from: u32, to: u32) -> netlink::Result<()> {
    let mut qdisc = TcMessage::with_index(from as i32);
    qdisc.header.parent = TcHandle::INGRESS;
    qdisc.header.handle = TcHandle { major: u16::MAX, minor: 0 };
    qdisc.attributes.push(TcAttribute::Kind("ingress".into()));
    let mut filter = TcMessage::with_index(from as i32);
    filter.header.parent = qdisc.header.handle;
    netlink.request(Request::NewQueueDiscipline(qdisc), NEW)?;

    let mut redirect = TcMirror::default();
    redirect.generic.action = TcActionType::Stolen;
    redirect.eaction = TcMirrorActionType::IngressRedir;
    redirect.ifindex = to;
    let mut action = TcAction::default();
    action.attributes = vec![
        TcActionAttribute::Kind("mirred".into()),
        TcActionAttribute::Options(vec![TcActionOption::Mirror(TcActionMirrorOption::Parms(
            redirect,
        ))]),
    ];
    let mut everything = TcU32Selector::default();
    everything.flags = TcU32SelectorFlags::Terminal;
    everything.nkeys = 1;
    everything.keys = vec![TcU32Key::default()];
    let options =
        [TcFilterU32Option::Selector(everything), TcFilterU32Option::Action(vec![action])];
    filter.header.info = u32::from((libc::ETH_P_ALL as u16).to_be());
    filter.attributes = vec![
        TcAttribute::Kind("u32".into()),
        TcAttribute::Options(options.map(TcOption::U32).into()),
    ];
    netlink.request(Request::NewTrafficFilter(filter), NEW)
}

/// Runs `work` on a thread of its own, which may change its namespace.
fn aside<T: Send>(work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub struct Namespace {
    handle: File,
    inside: Netlink,
    outside: Netlink,
    /// The names of devices that are on their way out, and the threads that wait for that.
    removals: Vec<(Vec<String>, JoinHandle<()>)>,
}

impl Namespace {
    pub fn new() -> anyhow::Result<Self> {
        let (handle, inside) = aside(|| {
            unshare(CloneFlags::CLONE_NEWNET).context(
                "cannot make a network namespace (that takes root or CAP_SYS_ADMIN, and CONFIG_NET_NS)",
            )?;
            let handle = File::open("/proc/thread-self/ns/net").context("cannot read /proc")?;
            Ok((handle, Netlink::routing()?))
        })?;
        Ok(Self { handle, inside, outside: Netlink::routing()?, removals: Vec::new() })
    }

    /// Returns something that was opened inside, and so stays there.
    pub fn open<T: Send>(
        &self,
        open: impl FnOnce() -> std::io::Result<T> + Send,
    ) -> anyhow::Result<T> {
        aside(|| {
            setns(&self.handle, CloneFlags::CLONE_NEWNET)?;
            Ok(open()?)
        })
    }

    /// Makes a TAP inside, and returns the daemon's end of it too.
    pub fn add_tap(&self, name: &str) -> anyhow::Result<(Device, File)> {
        let file = self.open(|| {
            let mut options = File::options();
            options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")
        })?;
        raw::attach_tap(&file, name)?;
        let device = set_up_silently(&self.inside, name)?;
        let queue = link(device.index, [LinkAttribute::TxQueueLen(QUEUE)]);
        self.inside.request(Request::SetLink(queue), 0)?;
        Ok((device, file))
    }

    /// Makes a veth pair, by which frames from inside arrive on the host's `tap`.
    ///
    /// Returns the inner end and the outer one.
    pub fn add_veth(&self, name: &str, tap: u32) -> anyhow::Result<(Device, Device)> {
        // At random, because Linux may not yet have removed that of a relay that has just ended.
        let outer_name = format!("mcr{:08x}", fastrand::u32(..));
        let mut inner = wide(name);
        inner.attributes.push(LinkAttribute::NetNsFd(self.handle.as_raw_fd()));
        (self.outside.request(veth(inner, wide(&outer_name)), NEW))
            .context("cannot make a veth pair (that takes CONFIG_VETH)")?;
        offload::finish_packets(&self.outside, &outer_name)
            .with_context(|| format!("cannot turn off the offloads of {outer_name}"))?;
        let outer = set_up_silently(&self.outside, &outer_name)?;
        redirect_ingress(&self.outside, outer.index, tap).context(
            "cannot add a tc filter (that takes CONFIG_NET_SCH_INGRESS, NET_CLS_U32 and NET_ACT_MIRRED)",
        )?;
        Ok((set_up_silently(&self.inside, name)?, outer))
    }

    /// Returns a device whose frames cross a bridge, and then leave by `port`.
    ///
    /// Where a NIC or the reassembly of fragments has summed a packet, `fwd` and `dup` spoil that sum,
    /// and the receiver would drop it for its checksum. A bridge makes Linux forget the sum.
    pub fn add_bridge_to(&self, port: &Device) -> netlink::Result<Device> {
        let flooding = InfoData::Bridge(vec![InfoBridge::MulticastSnooping(false)]);
        let info = vec![LinkInfo::Kind(InfoKind::Bridge), LinkInfo::Data(flooding)];
        let bridge =
            link(0, [LinkAttribute::IfName("bridge".into()), LinkAttribute::LinkInfo(info)]);
        self.inside.request(Request::NewLink(bridge), NEW)?;
        self.inside.request(veth(wide("delivery"), wide("bridged")), NEW)?;
        let (delivery, bridged) =
            (set_up_silently(&self.inside, "delivery")?, set_up_silently(&self.inside, "bridged")?);
        let bridge = set_up_silently(&self.inside, "bridge")?;
        for index in [port.index, bridged.index] {
            let joining = link(index, [LinkAttribute::Controller(bridge.index)]);
            self.inside.request(Request::SetLink(joining), 0)?;
        }
        // Where Docker has loaded br_netfilter, each frame would pay for a firewall without rules.
        for table in ["iptables", "ip6tables"] {
            let path = format!("/proc/sys/net/bridge/bridge-nf-call-{table}");
            let _ = self.open(|| std::fs::write(path, "0"));
        }
        Ok(delivery)
    }

    /// Makes a VXLAN device inside. It is asked for from outside, so its socket is the host's.
    pub fn add_vxlan(&mut self, vni: u32, local: IpAddr, port: u16) -> netlink::Result<Device> {
        let name = format!("mcrvx{vni}");
        if let Some(place) = self.removals.iter().position(|(names, _)| names.contains(&name)) {
            let _ = self.removals.swap_remove(place).1.join();
        }
        let settings = vec![
            InfoVxlan::Id(vni),
            match local {
                IpAddr::V4(local) => InfoVxlan::Local(local),
                IpAddr::V6(local) => InfoVxlan::Local6(local),
            },
            InfoVxlan::Port(port),
            InfoVxlan::Learning(false),
            InfoVxlan::UDPCsum(true),
            InfoVxlan::Tos(INHERIT_TOS),
        ];
        let info = vec![LinkInfo::Kind(InfoKind::Vxlan), LinkInfo::Data(InfoData::Vxlan(settings))];
        let attributes = [
            LinkAttribute::IfName(name.clone()),
            LinkAttribute::NetNsFd(self.handle.as_raw_fd()),
            LinkAttribute::LinkInfo(info),
        ];
        self.outside.request(Request::NewLink(link(0, attributes)), NEW)?;
        // Or each packet would wait in one more queue.
        let ungrouped = offload::keep_packets_apart(&self.inside, &name).map_err(Into::into);
        let device = ungrouped.and_then(|()| set_up_silently(&self.inside, &name));
        device.inspect_err(|_| self.remove_now(&name))
    }

    pub fn add_tunnel(&mut self, tunnel: &KernelTunnel, port: u16) -> netlink::Result<Device> {
        let device = self.add_vxlan(tunnel.vni, tunnel.local, port)?;
        // Only a forwarding entry can name another port than the device's own.
        let mut entry = NeighbourMessage::default();
        entry.header.family = AddressFamily::Bridge;
        entry.header.ifindex = device.index;
        entry.header.state = NeighbourState::Permanent;
        entry.header.flags = NeighbourFlags::Own;
        entry.attributes = vec![
            NeighbourAttribute::LinkLayerAddress(vec![0; 6]),
            NeighbourAttribute::Destination(match tunnel.remote.ip() {
                IpAddr::V4(remote) => NeighbourAddress::Inet(remote),
                IpAddr::V6(remote) => NeighbourAddress::Inet6(remote),
            }),
            NeighbourAttribute::Port(tunnel.remote.port()),
        ];
        (self.inside.request(Request::NewNeighbour(entry), NEW))
            .inspect_err(|_| self.remove_now(&device.name))?;
        Ok(device)
    }

    fn remove_now(&self, name: &str) {
        remove(&self.inside, name);
    }

    /// Removes devices in the background, because Linux takes tens of milliseconds for each.
    pub fn remove(&mut self, names: Vec<String>) -> anyhow::Result<()> {
        self.removals.retain(|(_, thread)| !thread.is_finished());
        if !names.is_empty() {
            let (netlink, doomed) = (self.open(Netlink::routing)?, names.clone());
            let work = move || doomed.iter().for_each(|name| remove(&netlink, name));
            self.removals.push((names, std::thread::Builder::new().spawn(work)?));
        }
        Ok(())
    }

    /// Gives `take` the index of one device or of each, and how many frames it has failed to send.
    pub fn read_failures(
        &self,
        only: Option<u32>,
        mut take: impl FnMut(u32, u64),
    ) -> netlink::Result<()> {
        let parse = |body: &[u8]| {
            let counts = find(body.get(LINK_HEADER_BYTES..)?, libc::IFLA_STATS64)?;
            let count =
                |place: usize| Some(u64::from_ne_bytes(*counts.get(8 * place..)?.first_chunk()?));
            let (tx_errors, tx_dropped) = (count(5)?, count(7)?);
            Some((LinkHeader::parse(body).ok()?.index, tx_errors + tx_dropped))
        };
        let flags = if only.is_some() { 0 } else { NLM_F_DUMP };
        self.inside.ask(Request::GetLink(link(only.unwrap_or(0), [])), flags, |body| {
            if let Some((index, failures)) = parse(body) {
                take(index, failures);
            }
        })
    }
}

fn remove(netlink: &Netlink, name: &str) {
    let request = Request::DelLink(link(0, [LinkAttribute::IfName(name.into())]));
    if let Err(error) = netlink.request(request, 0) {
        log(format_args!("cannot remove the tunnel {name}: {error}"));
    }
}
