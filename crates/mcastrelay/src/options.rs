//! The daemon's flags.

use crate::contact::{Contact, is_one_host};
use crate::prefixes;
use clap::{ArgGroup, value_parser};
use ipnet::IpNet;
use mcastrelay::{
    Config, Datapath, KeyLife, Keys, Limit, MAX_CHILDREN, MIN_MTU, Name, Placement, Policy,
    Querying, RECOVERY_TIMES, Recovery, TIMEOUTS, Time,
};
use mcastsys::{BadInput, refuse, units};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;

pub const MAX_MTU: u16 = 9000;
/// The most that QUIC seals with one key of AES-GCM (RFC 9001, 6.6).
const DATAGRAMS_PER_KEY: u64 = 1 << 23;
const REKEY_TIMES: RangeInclusive<Time> = Time::from_secs(1)..=Time::from_secs(3600);
const QUERY_INTERVALS: RangeInclusive<Time> = Time::from_secs(1)..=Time::from_secs(3600);
const QUEUE_LIMITS: RangeInclusive<Time> = Time::from_millis(1)..=Time::from_secs(60);

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("access").required(true)))]
pub struct Options {
    /// The TAP device, which is made if it is missing
    #[arg(long, value_name = "NAME")]
    pub tap: String,
    /// Where peers reach this one
    #[arg(long, value_name = "ADDR:PORT", value_parser = units::endpoint)]
    pub listen: SocketAddr,
    /// Stay below this peer. Given more than once, the others stand in for it
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "join")]
    parent: Vec<Contact>,
    /// Find a place in the tree that this peer is in. May be given more than once
    #[arg(long, value_name = "HOST:PORT")]
    pub join: Vec<Contact>,
    /// A file with the secret that all peers share, as keygen makes it. Twice for an old key and a new one. SIGHUP reads them again
    #[arg(long, value_name = "FILE", group = "access")]
    pub key_file: Vec<PathBuf>,
    /// Accept any peer
    #[arg(long, group = "access")]
    no_auth: bool,
    /// How often each tunnel gets new keys
    #[arg(long, value_name = "TIME", default_value = "2min", value_parser = units::time_in(REKEY_TIMES), conflicts_with = "no_auth")]
    rekey: Time,
    /// This peer's logical address, such as studio or 500,500 [default: a random point]
    #[arg(long)]
    name: Option<Name>,
    /// What tunnels run over. All peers must agree
    #[arg(long, default_value = "udp")]
    pub tunnel: Transport,
    /// The most children to take of those that join
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=MAX_CHILDREN as i64))]
    fanout: u16,
    /// Give up a link that has been silent for this long
    #[arg(long, value_name = "TIME", default_value = "1.5s", value_parser = units::time_in(TIMEOUTS))]
    pub timeout: Time,
    /// Under overload, drop what has waited in one queue for this long
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = units::time_in(QUEUE_LIMITS))]
    pub queue_limit: Time,
    /// How often IGMP and MLD ask for members
    #[arg(long, value_name = "TIME", default_value = "125s", value_parser = units::time_in(QUERY_INTERVALS))]
    query_interval: Time,
    /// The source of IGMP queries and reports. The lowest querier wins [default: one in 203.0.113.0/24]
    #[arg(long, value_name = "ADDR")]
    querier_address: Option<Ipv4Addr>,
    /// Prune at once when a member leaves. For a TAP with one host behind it
    #[arg(long)]
    fast_leave: bool,
    /// The longest IP packet that a tunnel sends. Each finds out whether its path takes less
    #[arg(long, value_name = "BYTES", default_value_t = 1500, value_parser = value_parser!(u16).range(MIN_MTU as i64..=MAX_MTU as i64))]
    mtu: u16,
    /// Send each packet in a datagram of its own, even when several are waiting
    #[arg(long)]
    no_packing: bool,
    /// Pack waiting packets into one datagram, which the user data path does anyway
    #[arg(long, conflicts_with = "no_packing")]
    packing: bool,
    /// Resend what a tunnel loses, delaying no packet by more than this. Both ends need it
    #[arg(long, value_name = "TIME", value_parser = units::time_in(RECOVERY_TIMES))]
    recover: Option<Time>,
    /// The most to resend, as a share of what a tunnel sends for the first time
    #[arg(long, value_name = "PERCENT", default_value = "25%", value_parser = percent, requires = "recover")]
    recover_share: u16,
    /// Who copies packets. The kernel is quicker, but cannot encrypt, pack or recover
    #[arg(long, default_value = "user")]
    pub datapath: Datapath,
    /// The UDP port of the kernel's tunnels [default: the one after that of --listen]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    kernel_port: Option<u16>,
    /// Let the kernel send packets unencrypted, although there is a key
    #[arg(long, conflicts_with = "no_auth")]
    cleartext: bool,
    /// Serve a LAN: keep the TAP in this bridge, which has the LAN's port
    #[arg(long, value_name = "NAME", value_parser = device_name, conflicts_with = "route")]
    pub bridge: Option<String>,
    /// Serve this host's programs: route these groups to the TAP. May be given more than once
    #[arg(long, value_name = "PREFIX", value_parser = prefixes::prefix)]
    pub route: Vec<IpNet>,
    /// Leave the TAP's addresses alone, where --route would give it the host's own
    #[arg(long, requires = "route")]
    pub no_tap_address: bool,
    /// Only connect other relays, so that a TAP which leads nowhere is no problem
    #[arg(long, conflicts_with_all = ["bridge", "route", "allow", "deny", "limit"])]
    pub transit: bool,
    /// Let only these groups cross between the TAP and the tree. May be given more than once
    #[arg(long, value_name = "PREFIX", value_parser = prefixes::prefix)]
    allow: Vec<IpNet>,
    /// Let these groups not cross. The longest prefix of --allow and --deny decides
    #[arg(long, value_name = "PREFIX", value_parser = prefixes::prefix)]
    deny: Vec<IpNet>,
    /// Let these groups together cross at no more than this in each direction, as in 239.1.0.0/16=20mbit
    #[arg(long, value_name = "PREFIX=RATE", value_parser = prefixes::limit)]
    limit: Vec<Limit>,
    /// Serve /metrics for Prometheus, and /health, over HTTP
    #[arg(long, value_name = "ADDR:PORT", value_parser = units::endpoint)]
    pub metrics: Option<SocketAddr>,
}

