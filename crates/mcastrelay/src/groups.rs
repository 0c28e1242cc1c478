//! Counts the packets of each group that pass a peer.

use crate::status::GroupTraffic;
use crate::tables::{MAX_GROUPS, Tables};
use std::collections::BTreeMap;
use std::net::IpAddr;

#[derive(Default)]
pub struct GroupCounters(BTreeMap<IpAddr, (u64, u64)>);

impl GroupCounters {
    /// Counts a packet. When there is no room, groups without members make way for those with some.
    pub fn count(&mut self, group: IpAddr, bytes: usize, tables: &Tables) {
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(&group) {
            let has_members = |group: &IpAddr| tables.groups.rows.contains_key(group);
            if !has_members(&group) {
                return;
            }
            self.0.retain(|group, _| has_members(group));
        }
        let totals = self.0.entry(group).or_default();
        *totals = (totals.0 + 1, totals.1 + bytes as u64);
    }

    pub fn list(&self) -> Vec<GroupTraffic> {
        let each = self.0.iter();
        each.map(|(&group, &(packets, bytes))| GroupTraffic { group, packets, bytes }).collect()
    }
}
