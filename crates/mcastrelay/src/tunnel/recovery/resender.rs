//! The sending end of recovery: keeps what it has sent while there is time to send it again.

use super::{MAX_BUFFER_BYTES, Payload};
use crate::Time;
use crate::config::Recovery;
use crate::tunnel::wire::{Control, Run};
use std::collections::VecDeque;

/// What may be resent beyond the share, so that a thin stream survives a burst of loss.
const RESERVE_BYTES: usize = 64 << 10;
/// Requests that are this close together are copies of one.
const SAME_REQUEST: Time = Time::from_millis(1);

struct Kept {
    payload: Payload<Box<[u8]>>,
    dscp: u8,
    sent_at: Time,
    may_resend_at: Time,
}

pub struct Resender {
    settings: Recovery,
    /// The number of the first that is kept.
    oldest: u64,
    kept: VecDeque<Kept>,
    kept_bytes: usize,
    /// In hundredths of a byte.
    credit: usize,
    /// When to say how far the numbers have come. No later datagram shows that the last were lost.
    note_at: Time,
}

impl Resender {
    pub fn new(settings: Recovery) -> Self {
        let (kept, credit) = (VecDeque::new(), 100 * RESERVE_BYTES);
        Self { settings, oldest: 0, kept, kept_bytes: 0, credit, note_at: Time::MAX }
    }

    fn next(&self) -> u64 {
        self.oldest + self.kept.len() as u64
    }

    pub fn due(&self) -> Time {
        self.note_at
    }

    fn expire(&mut self, now: Time) {
        while let Some(first) = self.kept.front() {
            let has_time =
                first.payload.spent + now.saturating_sub(first.sent_at) < self.settings.time;
            if has_time && self.kept_bytes <= MAX_BUFFER_BYTES {
                break;
            }
            self.kept_bytes -= first.payload.held_bytes();
            self.kept.pop_front();
            self.oldest += 1;
        }
    }

    /// Keeps a datagram that is sent for the first time, and returns its number.
    ///
    /// `overhead_bytes` is what its headers add on the wire.
    pub fn keep(
        &mut self,
        payload: Payload<&[u8]>,
        dscp: u8,
        overhead_bytes: usize,
        now: Time,
    ) -> u64 {
        let (number, share) = (self.next(), usize::from(self.settings.share_percent));
        self.kept_bytes += payload.held_bytes();
        let kept = Kept { payload: payload.copied(), dscp, sent_at: now, may_resend_at: now };
        self.kept.push_back(kept);
        self.expire(now);
        // A long time without loss must not save up for a flood.
        let most = 100 * RESERVE_BYTES + share * self.kept_bytes;
        self.credit = (self.credit + share * (payload.bytes.len() + overhead_bytes)).min(most);
        self.note_at = now + self.settings.time / 10;
        number
    }

    fn note(&self) -> Control {
        Control::Sent { oldest: self.oldest, next: self.next() }
    }

    /// Returns the note on the last datagram if it is due.
    pub fn poll_note(&mut self, retry_gap: Time, now: Time) -> Option<Control> {
        self.expire(now);
        if now < self.note_at {
            return None;
        }
        self.note_at = if self.kept.is_empty() { Time::MAX } else { now + retry_gap };
        Some(self.note())
    }

    /// Notes that the other end knows of all numbers below `known`, and so asks by itself.
    pub fn acknowledge(&mut self, known: u64) {
        if known >= self.next() {
            self.note_at = Time::MAX;
        }
    }

    /// Resends what is asked for, as far as the share allows.
    ///
    /// Returns how many it refused, and a note if some are too old to wait for.
    pub fn resend(
        &mut self,
        runs: &[Run],
        overhead_bytes: usize,
        now: Time,
        mut send: impl FnMut(u64, Payload<&[u8]>, u8),
    ) -> (u64, Option<Control>) {
        self.expire(now);
        let mut refused = 0;
        for run in runs {
            let end = run.first.saturating_add(run.count).min(self.next());
            for number in run.first.max(self.oldest)..end {
                let kept = &mut self.kept[(number - self.oldest) as usize];
                let spent = kept.payload.spent + now.saturating_sub(kept.sent_at);
                if now < kept.may_resend_at || spent >= self.settings.time {
                    continue;
                }
                kept.may_resend_at = now + SAME_REQUEST;
                match self.credit.checked_sub(100 * (kept.payload.bytes.len() + overhead_bytes)) {
                    None => refused += 1,
                    Some(left) => {
                        self.credit = left;
                        send(number, Payload { spent, ..kept.payload.borrowed() }, kept.dscp);
                    }
                }
            }
        }
        (refused, runs.iter().any(|run| run.first < self.oldest).then(|| self.note()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAYLOAD: Payload<&[u8]> =
        Payload { bytes: &[7; 950], is_piece: false, spent: Time::ZERO };

    #[test]
    fn one_who_asks_for_everything_gets_the_share_and_the_reserve() {
        let mut resender = Resender::new(Recovery { time: Time::from_secs(1), share_percent: 25 });
        let mut resent = 0;
        for millisecond in 0..2000 {
            let now = Time::from_millis(millisecond);
            resender.keep(PAYLOAD, 0, 50, now);
            resender.resend(&[Run { first: 0, count: u64::MAX }], 50, now, |_, _, _| resent += 1);
        }
        assert_eq!(resent, 2000 / 4 + RESERVE_BYTES / 1000);
    }

    #[test]
    fn its_buffer_is_bounded_in_bytes_and_in_time() {
        let mut resender = Resender::new(Recovery { time: Time::from_secs(1), share_percent: 25 });
        (0..40_000).for_each(|_| _ = resender.keep(PAYLOAD, 0, 50, Time::ZERO));
        assert_eq!(resender.kept.len(), MAX_BUFFER_BYTES / PAYLOAD.held_bytes());
        resender.poll_note(Time::ZERO, Time::from_secs(1));
        assert_eq!((resender.kept_bytes, resender.oldest), (0, 40_000));
    }
}
