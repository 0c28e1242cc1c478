//! Follows where the TAP leads, and keeps it in the bridge of `--bridge`.

use super::follower::{Follower, Update};
use super::host::{Address, Device, Host, IFLA_BRPORT_MULTICAST_ROUTER};
use super::log::log;
use super::poller::{Owner, Poller};
use crate::options::Options;
use anyhow::Context;
use mcastrelay::{Peer, Time, Wiring};
use mcastsys::netlink::{self, bytes, nested};
use mcastsys::refuse;
use netlink_packet_route::link::LinkAttribute;
use nix::errno::Errno;
use nix::libc;
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, mpsc};

/// As a port's `mcast_router`: it gets all reports and all groups, whoever is the querier.
const ALWAYS_A_ROUTER: u8 = 2;
const MAX_TAP_MTU: u32 = 65_521;

/// Why no frame passes between the TAP and anything that could use it.
#[derive(Clone, PartialEq)]
struct DeadEnd {
    reason: String,
    /// A program that has joined a group there would show that it is in use after all.
    may_be_in_use: bool,
}

impl DeadEnd {
    fn blocked(reason: String) -> Option<Self> {
        Some(Self { reason, may_be_in_use: false })
    }
}

#[derive(Default, Clone, PartialEq)]
struct Survey {
    wiring: Wiring,
    dead_end: Option<DeadEnd>,
}

/// Returns the device's address, unless that is one that hosts make up when nobody gives them any.
fn address_of(device: u32, all: &[Address]) -> impl Iterator<Item = IpAddr> {
    let global = all.iter().filter(move |own| own.device == device && own.is_global);
    global.map(|own| own.ip).filter(|ip| !matches!(ip, IpAddr::V4(ip) if ip.is_link_local()))
}

struct Surveyor {
    host: Host,
    tap: u32,
    /// That of `--bridge`.
    bridge: Option<String>,
    has_routes: bool,
    /// The TAP as it was before we first put it into the bridge.
    before_bridging: Option<Device>,
    earlier_router: Option<u8>,
    earlier_mtu: Option<u32>,
    latest: Option<Survey>,
    surveys: mpsc::Sender<Survey>,
    bell: Arc<EventFd>,
}

impl Surveyor {
    fn set_router(&self, value: u8) -> netlink::Result<()> {
        let setting = bytes(IFLA_BRPORT_MULTICAST_ROUTER, [value]);
        let info = nested(libc::IFLA_LINKINFO, &[nested(libc::IFLA_INFO_SLAVE_DATA, &[setting])]);
        self.host.set(self.tap, LinkAttribute::Other(info))
    }

    /// Puts the TAP into the bridge, unless it is there.
    fn keep_in(&mut self, name: &str) -> anyhow::Result<()> {
        let bridge = match self.host.device_named(name) {
            Err(error) if error.errno == Errno::ENODEV => {
                anyhow::bail!("there is no bridge {name}")
            }
            found => found?,
        };
        if !bridge.is_bridge {
            refuse!("{name} is no bridge. Make one, and put {name} into it as a port");
        }
        let tap = self.host.device(self.tap)?;
        if tap.master == Some(bridge.index) {
            return Ok(());
        }
        let failure = format!("cannot put {} into {name}", tap.name);
        // A bridge takes the lowest address and the least MTU of its ports.
        let high_mac = [&[0xfe], tap.mac.get(1..).unwrap_or_default()].concat();
        let steps = [
            LinkAttribute::Address(high_mac),
            LinkAttribute::Mtu(bridge.mtu.max(tap.mtu).min(MAX_TAP_MTU)),
            LinkAttribute::Controller(bridge.index),
        ];
        self.before_bridging.get_or_insert(tap);
        steps.into_iter().try_for_each(|step| self.host.set(self.tap, step)).context(failure)
    }

    fn has_route_to(&self, device: u32) -> netlink::Result<bool> {
        Ok(self.host.multicast_routes()?.iter().any(|route| route.device == device))
    }

    fn survey_alone(&self, tap: &Device) -> netlink::Result<Survey> {
        let is_in_use = self.has_routes
            || self.has_route_to(tap.index)?
            || address_of(tap.index, &self.host.addresses()?).next().is_some();
        let reason = "it is in no bridge, and has no route and no address. Give --bridge for a LAN, \
            --route for this host's programs, or --transit if the relay only connects others";
        let dead_end = (!is_in_use).then(|| DeadEnd { reason: reason.into(), may_be_in_use: true });
        Ok(Survey { wiring: Wiring::default(), dead_end })
    }

