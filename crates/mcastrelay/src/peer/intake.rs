//! The way of a tunnel's data into a peer: put in order, put together, and passed on.

use super::Peer;
use crate::tables::Side;
use crate::tunnel::link::Link;
use crate::tunnel::recovery::Payload;
use crate::tunnel::wire::{NumberHeader, SessionId};
use crate::{Reason, Time};

impl Peer {
    /// Passes on a datagram's records. Pieces of one record have consecutive numbers.
    pub(super) fn take_payload(
        &mut self,
        from: Side,
        number: u64,
        payload: Payload<&[u8]>,
        now: Time,
    ) -> Result<(), Reason> {
        let (true, Side::Above(id) | Side::Below(id)) = (payload.is_piece, from) else {
            return self.relay(from, payload.bytes, payload.spent, now);
        };
        let whole = self.reassembly.add(id, number, payload.bytes, now, &mut self.out.counters)?;
        self.relay(from, &whole.unwrap_or_default(), payload.spent, now)
    }

    pub(super) fn take_numbered(
        &mut self,
        id: SessionId,
        body: &[u8],
        is_overdue: bool,
        now: Time,
    ) -> Result<(), Reason> {
        let (number, is_resent, mut payload) = NumberHeader::split(body)?;
        let link = self.links.get_mut(id).ok_or(Reason::Unsolicited)?;
        let side = link.side();
        let reorderer = link.reorderer.as_mut().ok_or(Reason::Unsolicited)?;
        let mut outcome = Ok(());
        if is_overdue {
            // Its number is taken, since asking for it again would add to the overload.
            (payload.bytes, payload.is_piece, outcome) = (&[], false, Err(Reason::QueueLimit));
        }
        if reorderer.accept(number, payload, is_resent, now, &mut self.out.counters) {
            outcome = outcome.and(self.take_payload(side, number, payload, now));
        }
        self.release_held(id, now);
        outcome
    }

    /// Passes on what a link need hold no longer.
    pub(super) fn release_held(&mut self, id: SessionId, now: Time) {
        while let Some(link) = self.links.get_mut(id) {
            let side = link.side();
            let Some(reorderer) = &mut link.reorderer else { return };
            let Some((number, payload)) = reorderer.pop(now, &mut self.out.counters) else {
                self.due = self.due.min(reorderer.due());
                return;
            };
            if let Err(reason) = self.take_payload(side, number, payload.borrowed(), now) {
                self.out.counters.count(reason, 1);
            }
        }
    }

    /// Gives up the datagrams and the pieces that are overdue, and passes on what waited for them.
    pub(super) fn stop_waiting(&mut self, now: Time) {
        let is_due = |link: &&Link| link.reorderer.as_ref().is_some_and(|held| held.due() <= now);
        let ids: Vec<_> = self.links.iter().filter(is_due).map(Link::id).collect();
        ids.into_iter().for_each(|id| self.release_held(id, now));
        let wait =
            self.config.timeout + self.config.recovery.map_or(Time::ZERO, |recovery| recovery.time);
        self.reassembly.expire(now.saturating_sub(wait), &mut self.out.counters);
    }
}
