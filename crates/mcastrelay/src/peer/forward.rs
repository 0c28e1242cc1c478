//! The way of a packet or a message: in from the TAP, a program or a tunnel, and out again.

use super::Peer;
use crate::membership::packets::{self, ETHERNET_BYTES, Packet};
use crate::policy::Direction;
use crate::tables::Side;
use crate::tunnel::outlet::Parcel;
use crate::tunnel::wire::{self, RECORD_HEADER_BYTES, RecordHeader};
use crate::{Name, PeerId, Reason, Time};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use zerocopy::IntoBytes;

pub const MAX_MESSAGE_BYTES: usize = 65_000;
/// Begins a message. An IP packet begins with its version.
const MESSAGE_MARK: u8 = 0;

const _: () = assert!(RECORD_HEADER_BYTES == ETHERNET_BYTES);

/// What a program has sent to this peer's logical address, or to all.
#[derive(Debug)]
pub struct Message {
    pub from: Name,
    pub port: u16,
    pub bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    from: Name,
    to: Option<PeerId>,
    port: u16,
}

impl Peer {
    /// Takes a frame from the TAP, and overwrites its Ethernet header.
    pub fn send_frame(&mut self, frame: &mut [u8], is_overdue: bool, now: Time) {
        if let Err(reason) = self.try_send_frame(frame, is_overdue, now) {
            self.out.counters.count(reason, 1);
        }
    }

    fn try_send_frame(
        &mut self,
        frame: &mut [u8],
        is_overdue: bool,
        now: Time,
    ) -> Result<(), Reason> {
        if !matches!(frame.get(12..ETHERNET_BYTES), Some([0x08, 0x00] | [0x86, 0xdd])) {
            return Err(Reason::NotMulticast);
        }
        let packet = Packet::parse(&frame[ETHERNET_BYTES..])?;
        let is_from_relay = packets::is_from_relay(frame);
        if let Some(outcome) = self.take_control(&packet, is_from_relay, now) {
            return outcome;
        }
        if is_overdue {
            return Err(Reason::QueueLimit);
        }
        if packet.stays_on_link {
            return Err(Reason::LinkLocal);
        }
        let length = ETHERNET_BYTES + packet.length;
        // The kernel has made these checks for its own groups, and has given their frames our mark.
        if !self.is_for_kernel(packet.group) {
            // Two trees between the same LANs would else pass it round for ever.
            if is_from_relay {
                return Err(Reason::Relayed);
            }
            let crossing = self.check_crossing(packet.group);
            if crossing != Err(Reason::Standby) {
                self.groups.count(packet.group, packet.length, &self.tables);
            }
            crossing?;
            self.out.counters.originated += 1;
            self.check_limit(&packet, Direction::Out, now)?;
        }
        self.originate(&mut frame[..length], now)
    }

    /// Sends to the peer of that name, or to all others. If two have the name, to the newer.
    pub fn send_message(
        &mut self,
        to: Option<&Name>,
        port: u16,
        bytes: &[u8],
        now: Time,
    ) -> Result<(), Reason> {
        let find = |name: &Name| {
            let named = self.tables.profiles().filter(|(_, profile)| profile.name == *name);
            named
                .max_by_key(|(_, profile)| profile.started_ms)
                .map(|(id, _)| id)
                .ok_or(Reason::UnknownAddress)
        };
        let sent = to.map(find).transpose().and_then(|to| {
            let envelope = wire::encode(&Envelope { from: self.identity.name().clone(), to, port });
            self.out.counters.originated += 1;
            self.originate(
                &mut [&[0; RECORD_HEADER_BYTES][..], &[MESSAGE_MARK], &envelope, bytes].concat(),
                now,
            )
        });
        sent.inspect_err(|reason| self.out.counters.count(*reason, 1))
    }

