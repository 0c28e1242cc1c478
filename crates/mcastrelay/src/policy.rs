//! Which groups may cross between the TAP and the tree, and how fast.

use crate::Time;
use crate::packets::Packet;
use crate::status::LimitStatus;
use ipnet::IpNet;
use std::collections::BTreeMap;
use std::net::IpAddr;

pub const MAX_RULES: usize = 256;
/// A burst may take this long at the limit's rate, or be this large if that takes under a second.
const BURST_TIME: Time = Time::from_millis(50);
const BURST_BYTES: usize = 16 << 10;
const MAX_DATAGRAM_BYTES: usize = 68 << 10;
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

#[derive(Default)]
struct Share {
    paid_at: Time,
    seen_at: Time,
    /// Whether the group's latest datagram has passed so far.
    has_passed: bool,
}

/// One direction of a limit. Each `paid_at` is the time at which what has passed is paid for.
#[derive(Default)]
struct Bucket {
    paid_at: Time,
    /// Each group's equal share of the rate.
    shares: BTreeMap<IpAddr, Share>,
    swept_at: Time,
}

/// Adds a cost to a debt, unless that would then be more than `depth`. A first packet always fits.
fn charge(paid_at: Time, cost: Time, depth: Time, now: Time) -> Option<Time> {
    let later = paid_at.max(now) + cost;
    (paid_at <= now || later <= now + depth).then_some(later)
}

impl Bucket {
    /// A group within its share may go deeper into debt, so a heavy group cannot crowd it out.
    ///
    /// A datagram's fragments share the fate of the first, since some alone are of no use.
    fn admit(&mut self, packet: &Packet, bits_per_second: u64, now: Time) -> bool {
        let time_for = |bytes: usize| {
            Time::from_nanos((bytes as u64 * 8_000_000_000).div_ceil(bits_per_second))
        };
        let cost = time_for(packet.length);
        let depth = time_for(BURST_BYTES).clamp(BURST_TIME, Time::from_secs(1));
        if now >= self.swept_at + IDLE_AFTER {
            self.shares.retain(|_, share| now < share.seen_at + IDLE_AFTER);
            self.swept_at = now;
        }
        let groups = self.shares.len() as u32 + u32::from(!self.shares.contains_key(&packet.group));
        let share = self.shares.entry(packet.group).or_default();
        share.seen_at = now;
        let within_share = charge(share.paid_at, cost * groups, depth, now);
        let depth = match (packet.is_continuation, within_share) {
            (true, _) if !share.has_passed => return false,
            (true, _) => 2 * depth + time_for(MAX_DATAGRAM_BYTES),
            (false, Some(_)) if groups > 1 => 2 * depth + cost,
            (false, _) => depth,
        };
        let paid_at = charge(self.paid_at, cost, depth, now);
        share.has_passed = paid_at.is_some();
        if let Some(paid_at) = paid_at {
            self.paid_at = paid_at;
            share.paid_at = match within_share {
                None if packet.is_continuation => share.paid_at + cost * groups,
                _ => within_share.unwrap_or(share.paid_at),
            };
        }
        share.has_passed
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

    /// Says whether a packet may pass.
    pub fn admit(&mut self, packet: &Packet, direction: Direction, now: Time) -> bool {
        let found = self.0.iter_mut().find(|(limit, _)| limit.prefix.contains(&packet.group));
        let Some((limit, buckets)) = found else { return true };
        let passes = buckets[direction as usize].admit(packet, limit.bits_per_second, now);
        let tally = if passes { &mut limit.passed } else { &mut limit.dropped };
        (tally.packets, tally.bytes) = (tally.packets + 1, tally.bytes + packet.length as u64);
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

    fn packet(group: u8, length: usize, is_continuation: bool) -> Packet<'static> {
        let (source, group) = ([10, 0, 0, 1].into(), [239, 0, 0, group].into());
        let (protocol, payload) = (etherparse::IpNumber::UDP, &[]);
        Packet {
            source,
            group,
            length,
            dscp: 0,
            stays_on_link: false,
            is_continuation,
            protocol,
            payload,
        }
    }

    fn limiter(bits_per_second: u64) -> Limiter {
        let limit = Limit { prefix: "239.0.0.0/8".parse().unwrap(), bits_per_second };
        Limiter::new(&Policy::new(&[], &[], &[limit]).unwrap())
    }

    #[test]
    fn a_datagram_in_fragments_passes_whole_or_not_at_all() {
        // One of 44 fragments takes 528 ms at this rate.
        for (gap_ms, expected) in [(600, 20), (300, 10)] {
            let mut limiter = limiter(1_000_000);
            let passed: Vec<_> = (0..20)
                .map(|number| {
                    let now = Time::from_millis(gap_ms * number);
                    let admit = |place: &u32| {
                        limiter.admit(&packet(1, 1500, *place > 0), Direction::Out, now)
                    };
                    (0..44).filter(admit).count()
                })
                .collect();
            assert!(passed.iter().all(|count| [0, 44].contains(count)), "{passed:?}");
            assert_eq!(passed.iter().sum::<usize>() / 44, expected);
        }
    }

    /// Offers each group's (bytes, bits per second) for 10 s, and returns the bits per second that pass.
    fn passing(limit: u64, offered: &[(usize, u64)], seed: u64) -> Vec<(u64, u64)> {
        let mut limiter = limiter(limit);
        let (mut random, mut packets) = (fastrand::Rng::with_seed(seed), Vec::new());
        for (group, &(bytes, rate)) in offered.iter().enumerate() {
            let gap = 8e9 * bytes as f64 / rate as f64;
            let times = (0..(1e10 / gap) as u64).map(|n| (n as f64 + random.f64()) * gap);
            packets.extend(times.map(|at| (Time::from_nanos(at as u64), group, bytes)));
        }
        packets.sort();
        let mut found = vec![(0, 0); offered.len()];
        for (now, group, bytes) in packets {
            match limiter.admit(&packet(group as u8, bytes, false), Direction::Out, now) {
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
