//! Gives a link new keys, by a new handshake inside the old session.
//!
//! The child asks and the parent answers. The child changes over when it has the answer, and the
//! parent when the first datagram with the new keys comes.

use super::noise::Exchange;
use super::session::Session;
use super::wire::Renewal;
use crate::keys::{Keys, MAX_KEYS};
use crate::{KeyLife, Reason, Time};

/// How long the former keys are kept for datagrams that were overtaken, and how long at least if
/// the next renewal is waiting.
const OVERLAP: Time = Time::from_secs(5);
const MIN_OVERLAP: Time = Time::from_millis(250);
/// A link whose keys are not renewed ends when they are this much past their time or their count.
const MAX_DELAY: Time = Time::from_secs(600);
const MAX_WEAR_SCALE: u64 = 16;
/// A link whose shared key is withdrawn has this many timeouts for peers to find a way round it.
const WITHDRAWN_TIMEOUTS: u32 = 3;
/// A header has one byte of the epoch, which must tell the held ones apart.
const MAX_EPOCHS_AHEAD: u64 = 100;

enum Role {
    /// With the handshakes under way, one for each key, and their first messages.
    Child(Option<(Vec<Exchange>, Vec<Vec<u8>>)>),
    /// With its answer to the latest request.
    Parent(Option<Vec<u8>>),
}

pub struct Renewer {
    role: Role,
    life: KeyLife,
    /// This end's own, so that a neighbour cannot choose how long it outlasts its key.
    timeout: Time,
    /// The epoch in use, and the one that was last asked for.
    epoch: u64,
    asked_epoch: u64,
    renewed_at: Time,
    renewals: u64,
    /// One end's shared keys have changed since the last handshake.
    is_wanted: bool,
    /// The latest request found no shared key that both ends have.
    is_refused: bool,
    /// Since when the link rests on a shared key that is no longer valid here.
    withdrawn_at: Option<Time>,
    send_at: Time,
    /// Since when both ends use the current keys, while the former ones are held.
    overlaps_since: Option<Time>,
}

fn context(session: &Session, epoch: u64) -> Vec<u8> {
    [&b"renew"[..], &session.id, &epoch.to_be_bytes()].concat()
}

impl Renewer {
    pub fn new(is_child: bool, life: KeyLife, timeout: Time, now: Time) -> Self {
        Self {
            role: if is_child { Role::Child(None) } else { Role::Parent(None) },
            life,
            timeout,
            epoch: 0,
            asked_epoch: 0,
            renewed_at: now,
            renewals: 0,
            is_wanted: false,
            is_refused: false,
            withdrawn_at: None,
            send_at: now,
            overlaps_since: None,
        }
    }

    pub fn renewals(&self) -> u64 {
        self.renewals
    }

    /// Says whether the ends have no shared key in common, so that the link will soon end.
    pub fn is_doomed(&self) -> bool {
        self.is_refused
    }

