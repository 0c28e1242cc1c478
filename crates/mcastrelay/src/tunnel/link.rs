//! One edge of the tree, as one of its ends sees it.

use super::mtu::{PathMtu, Try};
use super::outlet::Outlet;
use super::quality::Quality;
use super::recovery::{Reorderer, Resender, retry_gap};
use super::renewal::Renewer;
use super::session::Session;
use super::sync::Sync;
use super::window::Window;
use super::wire::{self, Beat, Control, Header, Lineage, Nonce, Renewal, Terms, is_same_address};
use crate::config::Recovery;
use crate::keys::Fingerprint;
use crate::tables::{Side, Tables, Topic};
use crate::tree::Delay;
use crate::{Config, Keys, Outbox, Path, PeerId, RECOVERY_TIMES, Reason, Time};

/// A fixed link has no alternative, and giving it up early would only add to an outage.
const FIXED_TIMEOUT_SCALE: u32 = 20;
const MAX_RENEWAL_GAP: Time = Time::from_secs(1);
const BYE_COPIES: usize = 3;
const MIN_RETRANSMIT_TIMEOUT: Time = Time::from_millis(30);

/// What the handshake settled.
pub struct LinkParams {
    pub peer: PeerId,
    pub path: Path,
    pub nonce: Nonce,
    /// At the parent: its half of the handshake, for a child that asks again.
    pub answer: Vec<u8>,
    pub leads_up: bool,
    pub is_fixed: bool,
    pub timeout: Time,
    pub delay: Time,
    pub theirs: Terms,
}

pub struct Link {
    pub outlet: Outlet,
    /// Present if both ends recover losses.
    pub reorderer: Option<Reorderer>,
    params: LinkParams,
    side: Side,
    /// Nothing is sent to a child until it has shown that it got the welcome.
    is_confirmed: bool,
    made_at: Time,
    heard_at: Time,
    /// Set for a former parent, which serves on until the new one does.
    ends_at: Option<Time>,
    delay: Delay,
    quality: Quality,
    recovery_time: Option<Time>,
    kernel_port: Option<u16>,
    /// Present with a secret key.
    renewer: Option<Renewer>,
    sync: Sync,
    window: Window,
    /// The neighbour's time in its last beat, and ours when that came.
    last_beat: Option<(u64, Time)>,
    beat_at: Time,
    sent_lineage: Option<Lineage>,
}

/// Returns the recovery that both ends want: the shorter time, and this end's share.
fn agreed_recovery(config: &Config, theirs: &Terms) -> Option<Recovery> {
    let (ours, their_time) = (config.recovery?, Time::from_millis(theirs.recovery_ms?.into()));
    Some(Recovery { time: ours.time.min(their_time).max(*RECOVERY_TIMES.start()), ..ours })
}

impl Link {
    /// `secret` is a number that nobody else can predict.
    pub fn new(
        params: LinkParams,
        session: Session,
        config: &Config,
        secret: u64,
        now: Time,
    ) -> Self {
        let recovery = agreed_recovery(config, &params.theirs);
        let renewer = session
            .key()
            .map(|_| Renewer::new(params.leads_up, config.key_life, config.timeout, now));
        let mtu = match config.probes_mtu {
            true => PathMtu::new(config.mtu, secret),
            false => PathMtu::fixed(config.mtu),
        };
        Self {
            side: if params.leads_up { Side::Above(session.id) } else { Side::Below(session.id) },
            outlet: Outlet::new(
                session,
                params.path,
                mtu,
                recovery.map(Resender::new),
                config.packs,
            ),
            reorderer: recovery.map(|recovery| Reorderer::new(recovery.time)),
            is_confirmed: params.leads_up,
            made_at: now,
            // The first word cannot come before a round trip has passed.
            heard_at: now + 2 * params.delay,
            ends_at: None,
            delay: Delay::of(params.delay),
            quality: Quality::new(2 * params.delay),
            recovery_time: recovery.map(|recovery| recovery.time),
            kernel_port: config.kernel_port.and(params.theirs.kernel_port),
            renewer,
            sync: Sync::default(),
            window: Window::new(0),
            last_beat: None,
            beat_at: now,
            sent_lineage: None,
            params,
        }
    }

    pub fn id(&self) -> wire::SessionId {
        self.session().id
    }

    fn session(&self) -> &Session {
        &self.outlet.sealer.session
    }

    /// Returns the shared key that the link rests on.
    pub fn key(&self) -> Option<Fingerprint> {
        self.session().key()
    }

