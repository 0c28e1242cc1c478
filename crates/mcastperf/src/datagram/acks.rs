//! Acknowledgements: round trips to every receiver, on the sender's clock alone.

use super::endpoint::{self, Endpoint};
use super::intake::{Arrival, Intake};
use super::outlet::Port;
use super::packet::{self, HEADER_BYTES, Kind, MAX_COUNT, Stamp, Verdict};
use crate::clock::{self, StepWatch, wall_ns};
use crate::output::{Table, Warning};
use crate::stats::{Latency, SeqSet};
use mcastrelay::client::Client;
use mcastsys::events::readable;
use mcastsys::sockets;
use nix::libc;
use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg};
use serde::Serialize;
use socket2::Socket;
use std::collections::BTreeMap;
use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

pub const COLUMNS: &str = "receiver,seq,bytes,sent_ns,received_ns,acked_ns,rtt_ns";
const MAX_RECEIVERS: usize = 4096;
/// Acknowledgements are awaited for this long after the last packet, and after each other.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub fn port_for(stream: &Endpoint) -> u16 {
    if let Endpoint::Overlay(_, port) = stream { port.wrapping_add(1) } else { 0 }
}

pub struct Acknowledger {
    port: Port,
    /// A server answers only the address that has connected to it.
    only_to: Option<IpAddr>,
}

/// Sends a datagram from `source`, or without one from the address that the routes name.
fn send_from(
    socket: &Socket,
    source: Option<IpAddr>,
    to: SocketAddr,
    bytes: &[u8],
) -> nix::Result<usize> {
    let (ipv4, ipv6);
    let note = match source.filter(|address| !address.to_canonical().is_multicast()) {
        Some(IpAddr::V4(source)) => {
            let address = libc::in_addr { s_addr: u32::from_ne_bytes(source.octets()) };
            ipv4 = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: address, ipi_addr: address };
            Some(ControlMessage::Ipv4PacketInfo(&ipv4))
        }
        Some(IpAddr::V6(source)) => {
            let address = libc::in6_addr { s6_addr: source.octets() };
            ipv6 = libc::in6_pktinfo { ipi6_ifindex: 0, ipi6_addr: address };
            Some(ControlMessage::Ipv6PacketInfo(&ipv6))
        }
        None => None,
    };
    let (bytes, to) = ([IoSlice::new(bytes)], SockaddrStorage::from(to));
    sendmsg(socket.as_raw_fd(), &bytes, note.as_slice(), MsgFlags::MSG_DONTWAIT, Some(&to))
}

impl Acknowledger {
    pub fn new(
        intake: &mut Intake,
        at: &Endpoint,
        only_to: Option<IpAddr>,
    ) -> anyhow::Result<Self> {
        let port = match (intake, at.ip()) {
            // No answer can come from a group. A port of its own tells two members on one host apart.
            (_, Some(group)) if group.ip().is_multicast() => {
                let socket = sockets::udp(group)?;
                socket.bind(&SocketAddr::new(endpoint::any_like(group), 0).into())?;
                Port::Socket(socket)
            }
            // NAT and firewalls let an answer in only from the address and port that were asked.
            (Intake::Socket(intake), _) => {
                intake.note_destinations()?;
                Port::Socket(intake.socket.try_clone()?)
            }
            (Intake::Overlay { .. }, _) => Port::Overlay(Client::connect(None)?),
        };
        Ok(Self { port, only_to })
    }

    pub fn answer(&mut self, stamp: &Stamp, arrival: &Arrival) {
        let to = match arrival.from {
            Endpoint::Ip(from) => {
                Endpoint::Ip(self.only_to.map_or(*from, |ip| SocketAddr::new(ip, from.port())))
            }
            Endpoint::Overlay(name, _) => Endpoint::Overlay(name.clone(), port_for(arrival.from)),
        };
        let mut ack = [0; HEADER_BYTES + 8];
        ack[HEADER_BYTES..].copy_from_slice(&arrival.at_ns.to_be_bytes());
        let held_us = ((wall_ns() - arrival.at_ns) / 1000).clamp(0, MAX_COUNT.into()) as u32;
        packet::sign(&mut ack, &Stamp { kind: Kind::Ack, count: held_us, ..*stamp });
        // To the sender this is an acknowledgement that did not come, as it says.
        match (&self.port, to.ip()) {
            (Port::Socket(socket), Some(to)) => _ = send_from(socket, arrival.to, to, &ack),
            _ => _ = self.port.send(&to, &ack),
        }
    }
}

#[derive(Serialize)]
pub struct Acknowledged {
    pub receiver: String,
    /// Distinct packets. Of the rest, the packet or its acknowledgement was lost.
    pub acknowledged: u32,
    /// Without the time that the receiver took to answer.
    pub rtt_us: Latency,
}

/// Collects acknowledgements beside the sender, which sets `sent_at` when it has finished.
pub fn collect(
    mut intake: Intake,
    template: Stamp,
    payload: u32,
    mut table: Option<Table>,
    sent_at: &OnceLock<Instant>,
) -> anyhow::Result<(Vec<Acknowledged>, Vec<Warning>)> {
    let mut receivers: BTreeMap<Endpoint, (SeqSet, Vec<i64>)> = BTreeMap::new();
    let (mut last_ack_at, mut watch) = (Instant::now(), StepWatch::start());
    while sent_at.get().is_none_or(|at| last_ack_at.max(*at).elapsed() < ACK_TIMEOUT) {
        readable([Some(intake.as_fd())], Some(POLL_INTERVAL))?;
        intake.drain(|Arrival { bytes, at_ns, from, .. }| {
            let Verdict::Intact(ack) = packet::inspect(bytes, Some(template.stream)) else {
                return Ok(());
            };
            let has_room = receivers.len() < MAX_RECEIVERS || receivers.contains_key(from);
            if ack.kind != Kind::Ack || ack.seq >= template.count || !has_room {
                return Ok(());
            }
            let (seen, trips) = receivers.entry(from.clone()).or_default();
            if seen.insert(ack.seq) {
                let rtt_ns =
                    (at_ns - ack.sent_ns).saturating_sub(1000 * i64::from(ack.count)).max(0);
                let received_ns = bytes.last_chunk().map(|time| i64::from_be_bytes(*time));
                trips.push(rtt_ns);
                last_ack_at = Instant::now();
                if let Some(table) = &mut table {
                    // A spreadsheet would run a name that begins like a formula.
                    let name = format!(
                        "{}{from}",
                        if from.to_string().starts_with('-') { "'" } else { "" }
                    );
                    table.row((name, ack.seq, payload, ack.sent_ns, received_ns, at_ns, rtt_ns))?;
                }
            }
            Ok(())
        })?;
    }
    table.iter_mut().try_for_each(Table::flush)?;
    let clock_was_set = watch.has_stepped();
    let summarise = |(from, (seen, trips)): (Endpoint, (SeqSet, Vec<i64>))| Acknowledged {
        receiver: from.to_string(),
        acknowledged: seen.len(),
        rtt_us: if clock_was_set { Latency::default() } else { Latency::of(trips) },
    };
    let warning = match intake.discards()?.overflows {
        0 if receivers.is_empty() => {
            Some(Warning::new("no_acks", "No receiver has acknowledged. recv does so with --acks."))
        }
        0 => None,
        drops => Some(Warning::new(
            "ack_drops",
            format!("The sender's own socket dropped {drops} acknowledgements."),
        )),
    };
    let warnings = warning.into_iter().chain(clock_was_set.then(clock::step_warning));
    Ok((receivers.into_iter().map(summarise).collect(), warnings.collect()))
}
