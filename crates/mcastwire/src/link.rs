//! The fate of each frame: netem's loss, duplication, corruption and delay, then a rate limit.

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::time::Duration;

const DEFAULT_QUEUE: usize = 1000;
const MAX_HELD_BYTES: usize = 512 << 20;
/// What holding a frame costs beyond its bytes.
const BOOKKEEPING_BYTES: usize = 64;
const TARDY: Duration = Duration::from_millis(2);

#[derive(Serialize, Deserialize, Default, Clone)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    delay_s: f64,
    jitter_s: f64,
    loss: f64,
    /// Mean length of a run of losses. Without it, losses are independent.
    burst: Option<f64>,
    duplicate: f64,
    corrupt: f64,
    reorder: f64,
    rate_bps: Option<f64>,
    queue: Option<usize>,
}

#[derive(Serialize, Default)]
pub struct Counters {
    pub lost: u64,
    pub corrupted: u64,
    /// Dropped at the rate limit's queue.
    pub overflowed: u64,
    /// Dropped for want of memory or of room in the socket, which no setting asked for.
    pub refused: u64,
    pub departed: u64,
    /// Departed frames that left more than 2 ms after their time.
    pub tardy: u64,
    /// Departed frames that the link refused, as when it is down or its own queue is full.
    pub unsent: u64,
}

impl Counters {
    pub fn note_departure(&mut self, lateness: Duration) {
        self.departed += 1;
        self.tardy += u64::from(lateness > TARDY);
    }
}

fn happens(random: &mut Rng, chance: f64) -> bool {
    chance > 0.0 && random.f64() < chance
}

/// Times are counted from any fixed instant.
pub struct Link {
    settings: Settings,
    pub counters: Counters,
    seed: u64,
    /// A generator for each length of frame, so that a daemon's messages do not shift a stream's fates.
    randoms: BTreeMap<usize, Rng>,
    is_losing: bool,
    /// By due time, then by order of arrival.
    delayed: BinaryHeap<Reverse<(Duration, u64, Vec<u8>)>>,
    arrivals: u64,
    queued: VecDeque<(Duration, Vec<u8>)>,
    held_bytes: usize,
}