    pub fn renewer(&self) -> Option<&Renewer> {
        self.renewer.as_ref()
    }

    /// Says whether the link will soon end, because its ends have no shared key in common.
    pub fn is_doomed(&self) -> bool {
        self.renewer().is_some_and(Renewer::is_doomed)
    }

    /// Returns when new keys are due, which each datagram brings nearer.
    pub fn renewal_due(&self) -> Time {
        self.renewer().map_or(Time::MAX, |renewer| renewer.due(self.session()))
    }

    pub fn note_new_keys(&mut self) {
        self.renewer.iter_mut().for_each(Renewer::note_new_keys);
    }

    pub fn handle_renewal(
        &mut self,
        message: Renewal,
        keys: &Keys,
        out: &mut Outbox,
    ) -> Result<(), Reason> {
        let renewer = self.renewer.as_mut().ok_or(Reason::Unsolicited)?;
        if let Some(reply) = renewer.handle(message, &mut self.outlet.sealer.session, keys)? {
            self.outlet.send_control(&Control::Renewal(reply), out);
        }
        // The parent changes over at the child's next datagram, so that should come soon.
        if self.params.leads_up && self.session().wear() == 0 {
            self.beat_at = Time::ZERO;
        }
        Ok(())
    }

    /// Sends the renewal's message if one is due, and returns when there is more to do.
    fn advance_renewal(&mut self, keys: &Keys, now: Time, out: &mut Outbox) -> Time {
        let retry_gap =
            self.retransmit_timeout().max(self.beat_interval() / 2).min(MAX_RENEWAL_GAP);
        let Some(renewer) = &mut self.renewer else { return Time::MAX };
        let (message, due) = renewer.advance(&mut self.outlet.sealer.session, keys, retry_gap, now);
        if let Some(message) = message {
            self.outlet.send_control(&Control::Renewal(message), out);
        }
        due
    }

    pub fn params(&self) -> &LinkParams {
        &self.params
    }

    pub fn side(&self) -> Side {
        self.side
    }

    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    pub fn is_retiring(&self) -> bool {
        self.ends_at.is_some()
    }

    pub fn made_at(&self) -> Time {
        self.made_at
    }

    pub fn heard_at(&self) -> Time {
        self.heard_at
    }

    /// Returns the time from which the link counts as silent, unless it is heard before.
    pub fn silent_at(&self) -> Time {
        self.heard_at + self.params.timeout
    }

    /// Returns the measured one-way delay.
    pub fn delay(&self) -> Time {
        self.delay.get()
    }

    /// Says whether the delay rests on more than a few round trips, which may all have been slow.
    pub fn knows_delay(&self) -> bool {
        self.delay.is_settled()
    }

    pub fn quality(&self) -> &Quality {
        &self.quality
    }

    pub fn recovery_time(&self) -> Option<Time> {
        self.recovery_time
    }

    /// Returns the port of the neighbour's VXLAN, if the kernels copy this link's packets.
    pub fn kernel_port(&self) -> Option<u16> {
        self.kernel_port
    }

    /// Starts to use the link, and queues all of the tables for the neighbour.
    pub fn confirm(&mut self, tables: &Tables) {
        self.is_confirmed = true;
        tables.topics().for_each(|topic| self.announce(topic));
    }

    /// Queues a topic whose value the neighbour must be told.
    pub fn announce(&mut self, topic: Topic) {
        self.sync.stale.insert(topic);
    }

    pub(super) fn retire(&mut self, ends_at: Time) {
        self.ends_at = Some(ends_at);
    }

    pub fn expires_at(&self) -> Time {
        let scale = if self.params.is_fixed && self.is_confirmed { FIXED_TIMEOUT_SCALE } else { 1 };
        let keys_end_at = self.renewer().map(|renewer| renewer.expires_at(self.session()));
        let ends_at = self.ends_at.unwrap_or(Time::MAX).min(keys_end_at.unwrap_or(Time::MAX));
        ends_at.min(self.heard_at + self.params.timeout * scale)
    }

    fn beat_interval(&self) -> Time {
        self.params.timeout / if self.params.is_fixed { 3 } else { 6 }
    }

    fn retransmit_timeout(&self) -> Time {
        MIN_RETRANSMIT_TIMEOUT + 3 * self.delay.get()
    }

