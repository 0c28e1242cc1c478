//! A tunnel's round trip, and its loss in each direction.

use super::wire::Arrivals;
use crate::Time;
use crate::status::Loss;

/// Recent loss is that of the last one to two such periods.
const PERIOD: Time = Time::from_secs(5);

/// Datagrams received, and datagrams sent up to the last that was.
#[derive(Default, Clone, Copy)]
struct Tally {
    received: u64,
    sent: u64,
}

#[derive(Default)]
struct LossMeter {
    total: Tally,
    /// The totals when the period before this began, and when this did.
    marks: [Tally; 2],
    marked_at: Time,
}

impl LossMeter {
    fn mark(&mut self, now: Time) {
        if now >= self.marked_at + PERIOD {
            (self.marks, self.marked_at) = ([self.marks[1], self.total], now);
        }
    }

    fn loss(&self) -> Loss {
        let sent = self.total.sent.saturating_sub(self.marks[0].sent);
        let received = self.total.received.saturating_sub(self.marks[0].received);
        Loss {
            received: self.total.received,
            lost: self.total.sent.saturating_sub(self.total.received),
            recent: (sent > 0).then(|| sent.saturating_sub(received) as f64 / sent as f64),
        }
    }
}

pub struct Quality {
    round_trip: Time,
    inbound: LossMeter,
    /// Known from the neighbour's first beat on.
    outbound: Option<LossMeter>,
    longest_since_report: u16,
}

impl Quality {
    pub fn new(round_trip: Time) -> Self {
        Self { round_trip, inbound: LossMeter::default(), outbound: None, longest_since_report: 0 }
    }

    /// Returns the round trip, with its queues. It rises at once and falls slowly.
    pub fn round_trip(&self) -> Time {
        self.round_trip
    }

    pub fn add_round_trip(&mut self, sample: Time) {
        self.round_trip = sample.max((self.round_trip + sample) / 2);
    }

    /// Counts a datagram that has not come before.
    pub fn note_received(&mut self, counter: u64, packet_bytes: u16) {
        let total = &mut self.inbound.total;
        (total.received, total.sent) =
            (total.received + 1, total.sent.max(counter.saturating_add(1)));
        self.longest_since_report = self.longest_since_report.max(packet_bytes);
    }

    /// Returns what a beat tells the neighbour.
    pub fn report(&mut self, now: Time) -> Arrivals {
        self.inbound.mark(now);
        let Loss { received, lost, .. } = self.inbound.loss();
        Arrivals { received, lost, longest: std::mem::take(&mut self.longest_since_report) }
    }

    pub fn handle_report(&mut self, report: &Arrivals, now: Time) {
        let outbound = self.outbound.get_or_insert_default();
        let sent = report.received.saturating_add(report.lost);
        outbound.total = Tally { received: report.received, sent };
        outbound.mark(now);
    }

    pub fn inbound(&self) -> Loss {
        self.inbound.loss()
    }

    pub fn outbound(&self) -> Option<Loss> {
        self.outbound.as_ref().map(LossMeter::loss)
    }
}
