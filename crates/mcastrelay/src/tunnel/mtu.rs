//! Finds the longest IP packet that a tunnel's path carries whole (RFC 8899).
//!
//! A try is a padded probe and then a short one. Only answers to the short ones tell a path that
//! is narrow from one that loses packets, and a lossy path taken for narrow would lose yet more.

use crate::Time;

pub const MIN_MTU: u16 = 576;
/// Tried first after a failure, as nearly every path has it.
const COMMON_MTU: u16 = 1280;
const TRY_GAP: Time = Time::from_millis(10);
/// A size is given up when loss alone is less likely than this to have taken all its probes.
const MAX_CHANCE: f64 = 1e-8;
/// After this many tries in a row without any answer, the path is down and shows nothing.
const SILENT_TRIES: u32 = 6;
const RAISE_AFTER: Time = Time::from_secs(60);

/// The probes to send now. The long one goes first, so that its answer comes first.
pub struct Try {
    pub size: u16,
    pub long_token: u64,
    pub short_token: u64,
}

struct Test {
    size: u16,
    serial: u64,
    tries: u32,
    answers: u32,
    unanswered_in_a_row: u32,
}

impl Test {
    fn has_failed(&self) -> bool {
        let lost = f64::from(self.tries.saturating_sub(self.answers));
        ((lost + 1.0) / f64::from(self.tries + 2)).powf(self.tries.into()) < MAX_CHANCE
    }
}

pub struct PathMtu {
    most: u16,
    in_use: u16,
    /// The size in use has been seen to pass.
    is_confirmed: bool,
    /// The least size that has failed since the search began.
    too_long: Option<u16>,
    test: Option<Test>,
    /// The first token of the next test. It begins at a number that others cannot guess.
    serial: u64,
    due: Time,
    /// When to try for more. Tests of the size in use do not put it off.
    raise_at: Option<Time>,
    /// The longest packet sent that the neighbour has not reported, and since when there is one.
    in_doubt: Option<(u16, Time)>,
}

impl PathMtu {
    /// Begins with the most that is allowed, and tests that at once.
    pub fn new(most: u16, first_token: u64) -> Self {
        let mut mtu = Self { serial: first_token, ..Self::fixed(most) };
        mtu.begin(most, Time::ZERO);
        mtu
    }

    /// Makes one that never probes.
    pub fn fixed(size: u16) -> Self {
        let (too_long, test, in_doubt, raise_at) = (None, None, None, None);
        let (is_confirmed, due) = (false, Time::MAX);
        Self {
            most: size,
            in_use: size,
            is_confirmed,
            too_long,
            test,
            serial: 0,
            due,
            raise_at,
            in_doubt,
        }
    }

    pub fn get(&self) -> u16 {
        self.in_use
    }

    /// Returns the size in use, once a packet that long is known to have passed.
    pub fn confirmed(&self) -> Option<u16> {
        self.is_confirmed.then_some(self.in_use)
    }

    pub fn due(&self) -> Time {
        self.due
    }

    fn begin(&mut self, size: u16, now: Time) {
        self.serial = self.serial.wrapping_add(2);
        let serial = self.serial;
        self.test = Some(Test { size, serial, tries: 0, answers: 0, unanswered_in_a_row: 0 });
        self.due = now;
    }

    /// Halves the range between what passes and what does not, or rests.
    fn search_on(&mut self, now: Time) {
        (self.test, self.in_doubt) = (None, None);
        match self.too_long {
            Some(too_long) if too_long > self.in_use + 1 => {
                self.begin((self.in_use + too_long) / 2, now);
            }
            _ if self.in_use < self.most => {
                self.due = *self.raise_at.get_or_insert(now + RAISE_AFTER)
            }
            _ => self.due = Time::MAX,
        }
    }

    fn fail(&mut self, size: u16, now: Time) {
        self.too_long = Some(size);
        if size > self.in_use {
            return self.search_on(now);
        }
        self.is_confirmed = false;
        self.in_use = if size > COMMON_MTU { COMMON_MTU } else { MIN_MTU };
        if size > MIN_MTU { self.begin(self.in_use, now) } else { self.search_on(now) }
    }

    fn pass(&mut self, size: u16, now: Time) {
        (self.in_use, self.is_confirmed) = (size, true);
        self.too_long = self.too_long.filter(|too_long| *too_long > size);
        self.search_on(now);
    }

