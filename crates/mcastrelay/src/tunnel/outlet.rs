//! The sending half of a link: packs records, cuts them to the path's size, and seals them.

use super::mtu::PathMtu;
use super::recovery::{Payload, Resender};
use super::session::Session;
use super::wire::{self, Control, Kind, NumberHeader, Run};
use crate::Time;
use crate::outbox::{Class, Outbox, Path, Sending};
use zerocopy::IntoBytes;

const PIECE_HEADER_BYTES: usize = 2;

/// A record on its way through a peer.
#[derive(Clone, Copy)]
pub struct Parcel<'a> {
    pub record: &'a [u8],
    pub dscp: u8,
    /// How long recovery has delayed it so far.
    pub spent: Time,
    /// The kernel copies it to the tunnels that are the kernel's.
    pub is_for_kernel: bool,
    pub now: Time,
}

/// What turns a body into a datagram for the neighbour.
pub struct Sealer {
    pub session: Session,
    path: Path,
}

impl Sealer {
    fn send(&mut self, kind: Kind, dscp: u8, parts: &[&[u8]], out: &mut Outbox) -> usize {
        let class = if kind == Kind::Control { Class::Control } else { Class::Data };
        let sending = Sending { path: self.path, class, dscp };
        out.send(sending, |buffer| self.session.seal(kind, parts, buffer))
    }

    pub fn send_control(&mut self, encoded: &[u8], out: &mut Outbox) {
        self.send(Kind::Control, 0, &[encoded], out);
    }
}

pub struct Outlet {
    pub sealer: Sealer,
    pub mtu: PathMtu,
    resender: Option<Resender>,
    /// What IP, UDP and our own headers add to the body of a data datagram.
    overhead_bytes: usize,
    packs: bool,
    packed: Vec<u8>,
    packed_dscp: u8,
    packed_spent: Time,
}

impl Outlet {
    pub fn new(
        session: Session,
        path: Path,
        mtu: PathMtu,
        resender: Option<Resender>,
        packs: bool,
    ) -> Self {
        let number_bytes = if resender.is_some() { size_of::<NumberHeader>() } else { 0 };
        Self {
            overhead_bytes: path.header_bytes() + session.overhead_bytes() + number_bytes,
            sealer: Sealer { session, path },
            mtu,
            resender,
            packs,
            packed: Vec::new(),
            packed_dscp: 0,
            packed_spent: Time::ZERO,
        }
    }

    pub fn max_body_bytes(&self) -> usize {
        usize::from(self.mtu.get()) - self.overhead_bytes
    }

    pub fn send_control(&mut self, control: &Control, out: &mut Outbox) {
        self.sealer.send_control(&wire::encode(control), out);
    }

    fn send_data(&mut self, payload: Payload<&[u8]>, dscp: u8, now: Time, out: &mut Outbox) {
        self.mtu.note_sent((payload.bytes.len() + self.overhead_bytes) as u16, now);
        if let Some(resender) = &mut self.resender {
            let number = resender.keep(payload, dscp, self.overhead_bytes, now);
            let header = NumberHeader::new(number, payload, false);
            self.sealer.send(Kind::Numbered, dscp, &[header.as_bytes(), payload.bytes], out);
        } else {
            let kind = if payload.is_piece { Kind::Piece } else { Kind::Records };
            self.sealer.send(kind, dscp, &[payload.bytes], out);
        }
    }

    /// Sends a record, or packs it with others of its DSCP.
    ///
    /// A record may wait for the next `flush`, but never for another record to come.
    pub fn forward(&mut self, parcel: &Parcel, out: &mut Outbox) {
        let (&Parcel { record, dscp, spent, now, .. }, room) = (parcel, self.max_body_bytes());
        out.counters.forwarded += 1;
        if self.packed.len() + record.len() > room || dscp != self.packed_dscp {
            self.flush(now, out);
        }
        if record.len() > room {
            let pieces = record.chunks(room - PIECE_HEADER_BYTES);
            let count = pieces.len() as u8;
            for (index, piece) in (0..).zip(pieces) {
                let bytes = &[&[index, count], piece].concat()[..];
                self.send_data(Payload { bytes, is_piece: true, spent }, dscp, now, out);
            }
        } else if self.packs {
            self.packed.extend_from_slice(record);
            (self.packed_dscp, self.packed_spent) = (dscp, self.packed_spent.max(spent));
        } else {
            self.send_data(Payload { bytes: record, is_piece: false, spent }, dscp, now, out);
        }
    }

    /// Sends what has been packed.
    pub fn flush(&mut self, now: Time, out: &mut Outbox) {
        if !self.packed.is_empty() {
            let mut packed = std::mem::take(&mut self.packed);
            let spent = std::mem::take(&mut self.packed_spent);
            let payload = Payload { bytes: &packed[..], is_piece: false, spent };
            self.send_data(payload, self.packed_dscp, now, out);
            packed.clear();
            self.packed = packed;
        }
    }

    /// Returns when `advance` has something to do.
    pub fn due(&self) -> Time {
        self.resender.as_ref().map_or(Time::MAX, Resender::due)
    }

    pub fn advance(&mut self, retry_gap: Time, now: Time, out: &mut Outbox) {
        if let Some(note) =
            self.resender.as_mut().and_then(|resender| resender.poll_note(retry_gap, now))
        {
            self.send_control(&note, out);
        }
    }

    pub fn handle_request(&mut self, known: u64, runs: &[Run], now: Time, out: &mut Outbox) {
        let Some(resender) = &mut self.resender else { return };
        resender.acknowledge(known);
        let (refused, note) =
            resender.resend(runs, self.overhead_bytes, now, |number, payload, dscp| {
                let header = NumberHeader::new(number, payload, true);
                let parts = [header.as_bytes(), payload.bytes];
                let bytes = self.sealer.send(Kind::Numbered, dscp, &parts, out);
                out.counters.resent.add(bytes);
            });
        out.counters.resends_refused += refused;
        if let Some(note) = note {
            self.send_control(&note, out);
        }
    }
}
