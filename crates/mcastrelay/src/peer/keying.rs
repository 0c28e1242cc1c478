//! A change of the shared keys, and the links that it ends.

use super::Peer;
use crate::tunnel::link::Link;
use crate::tunnel::wire::WayUp;
use crate::{Keys, Time};

impl Peer {
    /// Replaces the shared keys. Each link moves to the newest that both its ends have, or ends.
    pub fn set_keys(&mut self, keys: Keys, now: Time) {
        if keys.fingerprints() != self.config.keys.fingerprints() {
            self.config.keys = keys;
            self.links.iter_mut().for_each(Link::note_new_keys);
            self.due = now;
        }
    }

    /// Returns the state of the links between this peer and its root.
    pub(super) fn way_up(&self, now: Time) -> WayUp {
        match self.links.parent().filter(|link| now < link.silent_at()) {
            None => WayUp { top: self.identity.id(), is_doomed: false },
            Some(link) => {
                let above = self.position.parents_way();
                WayUp { is_doomed: above.is_doomed || link.is_doomed(), ..above }
            }
        }
    }

    /// Ends each link whose shared key has been withdrawn here, and for which no other was found.
    ///
    /// One with more peers behind it lasts for a moment, in which they can move without loss.
    pub(super) fn end_links_without_key(&mut self, now: Time) {
        let must_end = |link: &&Link| {
            let is_alone = || self.tables.count_peers_on(link.side()) <= 1;
            link.renewer().is_some_and(|renewer| renewer.is_withdrawn())
                && (link.expires_at() <= now || (link.is_doomed() && is_alone()))
        };
        let ending: Vec<_> = self.links.iter().filter(must_end).map(Link::id).collect();
        for id in ending {
            if let Some(params) = self.links.get(id).map(Link::params) {
                let (name, address) = (&params.theirs.name, params.path.remote);
                self.out.note(format!("{name} at {address} has no valid key, so its tunnel ends"));
            }
            self.close(id, now);
        }
    }
}