    /// Fills in the header of a record that has room for it, and sends it on its way.
    fn originate(&mut self, record: &mut [u8], now: Time) -> Result<(), Reason> {
        let length =
            u16::try_from(record.len() - RECORD_HEADER_BYTES).or(Err(Reason::Malformed))?;
        let (origin, seq) = (self.identity.id().0.into(), self.origins.next_own_seq().into());
        let header = RecordHeader { length: length.into(), origin, seq };
        record[..RECORD_HEADER_BYTES].copy_from_slice(header.as_bytes());
        self.route(Side::Local, self.identity.id(), record, Time::ZERO, now)
    }

    /// Passes on the records that a neighbour has sent.
    pub(super) fn relay(
        &mut self,
        from: Side,
        mut records: &[u8],
        spent: Time,
        now: Time,
    ) -> Result<(), Reason> {
        while !records.is_empty() {
            let (header, record) = wire::split_record(&mut records)?;
            let origin = PeerId(header.origin.get());
            let is_new = match origin == self.identity.id() {
                true => Err(Reason::Duplicate),
                false => self.origins.admit(origin.0, header.seq.get(), now),
            };
            if let Err(reason) = is_new.and_then(|()| self.route(from, origin, record, spent, now))
            {
                self.out.counters.count(reason, 1);
            }
        }
        Ok(())
    }

    /// Says whether the kernel copies and counts a group's packets.
    fn is_for_kernel(&self, group: IpAddr) -> bool {
        self.config.kernel_port.is_some() && !packets::is_link_scope(group)
    }

    fn route(
        &mut self,
        from: Side,
        origin: PeerId,
        record: &[u8],
        spent: Time,
        now: Time,
    ) -> Result<(), Reason> {
        let body = &record[RECORD_HEADER_BYTES..];
        if let [MESSAGE_MARK, message @ ..] = body {
            let parcel = Parcel { record, dscp: 0, spent, is_for_kernel: false, now };
            return self.route_message(from, &parcel, message);
        }
        let packet = Packet::parse(body)?;
        let Packet { source, group, dscp, .. } = packet;
        // Or whoever has the key could advertise routers, and forge reports, at every site.
        if packet.stays_on_link {
            return Err(Reason::LinkLocal);
        }
        let is_for_kernel = self.is_for_kernel(group);
        let parcel = &Parcel { record, dscp, spent, is_for_kernel, now };
        if !is_for_kernel && from != Side::Local {
            self.groups.count(group, body.len(), &self.tables);
        }
        let members =
            self.tables.groups.get(group).iter().filter(|(_, filter)| filter.allows(source));
        let is_for_us = match packets::is_flooded(group) {
            true => self.links.flood(from, parcel, &mut self.out),
            false => {
                let sides = members.map(|(side, _)| *side);
                self.links.forward(from, sides, parcel, &mut self.out).ok_or(Reason::NoMembers)?
            }
        };
        if is_for_us {
            if !is_for_kernel {
                self.check_crossing(group)?;
                self.check_limit(&packet, Direction::In, now)?;
                self.out.counters.delivered += 1;
            }
            self.out.frames.push((), |frame| {
                frame.extend_from_slice(&packets::ethernet_header(group, origin));
                frame.extend_from_slice(body);
            });
        }
        Ok(())
    }

    fn route_message(&mut self, from: Side, parcel: &Parcel, message: &[u8]) -> Result<(), Reason> {
        let (envelope, bytes): (Envelope, _) =
            postcard::take_from_bytes(message).or(Err(Reason::Malformed))?;
        let is_for_us = match envelope.to {
            None => self.links.flood(from, parcel, &mut self.out),
            Some(to) if to == self.identity.id() => true,
            Some(to) => {
                let sides = self.tables.peers.get(to).iter().map(|(side, _)| *side);
                self.links
                    .forward(from, sides, parcel, &mut self.out)
                    .ok_or(Reason::UnknownAddress)?
            }
        };
        if is_for_us {
            self.out.counters.delivered += 1;
            self.out.messages.push(Message {
                from: envelope.from,
                port: envelope.port,
                bytes: bytes.into(),
            });
        }
        Ok(())
    }
}
