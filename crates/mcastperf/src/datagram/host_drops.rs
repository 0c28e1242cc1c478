//! What the receiving host itself dropped of a flow, and why.

use super::intake::{Intake, Listening};
use super::port_count::PortCount;
use mcastsys::events::readable;
use mcastsys::proc_net;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::fmt;
use std::os::fd::AsFd;
use std::time::Duration;

/// A datagram may have been counted at the port, and still be on its way to the socket.
const LOOKS: usize = 3;
const LOOKING_EVERY: Duration = Duration::from_micros(500);
/// A flood must not keep the program from ending.
const MOST_BATCHES: usize = 1024;

#[derive(Serialize, Deserialize, Debug, Default, Clone, PartialEq)]
pub struct HostDrops {
    /// The flow's datagrams at the port. Without this, the host's counters are all there is to go
    /// by, and the next four figures may be of any traffic.
    pub at_port: Option<u64>,
    pub rp_filter: u64,
    pub firewall: u64,
    pub bad_checksum: u64,
    pub reassembly: u64,
    pub socket_overflow: u64,
    /// What came only on other interfaces than the joined one, and the first of those.
    pub wrong_interface: Option<u64>,
    pub other_interface: Option<String>,
}

/// How far the namespace's counters have moved, for one family.
struct Counters {
    rp_filter: u64,
    bad_checksum: u64,
    /// Datagrams that were given up, and fragments that did not complete one.
    reassembly: u64,
    spare_fragments: u64,
    /// Multicast that IP took in, and that neither reached a protocol nor has a counter of its own.
    vanished: u64,
}

impl Counters {
    /// `delivered` is the multicast that is known to have passed.
    fn of(is_ipv4: bool, delivered: u64, moved: impl Fn(&str) -> u64) -> Self {
        let (ip, udp) = if is_ipv4 { ("Ip", "Udp") } else { ("Ip6", "Udp6") };
        let of_ip = |name| moved(&format!("{ip}{name}"));
        let of_ipv4 = |name| if is_ipv4 { moved(name) } else { 0 };
        let rp_filter = of_ipv4("TcpExtIPReversePathFilter");
        let spare_fragments = of_ip("ReasmReqds").saturating_sub(of_ip("ReasmOKs"));
        let (multicast, forwarded) = match is_ipv4 {
            true => (moved("IpExtInMcastPkts"), of_ip("ForwDatagrams")),
            false => (of_ip("InMcastPkts"), of_ip("OutForwDatagrams")),
        };
        let ends = ["InDelivers", "InHdrErrors", "InAddrErrors", "InUnknownProtos", "InDiscards"];
        let explained =
            ends.map(of_ip).iter().sum::<u64>() + forwarded + rp_filter + spare_fragments;
        Self {
            rp_filter,
            bad_checksum: moved(&format!("{udp}InCsumErrors")) + of_ipv4("IpExtInCsumErrors"),
            reassembly: of_ip("ReasmFails"),
            spare_fragments,
            vanished: (of_ip("InReceives").saturating_sub(explained))
                .min(multicast.saturating_sub(delivered + spare_fragments)),
        }
    }
}

impl HostDrops {
    /// Gives causes to `missing` datagrams, which reached the port and not the socket's queue.
    fn exact(at_port: u64, mut missing: u64, counters: &Counters) -> Self {
        let mut take = |most: u64| {
            let share = missing.min(most);
            missing -= share;
            share
        };
        let (bad_checksum, rp_filter) = (take(counters.bad_checksum), take(counters.rp_filter));
        // A datagram that waits for a fragment is in no counter until its time is up.
        let has_fragments = counters.spare_fragments > 0;
        let firewall = take(if has_fragments { counters.vanished } else { u64::MAX });
        let (at_port, reassembly) = (Some(at_port), take(u64::MAX));
        Self { at_port, rp_filter, firewall, bad_checksum, reassembly, ..Self::default() }
    }

    fn by_counters(counters: &Counters) -> Self {
        let Counters { rp_filter, bad_checksum, reassembly, vanished: firewall, .. } = *counters;
        Self { rp_filter, firewall, bad_checksum, reassembly, ..Self::default() }
    }

    fn causes(&self) -> Vec<String> {
        let is_exact = self.at_port.is_some();
        let firewall = match is_exact {
            true => "by a firewall or another filter",
            false => "by a firewall or for a group that it has not joined",
        };
        let elsewhere = self.other_interface.as_deref().unwrap_or("another interface");
        let counts = [
            (
                self.rp_filter,
                "by rp_filter, as no route to their source leads out of that interface",
            ),
            (self.firewall, firewall),
            (self.bad_checksum, "for a bad checksum"),
            (self.reassembly, "in the reassembly of fragments"),
            (self.socket_overflow, "at the full socket (see --buffer)"),
            (
                self.wrong_interface.unwrap_or(0),
                &format!(
                    "that came on {elsewhere}, where the group is not joined (see --interface)"
                ),
            ),
        ];
        let found = counts.iter().filter(|(count, _)| *count > 0);
        found.map(|(count, words)| format!("{count} {words}")).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.causes().is_empty()
    }
}