    /// Returns the body of a datagram that is genuine and new.
    pub fn open<'a>(
        &mut self,
        from: Path,
        header: &Header,
        datagram: &'a mut [u8],
        now: Time,
    ) -> Result<&'a [u8], Reason> {
        let packet_bytes = (datagram.len() + self.params.path.header_bytes()) as u16;
        let body = self.outlet.sealer.session.open(header, datagram)?;
        self.window.admit(header.counter(), Reason::Replayed)?;
        self.quality.note_received(header.counter(), packet_bytes);
        // A neighbour with a new address may be heard and not hear, so that counts as silence.
        if is_same_address(from.remote, self.params.path.remote) {
            self.heard_at = self.heard_at.max(now);
        }
        Ok(body)
    }

    /// Returns what a beat says of the tree, unless a later one has overtaken it.
    pub fn handle_beat(&mut self, beat: &Beat, now: Time) -> Option<Lineage> {
        self.sync.acknowledge(beat.applied, now, self.retransmit_timeout());
        if self.last_beat.is_some_and(|(sent_us, _)| sent_us > beat.sent_us) {
            return None;
        }
        self.last_beat = Some((beat.sent_us, now));
        if let Some(round_trip) =
            beat.echo_us.and_then(|echo_us| now.checked_sub(Time::from_micros(echo_us)))
        {
            self.delay.add(round_trip / 2);
            self.quality.add_round_trip(round_trip);
        }
        self.quality.handle_report(&beat.arrivals, now);
        self.outlet.mtu.note_arrived(beat.arrivals.longest, now);
        Some(beat.lineage)
    }

    /// Says whether this is the batch to apply next. Any batch is answered with a beat.
    pub fn takes_batch(&mut self, number: u64, now: Time) -> bool {
        let is_next = number == self.sync.applied;
        self.sync.applied += u64::from(is_next);
        self.beat_at = now;
        is_next
    }

    /// Returns the probes of the path's MTU that are due.
    pub fn poll_mtu(&mut self, now: Time) -> Option<Try> {
        let round_trip = self.quality.round_trip().min(self.params.timeout);
        let doubt_time = 2 * self.beat_interval() + round_trip;
        let answer_time = self.params.timeout / 15 + 2 * round_trip;
        self.is_confirmed.then(|| self.outlet.mtu.poll(doubt_time, answer_time, now))?
    }

    fn send_beat(&mut self, lineage: Lineage, now: Time, out: &mut Outbox) {
        let held =
            |(sent_us, at): (u64, Time)| sent_us.saturating_add((now - at).as_micros() as u64);
        let (sent_us, echo_us) = (now.as_micros() as u64, self.last_beat.map(held));
        let (applied, arrivals) = (self.sync.applied, self.quality.report(now));
        let beat = Beat { sent_us, echo_us, applied, lineage, arrivals };
        self.outlet.send_control(&Control::Beat(beat), out);
        (self.beat_at, self.sent_lineage) = (now + self.beat_interval(), Some(lineage));
    }

    /// Sends recovery's requests and notes that are due, and returns when there are more.
    fn advance_recovery(&mut self, now: Time, out: &mut Outbox) -> Time {
        let (Some(allowed), Some(reorderer)) = (self.recovery_time, &mut self.reorderer) else {
            return Time::MAX;
        };
        let gap = retry_gap(allowed, 2 * self.delay.get(), self.quality.round_trip());
        reorderer.ask(gap, now, |request| self.outlet.send_control(request, out));
        self.outlet.advance(gap, now, out);
        reorderer.due().min(self.outlet.due())
    }

    /// Sends the control messages that are due, and returns when there is more to do.
    pub fn advance(
        &mut self,
        now: Time,
        lineage: Lineage,
        tables: &Tables,
        keys: &Keys,
        out: &mut Outbox,
    ) -> Time {
        if !self.is_confirmed {
            return self.expires_at();
        }
        let recovery_at = self.advance_recovery(now, out);
        let renewal_at = self.advance_renewal(keys, now, out);
        if now >= self.beat_at || self.sent_lineage != Some(lineage) {
            self.send_beat(lineage, now, out);
        }
        let sync_at = self.sync.advance(
            now,
            self.retransmit_timeout(),
            self.beat_interval() / 2,
            |topic| tables.export(topic, self.side),
            |batch| self.outlet.sealer.send_control(batch, out),
        );
        let due = self.beat_at.min(sync_at).min(recovery_at).min(renewal_at);
        due.min(self.outlet.mtu.due()).min(self.expires_at())
    }

    pub fn send_bye(&mut self, now: Time, out: &mut Outbox) {
        self.outlet.flush(now, out);
        for _ in 0..if self.is_confirmed { BYE_COPIES } else { 0 } {
            self.outlet.send_control(&Control::Bye, out);
        }
    }
}
