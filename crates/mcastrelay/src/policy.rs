//! Which groups may cross between the TAP and the tree, and how fast.

use crate::Time;
use crate::status::LimitStatus;
use ipnet::IpNet;
use std::collections::BTreeMap;
use std::net::IpAddr;

pub const MAX_RULES: usize = 256;
/// A burst may take this long at the limit's rate, or be this large if that takes under a second.
const BURST_TIME: Time = Time::from_millis(50);
const BURST_BYTES: usize = 16 << 10;
/// A group has a share of its limit until it has been silent for this long.
const IDLE_AFTER: Time = Time::from_secs(1);

#[derive(Clone, Copy)]
pub struct Limit {
    pub prefix: IpNet,
    pub bits_per_second: u64,
}

/// Of the prefixes that hold a group, the longest counts.
#[derive(Clone, Default)]
pub struct Policy {
    /// Each with whether it allows. These and the limits have the longest prefix first.
    rules: Vec<(IpNet, bool)>,
    denies_the_rest: bool,
    limits: Vec<Limit>,
}

impl Policy {
    pub fn new(allowed: &[IpNet], denied: &[IpNet], limits: &[Limit]) -> Result<Self, String> {
        if allowed.len() + denied.len() + limits.len() > MAX_RULES {
            return Err(format!("--allow, --deny and --limit take {MAX_RULES} prefixes in all"));
        }
        if let Some(prefix) = allowed.iter().find(|prefix| denied.contains(prefix)) {
            return Err(format!("{prefix} is given to both --allow and --deny"));
        }
        for (place, Limit { prefix, .. }) in limits.iter().enumerate() {
            if limits[..place].iter().any(|earlier| earlier.prefix == *prefix) {
                return Err(format!("{prefix} is given to --limit twice"));
            }
        }
        let rules =
            allowed.iter().map(|it| (*it, true)).chain(denied.iter().map(|it| (*it, false)));
        let (mut rules, mut limits): (Vec<_>, _) = (rules.collect(), limits.to_vec());
        rules.sort_by_key(|(prefix, _)| u8::MAX - prefix.prefix_len());
        limits.sort_by_key(|limit| u8::MAX - limit.prefix.prefix_len());
        Ok(Self { rules, denies_the_rest: !allowed.is_empty(), limits })
    }

    /// Returns each prefix with whether it allows, in the order in which they are tried.
    pub fn rules(&self) -> &[(IpNet, bool)] {
        &self.rules
    }

    /// Says whether a group that no rule holds is denied.
    pub fn denies_the_rest(&self) -> bool {
        self.denies_the_rest
    }

    pub fn allows(&self, group: IpAddr) -> bool {
        let rule = self.rules.iter().find(|(prefix, _)| prefix.contains(&group));
        rule.map_or(!self.denies_the_rest, |(_, allows)| *allows)
    }

    pub fn has_limits(&self) -> bool {
        !self.limits.is_empty()
    }

    pub fn is_limited(&self, group: IpAddr) -> bool {
        self.limits.iter().any(|limit| limit.prefix.contains(&group))
    }
}

#[derive(Clone, Copy)]
pub enum Direction {
    /// From the TAP to the tree.
    Out,
    In,
}

/// One direction of a limit. Each time is that at which what has passed is paid for.
#[derive(Default)]
struct Bucket {
    paid_at: Time,
    /// The same for each group's equal share of the rate, and when the group was last seen.
    shares: BTreeMap<IpAddr, (Time, Time)>,
    swept_at: Time,
}

/// Adds a cost to a debt, unless that would then be more than `depth`. A first packet always fits.
fn charge(paid_at: Time, cost: Time, depth: Time, now: Time) -> Option<Time> {
    let later = paid_at.max(now) + cost;
    (paid_at <= now || later <= now + depth).then_some(later)
}

impl Bucket {
    /// A group within its share may go deeper into debt, so a heavy group cannot crowd it out.
    fn admit(&mut self, group: IpAddr, cost: Time, depth: Time, now: Time) -> bool {
        if now >= self.swept_at + IDLE_AFTER {
            self.shares.retain(|_, (_, seen_at)| now < *seen_at + IDLE_AFTER);
            self.swept_at = now;
        }
        let groups = self.shares.len() as u32 + u32::from(!self.shares.contains_key(&group));
        let (share_paid_at, seen_at) = self.shares.entry(group).or_default();
        *seen_at = now;
        let within_share = charge(*share_paid_at, cost * groups, depth, now);
        let has_priority = within_share.is_some() && groups > 1;
        let depth = if has_priority { 2 * depth + cost } else { depth };
        let Some(paid_at) = charge(self.paid_at, cost, depth, now) else { return false };
        (self.paid_at, *share_paid_at) = (paid_at, within_share.unwrap_or(*share_paid_at));
        true
    }
}