impl fmt::Display for HostDrops {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "dropped {}", self.causes().join("; "))?;
        let by_counters = self.rp_filter + self.firewall + self.bad_checksum + self.reassembly;
        if self.at_port.is_none() && by_counters > 0 {
            write!(f, ". That is by the host's counters, which other traffic moves too")?;
        }
        Ok(())
    }
}

/// Everything that counts, at one time.
#[derive(Default)]
struct Reading {
    counters: HashMap<String, u64>,
    at_port: u64,
    elsewhere: u64,
    taken: u64,
    overflows: u64,
}

pub struct HostWatch {
    ports: Option<PortCount>,
    is_ipv4: bool,
    last: Reading,
}

impl HostWatch {
    /// Starts to watch, once the intake is open. The overlay's messages pass no IP stack.
    pub fn start(wanted: &Listening) -> Option<Self> {
        let (is_ipv4, ports) = (wanted.at.ip()?.is_ipv4(), PortCount::start(wanted));
        let counters = proc_net::counters().ok()?;
        Some(Self { ports, is_ipv4, last: Reading { counters, ..Reading::default() } })
    }

    /// Returns the counts at the port and at the socket, from a moment when that was empty.
    ///
    /// `take_batch` may take what is waiting, and says whether it has.
    fn compare(
        &mut self,
        intake: &mut Intake,
        mut take_batch: impl FnMut(&mut Intake) -> anyhow::Result<bool>,
    ) -> anyhow::Result<Option<(u64, u64)>> {
        let Some(ports) = &mut self.ports else { return Ok(None) };
        let mut looks = Vec::new();
        for _ in 0..MOST_BATCHES {
            let at_port = ports.on_joined()?;
            if readable([Some(intake.as_fd())], Some(Duration::ZERO))? == [false] {
                looks.push((at_port, intake.taken()));
                if looks.len() == LOOKS {
                    break;
                }
                std::thread::sleep(LOOKING_EVERY);
            } else if !take_batch(intake)? {
                break;
            }
        }
        Ok(looks.into_iter().rev().min_by_key(|(at_port, taken)| at_port.saturating_sub(*taken)))
    }

    /// Returns what the host has dropped since the last call. See [`Self::compare`].
    pub fn drops(
        &mut self,
        intake: &mut Intake,
        take_batch: impl FnMut(&mut Intake) -> anyhow::Result<bool>,
    ) -> anyhow::Result<HostDrops> {
        let compared = self.compare(intake, take_batch)?;
        let mut now = Reading {
            counters: proc_net::counters()?,
            overflows: intake.discards()?.overflows,
            taken: intake.taken(),
            ..Reading::default()
        };
        if let Some(ports) = &mut self.ports {
            (now.at_port, now.elsewhere) = (ports.on_joined()?, ports.on_others()?);
        }
        (now.at_port, now.taken) = compared.unwrap_or((now.at_port, now.taken));
        let before = std::mem::replace(&mut self.last, now);
        let since =
            |count: &dyn Fn(&Reading) -> u64| count(&self.last).saturating_sub(count(&before));
        let (at_port, overflows) = (since(&|then| then.at_port), since(&|then| then.overflows));
        let delivered = since(&|then| then.taken) + overflows;
        let counters = Counters::of(self.is_ipv4, delivered, |name| {
            since(&|then| then.counters.get(name).copied().unwrap_or(0))
        });
        // More reach the socket than the port from a sender on this host, or in batches of GSO.
        let mut drops = match compared.and(at_port.checked_sub(delivered)) {
            Some(missing) => HostDrops::exact(at_port, missing, &counters),
            None => HostDrops::by_counters(&counters),
        };
        drops.socket_overflow = overflows;
        if let Some(ports) = &self.ports {
            // A bridge's or a VLAN's packets pass two interfaces.
            let only_elsewhere =
                if at_port + delivered == 0 { since(&|then| then.elsewhere) } else { 0 };
            drops.wrong_interface = Some(only_elsewhere);
            drops.other_interface = ports.other_interface().filter(|_| only_elsewhere > 0);
        }
        Ok(drops)
    }
}

/// Returns what to tell a user to whom nothing has come.
pub fn why_nothing_came(drops: Option<&HostDrops>) -> String {
    match drops {
        Some(drops) if !drops.is_empty() => format!("This host {drops}."),
        Some(HostDrops { at_port: Some(0), .. }) => {
            "Nothing reached this host's port. Is the sender's TTL high enough, and the --interface right?".into()
        }
        _ => "Is the sender's TTL high enough, and the --interface right?".into(),
    }
}