fn percent(text: &str) -> Result<u16, String> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number.filter(|number| (1..=200).contains(number)).ok_or("expected 1% to 200%".into())
}

fn device_name(text: &str) -> Result<String, String> {
    let fits = (1..nix::libc::IFNAMSIZ).contains(&text.len());
    fits.then(|| text.into()).ok_or("expected an interface's name, of 1 to 15 bytes".into())
}

impl Options {
    /// Returns the peers of `--parent`, or of `--join`.
    pub fn contacts(&self) -> &[Contact] {
        if self.parent.is_empty() { &self.join } else { &self.parent }
    }

    /// Returns the port of the kernel's tunnels. It is 0 if there is none after that of `--listen`.
    pub fn kernel_port(&self) -> u16 {
        self.kernel_port.unwrap_or(self.listen.port().wrapping_add(1))
    }

    fn check_datapath(&self) -> anyhow::Result<()> {
        if self.recover.is_some() && self.tunnel == Transport::Tcp {
            refuse!("--recover is for UDP tunnels: TCP resends by itself");
        }
        if self.datapath == Datapath::User {
            if self.cleartext || self.kernel_port.is_some() {
                refuse!("--cleartext and --kernel-port are for --datapath kernel");
            }
            return Ok(());
        }
        for (is_wanted, ability, flag) in [
            (self.recover.is_some(), "recovery", "--recover"),
            (self.packing, "packing", "--packing"),
            (self.tunnel == Transport::Tcp, "TCP tunnels", "--tunnel tcp"),
        ] {
            if is_wanted {
                refuse!("--datapath kernel has no {ability}. Drop {flag}, or use --datapath user");
            }
        }
        if !self.key_file.is_empty() && !self.cleartext {
            refuse!(
                "--datapath kernel has no encryption, so the key would protect the tree and not \
                 the packets. Add --cleartext if that will do, or use --datapath user"
            );
        }
        if [0, self.listen.port()].contains(&self.kernel_port()) {
            refuse!("the kernel's tunnels need a port of their own: give another --kernel-port");
        }
        Ok(())
    }

    /// Returns the placement with the addresses that need no lookup.
    fn placement(&self) -> anyhow::Result<Placement> {
        let addresses: Vec<_> = self.contacts().iter().filter_map(Contact::address).collect();
        for peer in &addresses {
            if peer.is_ipv4() != self.listen.is_ipv4() {
                refuse!("{peer} and {} must both be IPv4 or both IPv6", self.listen);
            } else if !is_one_host(peer.ip()) {
                refuse!("{peer} is not the address of one peer");
            } else if *peer == self.listen && self.join.is_empty() {
                refuse!("a peer cannot be its own parent");
            }
        }
        Ok(match (&self.parent[..], &self.join[..]) {
            ([], []) => Placement::Root,
            ([], _) => Placement::Join(addresses),
            // An address must not get ahead of a name that was given before it.
            (parents, _) => Placement::Parent(parents.iter().map_while(Contact::address).collect()),
        })
    }

    /// Refuses flags that make no sense, or none together.
    pub fn check(&self) -> anyhow::Result<()> {
        if self.listen.ip().is_multicast() {
            refuse!("--listen takes an address of this host, not a group");
        }
        if self.querier_address.is_some_and(|source| source.is_multicast() || source.is_broadcast())
        {
            refuse!("--querier-address takes the address of one host");
        }
        self.check_datapath()
    }

    pub fn config(&self, keys: Keys) -> anyhow::Result<Config> {
        let (placement, is_kernel) = (self.placement()?, self.datapath == Datapath::Kernel);
        let policy = Policy::new(&self.allow, &self.deny, &self.limit).map_err(BadInput)?;
        Ok(Config {
            name: self.name.clone(),
            listen: self.listen,
            placement,
            keys,
            key_life: KeyLife { time: self.rekey, datagrams: DATAGRAMS_PER_KEY },
            fanout: self.fanout,
            timeout: self.timeout,
            querying: Querying {
                interval: self.query_interval,
                source: self.querier_address,
                fast_leave: self.fast_leave,
            },
            policy,
            mtu: self.mtu,
            probes_mtu: self.tunnel == Transport::Udp,
            packs: !(self.no_packing || is_kernel),
            recovery: self.recover.map(|time| Recovery { time, share_percent: self.recover_share }),
            kernel_port: is_kernel.then(|| self.kernel_port()),
        })
    }
}