    /// Takes the answer to a probe, and says whether the probe was one of ours.
    pub fn handle_answer(&mut self, token: u64, now: Time) -> bool {
        match &mut self.test {
            Some(test) if token == test.serial => {
                let size = test.size;
                self.pass(size, now);
            }
            Some(test) if token == test.serial.wrapping_add(1) => {
                (test.answers, test.unanswered_in_a_row) = (test.answers + 1, 0);
                self.due = now + TRY_GAP;
            }
            _ => {}
        }
        // Answers to the tests before may still be under way.
        self.serial.wrapping_add(1).wrapping_sub(token) < 64
    }

    pub fn note_sent(&mut self, size: u16, now: Time) {
        if size > MIN_MTU && self.is_confirmed {
            let (longest, _) = self.in_doubt.get_or_insert((size, now));
            *longest = size.max(*longest);
        }
    }

    /// Takes the neighbour's word that a packet of this size has lately arrived.
    pub fn note_arrived(&mut self, size: u16, now: Time) {
        let was_in_doubt = self.in_doubt.take_if(|(longest, _)| *longest <= size).is_some();
        // A full queue drops long probes and lets short ones in, so data is the better witness.
        let is_retesting = self.test.as_ref().is_some_and(|test| test.size == self.in_use);
        if was_in_doubt && is_retesting {
            self.search_on(now);
        }
    }

    /// Returns the try that is due. Packets in doubt for `doubt_time` have the size tested again.
    pub fn poll(&mut self, doubt_time: Time, answer_time: Time, now: Time) -> Option<Try> {
        if self.test.is_none() {
            if self.in_doubt.is_some_and(|(_, since)| now >= since + doubt_time) {
                self.begin(self.in_use, now);
            } else if now >= self.due {
                // One byte more shows whether there is anything to search for.
                (self.too_long, self.raise_at) = (Some(self.most + 1), None);
                self.begin(self.in_use + 1, now);
            }
        }
        let test = self.test.as_ref().filter(|_| now >= self.due)?;
        if test.has_failed() {
            self.fail(test.size, now);
        }
        let test = self.test.as_mut()?;
        if test.unanswered_in_a_row >= SILENT_TRIES {
            (test.tries, test.answers) = (0, 0);
        }
        test.tries += 1;
        test.unanswered_in_a_row += 1;
        self.due = now + answer_time * test.unanswered_in_a_row.min(SILENT_TRIES);
        let (long_token, short_token) = (test.serial, test.serial.wrapping_add(1));
        Some(Try { size: test.size, long_token, short_token })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the search over a path that loses this share of round trips, until it rests.
    fn search(mtu: &mut PathMtu, path: u16, loss: f64, seed: u64, now: &mut Time) -> Option<u16> {
        let mut random = fastrand::Rng::with_seed(seed);
        while let Some(probe) = mtu.poll(Time::from_secs(1), Time::from_millis(100), *now) {
            for (token, fits) in [(probe.long_token, probe.size <= path), (probe.short_token, true)]
            {
                if fits && random.f64() >= loss {
                    assert!(mtu.handle_answer(token, *now));
                }
            }
            if mtu.test.is_some() {
                *now = mtu.due();
            }
        }
        mtu.confirmed()
    }

    #[test]
    fn it_finds_every_size_to_the_byte_and_loss_does_not_mislead_it() {
        for (seed, path) in (0..).zip(MIN_MTU..=1600) {
            for loss in [0.0, 0.1, 0.3] {
                let found =
                    search(&mut PathMtu::new(1500, seed), path, loss, seed, &mut Time::default());
                assert_eq!(found, Some(path.min(1500)), "at a loss of {loss}");
            }
        }
    }

    #[test]
    fn it_follows_a_path_that_narrows_and_widens() {
        let (mut mtu, mut now) = (PathMtu::new(9000, u64::MAX - 2), Time::ZERO);
        assert_eq!(search(&mut mtu, 9000, 0.0, 1, &mut now), Some(9000));
        mtu.note_sent(1450, now);
        mtu.note_arrived(1450, now);
        now += Time::from_secs(1);
        assert_eq!(search(&mut mtu, 1400, 0.0, 1, &mut now), Some(9000));
        mtu.note_sent(1450, now);
        now += Time::from_secs(1);
        assert_eq!(search(&mut mtu, 1400, 0.0, 1, &mut now), Some(1400));
        // Meanwhile packets whose arrival is not reported have the size tested again and again.
        for _ in 0..7 {
            mtu.note_sent(1000, now);
            now += RAISE_AFTER / 6;
            search(&mut mtu, 9000, 0.0, 1, &mut now);
        }
        assert_eq!(mtu.confirmed(), Some(9000));
    }
}
