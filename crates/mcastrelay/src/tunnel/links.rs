//! All of a peer's links, and which of them leads to its parent.

use super::link::Link;
use super::outlet::Parcel;
use super::wire::{Lineage, SessionId};
use crate::tables::{Side, Tables, Topic};
use crate::{Keys, Outbox, PeerId, Time};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Links {
    by_session: BTreeMap<SessionId, Link>,
    /// Always a key of `by_session`. Other links that lead up are to former parents.
    parent: Option<SessionId>,
}

impl Links {
    pub fn iter(&self) -> impl Iterator<Item = &Link> {
        self.by_session.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.by_session.values_mut()
    }

    pub fn confirmed(&self) -> impl Iterator<Item = &Link> {
        self.iter().filter(|link| link.is_confirmed())
    }

    pub fn len(&self) -> usize {
        self.by_session.len()
    }

    pub fn get(&self, id: SessionId) -> Option<&Link> {
        self.by_session.get(&id)
    }

    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Link> {
        self.by_session.get_mut(&id)
    }

    pub fn parent(&self) -> Option<&Link> {
        self.get(self.parent?)
    }

    /// Returns the links to children, confirmed or not.
    pub fn children(&self) -> impl Iterator<Item = &Link> {
        self.iter().filter(|link| !link.params().leads_up)
    }

    pub fn count_children_except(&self, id: PeerId) -> usize {
        self.children().filter(|link| link.params().peer != id).count()
    }

    /// Says whether a former parent is still serving.
    pub fn is_moving(&self) -> bool {
        self.iter().any(Link::is_retiring)
    }

    /// Adds a link. One that leads up becomes the parent's.
    pub fn insert(&mut self, link: Link) {
        if link.params().leads_up {
            self.parent = Some(link.id());
        }
        self.by_session.insert(link.id(), link);
    }

    /// Removes a link, and returns it with whether it was the parent's.
    pub fn remove(&mut self, id: SessionId) -> Option<(Link, bool)> {
        let link = self.by_session.remove(&id)?;
        Some((link, self.parent.take_if(|parent| *parent == id).is_some()))
    }

    /// Makes the parent a former one that serves until `ends_at`, and returns its session.
    pub fn retire_parent(&mut self, ends_at: Time) -> Option<SessionId> {
        let id = self.parent.take()?;
        self.get_mut(id)?.retire(ends_at);
        Some(id)
    }

    fn fed_by(&mut self, from: Side) -> impl Iterator<Item = &mut Link> {
        let links = self.by_session.values_mut();
        links.filter(move |link| link.is_confirmed() && from.feeds(link.side()))
    }

    /// Queues a changed topic for every neighbour that must hear of it.
    pub fn announce(&mut self, from: Side, topic: Topic) {
        self.fed_by(from).for_each(|link| link.announce(topic));
    }

    /// Sends a record to all neighbours that `from` feeds, and says whether it is for this peer too.
    pub fn flood(&mut self, from: Side, parcel: &Parcel, out: &mut Outbox) -> bool {
        self.fed_by(from).for_each(|link| link.outlet.forward(parcel, out));
        from != Side::Local
    }

    /// Sends a record towards those sides, and says whether it is for this peer too.
    ///
    /// Returns `None` if it goes nowhere.
    pub fn forward(
        &mut self,
        from: Side,
        sides: impl Iterator<Item = Side>,
        parcel: &Parcel,
        out: &mut Outbox,
    ) -> Option<bool> {
        let mut is_for_us = None;
        for side in sides.filter(|side| from.feeds(*side)) {
            let is_for_us = is_for_us.get_or_insert(false);
            match side {
                Side::Local => *is_for_us = true,
                Side::Above(id) | Side::Below(id) => match self.get_mut(id) {
                    // The kernel gets it as the TAP would, unless it came from the kernel.
                    Some(link) if parcel.is_for_kernel && link.kernel_port().is_some() => {
                        *is_for_us |= from != Side::Local;
                    }
                    Some(link) => link.outlet.forward(parcel, out),
                    None => {}
                },
            }
        }
        is_for_us
    }

    /// Sends what has been packed, and returns when the first link will have to say that it has.
    pub fn flush(&mut self, now: Time, out: &mut Outbox) -> Time {
        let mut due = Time::MAX;
        for link in self.by_session.values_mut() {
            link.outlet.flush(now, out);
            due = due.min(link.outlet.due());
        }
        due
    }

    pub fn send_bye(&mut self, now: Time, out: &mut Outbox) {
        self.by_session.values_mut().for_each(|link| link.send_bye(now, out));
    }

    /// Sends the heartbeats and changes that are due, and returns when there is more to do.
    pub fn advance(
        &mut self,
        now: Time,
        lineage_for: impl Fn(&Link) -> Lineage,
        tables: &Tables,
        keys: &Keys,
        out: &mut Outbox,
    ) -> Time {
        let mut due = Time::MAX;
        for link in self.by_session.values_mut() {
            due = due.min(link.advance(now, lineage_for(link), tables, keys, out));
        }
        due
    }
}