    fn survey_bridged(&mut self, tap: &Device, bridge: &Device) -> netlink::Result<Survey> {
        // The bridge finds a router's port only by the queries that win the election.
        if let Some(router) = tap.mcast_router.filter(|it| bridge.snoops && *it != ALWAYS_A_ROUTER)
        {
            self.earlier_router.get_or_insert(router);
            self.set_router(ALWAYS_A_ROUTER)?;
        }
        let address = address_of(bridge.index, &self.host.addresses()?).find_map(as_ipv4);
        let mut wiring = Wiring { bridge: Some(bridge.index), address, ..Wiring::default() };
        // Open vSwitch and the like do not tell the state of their ports.
        if !bridge.is_bridge {
            wiring.ways.extend(tap.is_up.then_some(tap.index));
            return Ok(Survey { wiring, dead_end: None });
        }
        let (name, mut ports) = (&bridge.name, self.host.ports_of(bridge.index)?);
        ports.retain(|port| port.index != tap.index);
        // The bridge would else drop the long frames that all its other ports take.
        if let Some(mtu) =
            ports.iter().map(|port| port.mtu.min(MAX_TAP_MTU)).min().filter(|mtu| *mtu > tap.mtu)
        {
            self.earlier_mtu.get_or_insert(tap.mtu);
            self.host.set(self.tap, LinkAttribute::Mtu(mtu))?;
        }
        if tap.is_forwarding {
            let open = ports.iter().filter(|port| port.is_forwarding).map(|port| port.index);
            wiring.ways.extend(open.chain([bridge.index]));
        }
        let dead_end = if !bridge.is_up {
            DeadEnd::blocked(format!("its bridge {name} is down"))
        } else if !tap.is_forwarding {
            DeadEnd::blocked(format!("{name} does not forward on this port. See: bridge link"))
        } else if ports.is_empty() && !self.has_route_to(bridge.index)? {
            let reason = format!("its bridge {name} has no other port");
            Some(DeadEnd { reason, may_be_in_use: true })
        } else if !ports.is_empty() && !ports.iter().any(|port| port.is_forwarding) {
            DeadEnd::blocked(format!(
                "every other port of {name} is down or blocked. See: bridge link"
            ))
        } else {
            None
        };
        Ok(Survey { wiring, dead_end })
    }
}

fn as_ipv4(address: IpAddr) -> Option<Ipv4Addr> {
    if let IpAddr::V4(address) = address { Some(address) } else { None }
}

impl Update for Surveyor {
    fn update(&mut self) -> anyhow::Result<()> {
        let failure = self.bridge.clone().and_then(|name| self.keep_in(&name).err());
        if self.latest.is_none() {
            if let Some(error) = failure {
                return Err(error.context("--bridge"));
            }
        }
        let tap = self.host.device(self.tap)?;
        let bridge = tap.master.map(|index| self.host.device(index)).transpose()?;
        let mut survey = match &bridge {
            None => self.survey_alone(&tap)?,
            Some(bridge) => self.survey_bridged(&tap, bridge)?,
        };
        let is_down = (!tap.is_up).then(|| "it is down".to_string());
        if let Some(reason) = failure.map(|error| format!("{error:#}")).or(is_down) {
            survey.dead_end = DeadEnd::blocked(reason);
        }
        if self.latest.as_ref().and_then(|latest| latest.wiring.bridge) != tap.master {
            log(match bridge {
                Some(bridge) => format!("{} is a port of {}", tap.name, bridge.name),
                None => format!("{} is no longer in a bridge", tap.name),
            });
        }
        if self.latest.replace(survey.clone()).as_ref() != Some(&survey) {
            let _ = self.surveys.send(survey);
            let _ = self.bell.write(1);
        }
        Ok(())
    }
}

impl Drop for Surveyor {
    /// Failures do not matter: what cannot be put back has gone with the TAP or with its bridge.
    fn drop(&mut self) {
        let _ = self.earlier_router.map(|value| self.set_router(value));
        let _ = self.earlier_mtu.map(|mtu| self.host.set(self.tap, LinkAttribute::Mtu(mtu)));
        if let Some(Device { master, mac, mtu, .. }) = self.before_bridging.take() {
            let master = LinkAttribute::Controller(master.unwrap_or(0));
            for step in [master, LinkAttribute::Address(mac), LinkAttribute::Mtu(mtu)] {
                let _ = self.host.set(self.tap, step);
            }
        }
    }
}

/// The daemon's end of the thread that follows the TAP.
pub struct WiringWatch {
    _follower: Follower<Surveyor>,
    surveys: mpsc::Receiver<Survey>,
    bell: Arc<EventFd>,
    tap: String,
    is_transit: bool,
    dead_end: Option<DeadEnd>,
}

impl WiringWatch {
    pub fn start(options: &Options, poller: &Poller) -> anyhow::Result<Self> {
        let (host, (sender, surveys)) = (Host::new()?, mpsc::channel());
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK)?);
        poller.watch(&*bell, Owner::Wiring)?;
        let surveyor = Surveyor {
            tap: host.device_named(&options.tap)?.index,
            host,
            bridge: options.bridge.clone(),
            has_routes: !options.route.is_empty(),
            before_bridging: None,
            earlier_router: None,
            earlier_mtu: None,
            latest: None,
            surveys: sender,
            bell: bell.clone(),
        };
        let (tap, is_transit) = (options.tap.clone(), options.transit);
        let _follower = Follower::start(surveyor, &[], None)?;
        Ok(Self { _follower, surveys, bell, tap, is_transit, dead_end: None })
    }

    /// Tells the peer of what has changed.
    pub fn read(&mut self, peer: &mut Peer, now: Time) {
        let _ = self.bell.read();
        for Survey { wiring, dead_end } in self.surveys.try_iter() {
            peer.set_wiring(wiring, now);
            self.dead_end = dead_end;
        }
    }

    pub fn problem(&self, peer: &Peer) -> Option<String> {
        let DeadEnd { reason, may_be_in_use } = self.dead_end.as_ref()?;
        let is_fine = self.is_transit || (*may_be_in_use && peer.has_local_members());
        (!is_fine).then(|| format!("{} leads nowhere: {reason}", self.tap))
    }
}
