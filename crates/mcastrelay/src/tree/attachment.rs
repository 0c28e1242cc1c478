//! The request to become a peer's child: when it is repeated, and when it is given up.

use crate::tunnel::noise::Exchange;
use crate::tunnel::wire::Nonce;
use crate::{Path, PeerId, Time};

const MIN_RETRY_GAP: Time = Time::from_millis(20);

/// The peer that is asked, and what the handshake with it uses.
pub struct Candidate {
    pub id: PeerId,
    pub path: Path,
    pub delay: Time,
    pub cookie: u64,
    pub nonce: Nonce,
    pub exchange: Exchange,
    /// The exchange's first message.
    pub noise: Vec<u8>,
}

struct Attempt {
    candidate: Candidate,
    retry_at: Time,
    expires_at: Time,
}

/// At most one attempt to attach, with a timeout that grows as attempts fail.
#[derive(Default)]
pub struct Attachment {
    attempt: Option<Attempt>,
    failures: u32,
}

impl Attachment {
    pub fn is_pending(&self) -> bool {
        self.attempt.is_some()
    }

    pub fn candidate(&self) -> Option<&Candidate> {
        self.attempt.as_ref().map(|attempt| &attempt.candidate)
    }

    /// Returns when the request is next sent, or `None` without an attempt.
    pub fn retry_at(&self) -> Option<Time> {
        self.attempt.as_ref().map(|attempt| attempt.retry_at)
    }

    pub fn begin(&mut self, candidate: Candidate, link_timeout: Time, now: Time) {
        // A long way to the root makes its answer slow, and we cannot know how long that is.
        let timeout = (link_timeout / 3 + 8 * candidate.delay) * (1 + self.failures.min(7));
        self.attempt = Some(Attempt { candidate, retry_at: now, expires_at: now + timeout });
    }

    /// Returns the candidate if the request is due, and schedules the next one.
    pub fn poll_request(&mut self, link_timeout: Time, now: Time) -> Option<&Candidate> {
        let attempt = self.attempt.as_mut().filter(|attempt| now >= attempt.retry_at)?;
        attempt.retry_at = now + (MIN_RETRY_GAP + attempt.candidate.delay).min(link_timeout / 6);
        Some(&attempt.candidate)
    }

    /// Ends an attempt that has timed out, and says whether there was one.
    pub fn expire(&mut self, now: Time) -> bool {
        let has_expired = self.attempt.take_if(|attempt| attempt.expires_at <= now).is_some();
        if has_expired {
            self.failures = self.failures.saturating_add(1);
        }
        has_expired
    }

    /// Ends the attempt that has this nonce, and returns its candidate.
    pub fn take_answered(&mut self, nonce: Nonce) -> Option<Candidate> {
        let attempt = self.attempt.take_if(|attempt| attempt.candidate.nonce == nonce)?;
        Some(attempt.candidate)
    }

    /// Ends the attempt without counting a failure.
    pub fn abandon(&mut self) {
        self.attempt = None;
    }

    pub fn reset_backoff(&mut self) {
        self.failures = 0;
    }
}
