//! The TAP's own settings, which `--route` changes and puts back.

use crate::daemon::host::Host;
use anyhow::Context;
use mcastsys::netlink::{self, bytes, nested};
use netlink_packet_route::link::LinkAttribute;
use nix::libc;
use std::collections::BTreeMap;

const IFLA_INET_CONF: u16 = 1;
const IFLA_INET6_ADDR_GEN_MODE: u16 = 8;
const IPV4_DEVCONF_RP_FILTER: u16 = 8;
const IPV4_DEVCONF_ACCEPT_LOCAL: u16 = 23;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    RpFilter,
    AcceptLocal,
    AddrGenMode,
}

impl Setting {
    fn path(self, device: &str) -> String {
        let (family, name) = match self {
            Self::RpFilter => ("ipv4", "rp_filter"),
            Self::AcceptLocal => ("ipv4", "accept_local"),
            Self::AddrGenMode => ("ipv6", "addr_gen_mode"),
        };
        format!("/proc/sys/net/{family}/conf/{device}/{name}")
    }

    pub fn read(self, device: &str) -> anyhow::Result<u32> {
        let path = self.path(device);
        let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        Ok(text.trim().parse()?)
    }

    /// Goes by netlink, because a hardened service may not write to /proc/sys.
    fn write(self, host: &Host, device: u32, value: u32) -> netlink::Result<()> {
        let ipv4 =
            |kind| (libc::AF_INET, nested(IFLA_INET_CONF, &[bytes(kind, value.to_ne_bytes())]));
        let (family, setting) = match self {
            Self::RpFilter => ipv4(IPV4_DEVCONF_RP_FILTER),
            Self::AcceptLocal => ipv4(IPV4_DEVCONF_ACCEPT_LOCAL),
            Self::AddrGenMode => (libc::AF_INET6, bytes(IFLA_INET6_ADDR_GEN_MODE, [value as u8])),
        };
        let families = nested(libc::IFLA_AF_SPEC, &[nested(family as u16, &[setting])]);
        host.set(device, LinkAttribute::Other(families))
    }
}

pub struct Settings {
    name: String,
    index: u32,
    /// Each value before we first changed it.
    earlier: BTreeMap<Setting, u32>,
}

impl Settings {
    pub fn new(name: &str, index: u32) -> Self {
        Self { name: name.into(), index, earlier: BTreeMap::new() }
    }

    /// Gives a setting that value, and says whether it had another.
    pub fn ensure(&mut self, host: &Host, setting: Setting, value: u32) -> anyhow::Result<bool> {
        let present = setting.read(&self.name)?;
        if present != value {
            self.earlier.entry(setting).or_insert(present);
            let written = setting.write(host, self.index, value);
            written.with_context(|| format!("cannot set {}", setting.path(&self.name)))?;
        }
        Ok(present != value)
    }

    pub fn restore(&self, host: &Host) {
        for (setting, value) in &self.earlier {
            let _ = setting.write(host, self.index, *value);
        }
    }
}