/// Holds packets to a policy's limits, and counts them.
pub struct Limiter(Vec<(LimitStatus, [Bucket; 2])>);

impl Limiter {
    pub fn new(policy: &Policy) -> Self {
        let begin = |&Limit { prefix, bits_per_second }| {
            (LimitStatus { prefix, bits_per_second, ..Default::default() }, Default::default())
        };
        Self(policy.limits.iter().map(begin).collect())
    }

    /// Says whether an IP packet of that length may pass.
    pub fn admit(&mut self, group: IpAddr, bytes: usize, direction: Direction, now: Time) -> bool {
        let found = self.0.iter_mut().find(|(limit, _)| limit.prefix.contains(&group));
        let Some((limit, buckets)) = found else { return true };
        let time_for = |bytes: usize| {
            Time::from_nanos((bytes as u64 * 8_000_000_000).div_ceil(limit.bits_per_second))
        };
        let depth = time_for(BURST_BYTES).clamp(BURST_TIME, Time::from_secs(1));
        let passes = buckets[direction as usize].admit(group, time_for(bytes), depth, now);
        let tally = if passes { &mut limit.passed } else { &mut limit.dropped };
        (tally.packets, tally.bytes) = (tally.packets + 1, tally.bytes + bytes as u64);
        passes
    }

    pub fn status(&self) -> Vec<LimitStatus> {
        self.0.iter().map(|(limit, _)| *limit).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prefixes(texts: &[&str]) -> Vec<IpNet> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    #[test]
    fn the_longest_prefix_decides_and_an_allow_shuts_out_the_rest() {
        let groups = ["239.1.1.1", "239.1.2.1", "239.2.0.1", "224.0.0.251", "ff0e::1"];
        let found = |allowed: &[&str], denied: &[&str]| {
            let policy = Policy::new(&prefixes(allowed), &prefixes(denied), &[]).unwrap();
            groups.map(|group| u8::from(policy.allows(group.parse().unwrap())))
        };
        assert_eq!(found(&[], &[]), [1, 1, 1, 1, 1]);
        assert_eq!(found(&[], &["239.1.0.0/16"]), [0, 0, 1, 1, 1]);
        assert_eq!(found(&["239.0.0.0/8", "239.1.2.0/24"], &["239.1.0.0/16"]), [0, 1, 1, 0, 0]);
    }

    /// Offers each group's (bytes, bits per second) for 10 s, and returns the bits per second that pass.
    fn passing(limit: u64, offered: &[(usize, u64)], seed: u64) -> Vec<(u64, u64)> {
        let limit = Limit { prefix: "239.0.0.0/8".parse().unwrap(), bits_per_second: limit };
        let mut limiter = Limiter::new(&Policy::new(&[], &[], &[limit]).unwrap());
        let (mut random, mut packets) = (fastrand::Rng::with_seed(seed), Vec::new());
        for (group, &(bytes, rate)) in offered.iter().enumerate() {
            let gap = 8e9 * bytes as f64 / rate as f64;
            let times = (0..(1e10 / gap) as u64).map(|n| (n as f64 + random.f64()) * gap);
            packets.extend(times.map(|at| (Time::from_nanos(at as u64), group, bytes)));
        }
        packets.sort();
        let mut found = vec![(0, 0); offered.len()];
        for (now, group, bytes) in packets {
            match limiter.admit([239, 0, 0, group as u8].into(), bytes, Direction::Out, now) {
                true => found[group].0 += bytes as u64 * 8 / 10,
                false => found[group].1 += 1,
            }
        }
        found
    }

    #[test]
    fn a_limit_holds_for_its_groups_together_and_a_heavy_one_costs_a_light_one_nothing() {
        for (seed, limit) in (0..).zip([200_000, 2_000_000, 20_000_000]) {
            let offered =
                [(1400, 5 * limit), (1400, 2 * limit), (1400, limit / 10), (200, limit / 20)];
            let found = passing(limit, &offered, seed);
            let sum: u64 = found.iter().map(|(rate, _)| rate).sum();
            assert!((limit * 99 / 100..limit * 115 / 100).contains(&sum), "{sum} of {limit}");
            assert_eq!((found[2].1, found[3].1), (0, 0), "{found:?}");
            assert_eq!(passing(limit, &[(1400, limit * 95 / 100)], seed)[0].1, 0);
        }
    }
}