impl Link {
    pub fn new(seed: u64) -> Self {
        Self {
            settings: Settings::default(),
            counters: Counters::default(),
            seed,
            randoms: BTreeMap::new(),
            is_losing: false,
            delayed: BinaryHeap::new(),
            arrivals: 0,
            queued: VecDeque::new(),
            held_bytes: 0,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Applies new settings. Frames under way keep the times that they were given.
    pub fn configure(&mut self, new: Settings) -> Result<(), String> {
        let ranges = [
            ("delay_s", new.delay_s, 0.0, 3600.0),
            ("jitter_s", new.jitter_s, 0.0, new.delay_s),
            ("loss", new.loss, 0.0, 1.0),
            ("burst", new.burst.unwrap_or(1.0), 1.0, 1e6),
            ("duplicate", new.duplicate, 0.0, 1.0),
            ("corrupt", new.corrupt, 0.0, 1.0),
            ("reorder", new.reorder, 0.0, 1.0),
            ("rate_bps", new.rate_bps.unwrap_or(1.0), 1.0, 1e12),
        ];
        match ranges.iter().find(|(_, value, least, most)| !(least..=most).contains(&value)) {
            Some((name, _, least, most)) => Err(format!("{name} must be from {least} to {most}")),
            None => {
                self.settings = new;
                Ok(())
            }
        }
    }

    /// Begins the random choices anew, in or out of a burst as likely as at any other moment.
    pub fn reseed(&mut self, seed: u64) {
        self.seed = seed;
        self.randoms.clear();
        self.is_losing = happens(&mut Rng::with_seed(!seed), self.settings.loss);
    }

    /// Returns bytes of the frames that are under way or waiting.
    pub fn backlog(&self) -> usize {
        self.held_bytes - BOOKKEEPING_BYTES * (self.delayed.len() + self.queued.len())
    }

    /// Says whether the next frame is lost.
    ///
    /// In Gilbert's model every frame is lost during a burst, and none outside.
    fn loses(&mut self, random: &mut Rng) -> bool {
        let Settings { loss, burst, .. } = self.settings;
        self.is_losing = match burst {
            None => happens(random, loss),
            Some(burst) if self.is_losing => !happens(random, 1.0 / burst),
            Some(burst) => happens(random, loss / (1.0 - loss) / burst),
        };
        self.is_losing
    }

    /// Takes a frame, and says whether it was lost on a link that can overflow or corrupt too.
    pub fn offer(&mut self, frame: &[u8], now: Duration) -> bool {
        let first = || Rng::with_seed(self.seed ^ frame.len() as u64).fork();
        let random = &mut self.randoms.entry(frame.len()).or_insert_with(first).fork();
        // As in netem: a loss cancels a duplication, and a copy runs the risk of loss again.
        let copies = match (happens(random, self.settings.duplicate), self.loses(random)) {
            (false, true) => 0,
            (true, false) if !self.loses(random) => 2,
            _ => 1,
        };
        self.counters.lost += u64::from(copies == 0);
        for _ in 0..copies {
            self.delay(frame.to_vec(), now, random);
        }
        copies == 0 && (self.settings.rate_bps.is_some() || self.settings.corrupt > 0.0)
    }

    fn delay(&mut self, mut frame: Vec<u8>, now: Duration, random: &mut Rng) {
        if self.held_bytes > MAX_HELD_BYTES {
            self.counters.refused += 1;
            return;
        }
        let Settings { delay_s, jitter_s, corrupt, reorder, .. } = self.settings;
        if !frame.is_empty() && happens(random, corrupt) {
            let bit = random.usize(..frame.len() * 8);
            frame[bit / 8] ^= 1 << (bit % 8);
            self.counters.corrupted += 1;
        }
        let varied_s = delay_s + jitter_s * (2.0 * random.f64() - 1.0);
        let delay_s = if happens(random, reorder) { 0.0 } else { varied_s.max(0.0) };
        self.held_bytes += frame.len() + BOOKKEEPING_BYTES;
        self.arrivals += 1;
        self.delayed.push(Reverse((now + Duration::from_secs_f64(delay_s), self.arrivals, frame)));
    }

    fn dues(&self) -> [Option<Duration>; 2] {
        [
            self.queued.front().map(|(due, _)| *due),
            self.delayed.peek().map(|Reverse((due, ..))| *due),
        ]
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.dues().into_iter().flatten().min()
    }

    /// Takes the next frame whose time has come, with that time.
    ///
    /// Events are replayed in their order, so a late call delays frames but changes neither the
    /// rate nor what the queue drops.
    pub fn take_due(&mut self, now: Duration) -> Option<(Duration, Vec<u8>)> {
        loop {
            let due = self.next_due().filter(|due| *due <= now)?;
            if self.dues()[0] == Some(due) {
                let (due, frame) = self.queued.pop_front()?;
                self.held_bytes -= frame.len() + BOOKKEEPING_BYTES;
                return Some((due, frame));
            }
            let Reverse((_, _, frame)) = self.delayed.pop()?;
            let Settings { rate_bps, queue, .. } = self.settings;
            if rate_bps.is_some() && self.queued.len() >= queue.unwrap_or(DEFAULT_QUEUE) {
                self.held_bytes -= frame.len() + BOOKKEEPING_BYTES;
                self.counters.overflowed += 1;
                continue;
            }
            let begins = self.queued.back().map_or(due, |last| last.0.max(due));
            let takes = rate_bps.map_or(0.0, |rate| frame.len() as f64 * 8.0 / rate);
            self.queued.push_back((begins + Duration::from_secs_f64(takes), frame));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNT: u32 = 50_000;

    /// Offers a frame of 125 bytes each millisecond, and returns (number, delay in ms) as they leave.
    fn cross(seed: u64, settings: &str) -> (Vec<(u32, f64)>, Counters) {
        let mut link = Link::new(seed);
        link.configure(serde_json::from_str(settings).unwrap()).unwrap();
        for number in 0..COUNT {
            let frame: Vec<u8> = number.to_be_bytes().into_iter().chain([0; 121]).collect();
            link.offer(&frame, Duration::from_millis(number.into()));
        }
        let left = std::iter::from_fn(|| link.take_due(Duration::MAX)).map(|(due, frame)| {
            let number = u32::from_be_bytes(frame[..4].try_into().unwrap());
            (number, due.as_secs_f64() * 1e3 - f64::from(number))
        });
        let left = left.collect();
        assert_eq!(link.held_bytes, 0);
        (left, link.counters)
    }

    fn near(found: f64, wanted: f64, tolerance: f64) -> bool {
        (found - wanted).abs() <= tolerance
    }

    #[test]
    fn delay_alone_keeps_every_frame_and_their_order() {
        let (left, _) = cross(1, r#"{"delay_s": 5}"#);
        assert!(left.iter().map(|(number, _)| *number).eq(0..COUNT));
        assert!(left.iter().all(|(_, delay_ms)| near(*delay_ms, 5000.0, 1e-6)));
    }

    #[test]
    fn a_seed_repeats_its_losses() {
        let lossy = r#"{"loss": 0.1}"#;
        assert_eq!(cross(1, lossy).0, cross(1, lossy).0);
        assert_ne!(cross(1, lossy).0, cross(2, lossy).0);
    }

    #[test]
    fn a_new_seed_decides_a_streams_fates_whatever_came_before_or_comes_between() {
        let fates = |seed, before: usize, between: usize| {
            let mut link = Link::new(before as u64);
            link.configure(serde_json::from_str(r#"{"loss": 0.3}"#).unwrap()).unwrap();
            (0..before).for_each(|_| _ = link.offer(&[0; 100], Duration::ZERO));
            link.reseed(seed);
            Vec::from_iter((0..200).map(|_| {
                (0..between).for_each(|_| _ = link.offer(&[0; 60], Duration::ZERO));
                let lost = link.counters.lost;
                link.offer(&[0; 100], Duration::ZERO);
                link.counters.lost > lost
            }))
        };
        assert_eq!(fates(1, 0, 0), fates(1, 7, 3));
        assert_ne!(fates(1, 0, 0), fates(2, 0, 0));
    }

    #[test]
    fn bursts_keep_the_loss_and_have_their_mean_length() {
        let (left, counters) = cross(1, r#"{"loss": 0.1, "burst": 5}"#);
        let runs = left.windows(2).filter(|pair| pair[1].0 > pair[0].0 + 1).count();
        assert!(near(counters.lost as f64, 5000.0, 600.0));
        assert!(near(counters.lost as f64 / runs as f64, 5.0, 0.5));
    }

    #[test]
    fn jitter_is_even_and_reordered_frames_skip_the_delay() {
        let (left, _) = cross(1, r#"{"delay_s": 0.01, "jitter_s": 0.002, "reorder": 0.2}"#);
        let share = |from, to| {
            left.iter().filter(|(_, delay_ms)| (from..to).contains(delay_ms)).count() as f64
                / f64::from(COUNT)
        };
        assert!(near(share(-0.1, 0.1), 0.2, 0.01));
        assert!(near(share(8.0, 9.0), 0.2, 0.01) && near(share(8.0, 12.0), 0.8, 0.01));
    }

    #[test]
    fn a_full_queue_drops_what_the_rate_cannot_carry_whatever_the_delay() {
        let (left, counters) = cross(1, r#"{"rate_bps": 500000, "queue": 10, "delay_s": 1}"#);
        assert!(near(counters.overflowed as f64, 25_000.0, 11.0));
        assert!(near(left[0].1, 1002.0, 1e-6) && near(left[20_000].1, 1020.0, 1.1));
    }

    #[test]
    fn impossible_settings_are_refused() {
        for bad in
            [r#"{"loss": 2}"#, r#"{"delay_s": -1}"#, r#"{"jitter_s": 1}"#, r#"{"rate_bps": 0}"#]
        {
            assert!(Link::new(0).configure(serde_json::from_str(bad).unwrap()).is_err(), "{bad}");
        }
    }
}