    /// Says whether the link rests on a shared key that is no longer valid here.
    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn_at.is_some()
    }

    /// Returns when the link must end unless its keys are renewed.
    pub fn expires_at(&self, session: &Session) -> Time {
        if session.wear() / MAX_WEAR_SCALE > self.life.datagrams {
            return Time::ZERO;
        }
        let withdrawn = self.withdrawn_at.map(|at| at + self.timeout * WITHDRAWN_TIMEOUTS);
        withdrawn.unwrap_or(Time::MAX).min(self.renewed_at + self.life.time + MAX_DELAY)
    }

    /// Returns when a request is next sent.
    pub fn due(&self, session: &Session) -> Time {
        let is_urgent = self.is_wanted
            || self.withdrawn_at.is_some()
            || session.wear() >= self.life.datagrams
            || matches!(self.role, Role::Child(Some(_)));
        let due = if is_urgent {
            self.send_at
        } else {
            self.send_at.max(self.renewed_at + self.life.time)
        };
        match self.role {
            // Both ends hold only one former pair of keys.
            Role::Child(None) if session.has_previous() => {
                self.overlaps_since.map_or(Time::MAX, |since| due.max(since + MIN_OVERLAP))
            }
            _ => due,
        }
    }

    /// Has the link move to the newest shared key that both ends have.
    pub fn note_new_keys(&mut self) {
        self.is_wanted = true;
        if let Role::Child(attempt) = &mut self.role {
            *attempt = None;
        }
    }

    /// Catches up with a session that has changed over, and with the keys that are valid now.
    fn follow(&mut self, session: &mut Session, keys: &Keys, now: Time) {
        if session.epoch() != self.epoch {
            (self.epoch, self.renewed_at, self.overlaps_since) = (session.epoch(), now, None);
            self.renewals += 1;
        }
        let is_withdrawn = session.key().is_some_and(|key| keys.get(key).is_none());
        self.withdrawn_at = is_withdrawn.then(|| self.withdrawn_at.unwrap_or(now));
        if session.is_overlapping() && now >= *self.overlaps_since.get_or_insert(now) + OVERLAP {
            session.forget_previous();
            self.overlaps_since = None;
        }
    }

    /// Returns the message that is due, if any, and when there is more to do.
    pub fn advance(
        &mut self,
        session: &mut Session,
        keys: &Keys,
        retry_gap: Time,
        now: Time,
    ) -> (Option<Renewal>, Time) {
        self.follow(session, keys, now);
        let message = (now >= self.due(session)).then(|| {
            self.send_at = now + retry_gap;
            let Role::Child(attempt) = &mut self.role else {
                return Renewal::Wanted { epoch: self.epoch };
            };
            let (_, messages) = attempt.get_or_insert_with(|| {
                (self.asked_epoch, self.is_wanted) = (self.asked_epoch + 1, false);
                let context = context(session, self.asked_epoch);
                keys.newest_first().map(|key| Exchange::begin(keys, key, &context, &[])).unzip()
            });
            Renewal::Request { epoch: self.asked_epoch, messages: messages.clone() }
        });
        let forget_at = self.overlaps_since.map_or(Time::MAX, |since| since + OVERLAP);
        (message, self.due(session).min(forget_at))
    }

    /// Takes the neighbour's message, and returns the reply to it.
    pub fn handle(
        &mut self,
        message: Renewal,
        session: &mut Session,
        keys: &Keys,
    ) -> Result<Option<Renewal>, Reason> {
        match (&mut self.role, message) {
            (Role::Parent(answer), Renewal::Request { epoch, messages }) => {
                if epoch <= session.epoch() || epoch < self.asked_epoch {
                    return Ok(None);
                }
                if epoch - session.epoch() > MAX_EPOCHS_AHEAD || messages.len() > MAX_KEYS {
                    return Err(Reason::Malformed);
                }
                if epoch > self.asked_epoch || answer.is_none() {
                    let accepted = Exchange::accept(keys, &context(session, epoch), &messages);
                    *answer = accepted.ok().and_then(|(exchange, _)| {
                        let (message, ciphers) = exchange.answer(&[]);
                        session.prepare(epoch, ciphers?);
                        Some(message)
                    });
                    (self.asked_epoch, self.is_refused) = (epoch, answer.is_none());
                    self.is_wanted &= self.is_refused;
                }
                return Ok(Some(Renewal::Answer { epoch, message: answer.clone() }));
            }
            (Role::Child(attempt), Renewal::Answer { epoch, message }) => {
                let Some((exchanges, _)) = attempt.as_mut().filter(|_| epoch == self.asked_epoch)
                else {
                    return Ok(None);
                };
                self.is_refused = message.is_none();
                if let Some(message) = message {
                    let mut each = exchanges.iter_mut();
                    let ciphers = each.find_map(|exchange| exchange.finish(&message).ok()?.1);
                    session.prepare(epoch, ciphers.ok_or(Reason::Forged)?);
                    session.change_over();
                    *attempt = None;
                }
            }
            (Role::Child(attempt), Renewal::Wanted { epoch }) => {
                self.is_wanted |= attempt.is_none() && epoch == session.epoch();
            }
            _ => return Err(Reason::Unsolicited),
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::super::wire::{self, Header, Kind};
    use super::*;

    const LIFE: KeyLife = KeyLife { time: Time::from_secs(1), datagrams: 1000 };
    const TIMEOUT: Time = Time::from_millis(100);

    fn ends(keys: &Keys) -> [(Renewer, Session); 2] {
        let [child, parent] = Session::pair(keys);
        [(true, child), (false, parent)]
            .map(|(is_child, session)| (Renewer::new(is_child, LIFE, TIMEOUT, Time::ZERO), session))
    }

    #[test]
    fn keys_that_are_never_renewed_end_the_link() {
        let keys = Keys::numbered(&[1]);
        let [_, (mut renewer, mut session)] = ends(&keys);
        assert_eq!(renewer.expires_at(&session), LIFE.time + MAX_DELAY);
        renewer.advance(&mut session, &Keys::numbered(&[2]), TIMEOUT, TIMEOUT);
        assert_eq!(renewer.expires_at(&session), TIMEOUT * 4);
        (0..17_000).for_each(|_| session.seal(Kind::Records, &[], &mut Vec::new()));
        assert_eq!(renewer.expires_at(&session), Time::ZERO);
    }

    /// Only a neighbour with the key can send these, so the simulation's fuzzing cannot reach them.
    #[test]
    fn mangled_and_repeated_messages_upset_neither_end() {
        let (mut random, keys) = (fastrand::Rng::with_seed(1), Keys::numbered(&[1, 2]));
        let (mut renewals, mut refused) = (0, 0);
        for _ in 0..30 {
            let (mut ends, mut tape) = (ends(&keys), Vec::new());
            for now in (0..100).map(|step| TIMEOUT * step) {
                for (from, (renewer, session)) in ends.iter_mut().enumerate() {
                    let (message, _) = renewer.advance(session, &keys, TIMEOUT, now);
                    tape.extend(message.map(|message| (1 - from, wire::encode(&message))));
                }
                let [(_, child), (_, parent)] = &mut ends;
                for _ in 0..2 {
                    let mut datagram = Vec::new();
                    child.seal(Kind::Records, &[], &mut datagram);
                    let _ = parent.open(&Header::of(&datagram).unwrap(), &mut datagram);
                    std::mem::swap(child, parent);
                }
                for _ in 0..4.min(tape.len()) {
                    let latest = tape.len().saturating_sub(3)..tape.len();
                    let (mut to, mut bytes) = tape[random.usize(latest)].clone();
                    let place = random.usize(..bytes.len().min(2 << random.clone().u8(..7)));
                    match random.u8(..8) {
                        0 => bytes[place] = random.u8(..),
                        1 => drop(bytes.splice(place..place, [0xff; 9].into_iter().chain([1]))),
                        2 => to = 1 - to,
                        _ => {}
                    }
                    let (renewer, session) = &mut ends[to];
                    match wire::decode(&bytes).and_then(|it| renewer.handle(it, session, &keys)) {
                        Ok(reply) => tape.extend(reply.map(|it| (1 - to, wire::encode(&it)))),
                        Err(_) => refused += 1,
                    }
                }
            }
            renewals += ends[1].0.renewals();
        }
        assert!(renewals > 30 && refused > 300, "{renewals} and {refused}");
    }
}
