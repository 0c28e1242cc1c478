//! Reports the members at other sites as a host would, so that this LAN's router fetches their
//! groups and its switches pass them on (RFC 4605). There is one for each family.

use super::writing::{Record, Speaker};
use super::{Filter, Query, ROBUSTNESS};
use crate::{Outbox, Time};
use std::collections::BTreeMap;
use std::net::IpAddr;

const REPEAT_GAP: Time = Time::from_millis(500);
/// Before version 3, a host that hears a report keeps its own back, and the relay would then not
/// learn of it. So the relay answers this long after all hosts' time is up.
const AFTER_HOSTS: Time = Time::from_millis(50);
/// Switches and routers drop what comes faster than their CPU takes it.
const GROUPS_AT_ONCE: usize = 64;
const BATCH_GAP: Time = Time::from_millis(20);

struct Pending {
    due: Time,
    /// How often a change is still to be told. It is 0 for an answer.
    changes_left: u32,
}

#[derive(Default)]
pub struct Proxy {
    pending: BTreeMap<IpAddr, Pending>,
    due: Time,
    /// Lies ahead while the last batch was full.
    rested_at: Time,
}

impl Proxy {
    pub fn note_change(&mut self, group: IpAddr, now: Time) {
        self.pending.insert(group, Pending { due: now, changes_left: ROBUSTNESS });
        self.due = self.due.min(now);
    }

    /// Has these groups reported at that time, unless they are to be before.
    pub fn answer(&mut self, groups: impl Iterator<Item = IpAddr>, due: Time) {
        for group in groups {
            let pending = self.pending.entry(group).or_insert(Pending { due, changes_left: 0 });
            pending.due = pending.due.min(due);
            self.due = self.due.min(due);
        }
    }

    /// Returns when to answer a query, on a LAN of that version.
    pub fn answer_time(query: &Query, version: u8, now: Time) -> Time {
        now + if version == 3 { query.answer_in / 4 } else { query.answer_in + AFTER_HOSTS }
    }

    /// Keeps back the answer for a group that a host of the LAN has reported, before version 3.
    pub fn suppress(&mut self, group: IpAddr) {
        if self.pending.get(&group).is_some_and(|pending| pending.changes_left == 0) {
            self.pending.remove(&group);
        }
    }

    /// Leaves these groups at once, for a relay that ends.
    pub fn leave(
        groups: impl Iterator<Item = IpAddr>,
        speaker: Speaker,
        version: u8,
        out: &mut Outbox,
    ) {
        let leaves: Vec<_> =
            groups.map(|group| Record { group, filter: None, is_change: true }).collect();
        speaker.send_reports(version, &leaves, out);
    }

    /// Returns when there may next be reports to send.
    pub fn due(&self) -> Time {
        self.due.max(self.rested_at)
    }

    /// Sends the reports that are due, and returns when there are more.
    ///
    /// `wanted` gives what the other sites want of a group now.
    pub fn advance(
        &mut self,
        speaker: Speaker,
        version: u8,
        wanted: impl Fn(IpAddr) -> Option<Filter>,
        now: Time,
        out: &mut Outbox,
    ) -> Time {
        if now < self.due() {
            return self.due();
        }
        let mut records = Vec::new();
        self.due = Time::MAX;
        self.pending.retain(|&group, pending| {
            if pending.due <= now && records.len() < GROUPS_AT_ONCE {
                let (filter, is_change) = (wanted(group), pending.changes_left > 0);
                if is_change || filter.is_some() {
                    records.push(Record { group, filter, is_change });
                }
                if pending.changes_left <= 1 {
                    return false;
                }
                *pending =
                    Pending { due: now + REPEAT_GAP, changes_left: pending.changes_left - 1 };
            }
            self.due = self.due.min(pending.due);
            true
        });
        speaker.send_reports(version, &records, out);
        if records.len() == GROUPS_AT_ONCE {
            self.rested_at = now + BATCH_GAP;
        }
        self.due()
    }
}
