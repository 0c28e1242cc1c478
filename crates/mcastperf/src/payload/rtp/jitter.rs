//! RFC 3550's interarrival jitter.

use super::packet::Packet;
use crate::payload::to_thousandths;

#[derive(Clone, Default)]
pub struct Jitter {
    previous: Option<Packet>,
    pub clock_rate: Option<u32>,
    estimate_s: f64,
    highest_s: f64,
    sum_s: f64,
    pairs: u64,
}

impl Jitter {
    pub fn take(&mut self, packet: &Packet) {
        let Some(rate) = packet.clock_rate else { return };
        let previous = self.previous.replace(*packet);
        let Some(previous) = previous.filter(|other| other.clock_rate == Some(rate)) else {
            return;
        };
        let sent_s = packet.ticks_from(previous.timestamp) as f64 / f64::from(rate);
        let difference_s = (packet.seconds_from(&previous) - sent_s).abs();
        self.estimate_s += (difference_s - self.estimate_s) / 16.0;
        self.highest_s = self.highest_s.max(self.estimate_s);
        self.sum_s += difference_s;
        self.pairs += 1;
        self.clock_rate = Some(rate);
    }

    /// Keeps the next packet from being compared with the last, whose clock was another.
    pub fn interrupt(&mut self) {
        self.previous = None;
    }

    /// Returns the last estimate, the mean difference and the highest estimate.
    pub fn microseconds(&self) -> [Option<f64>; 3] {
        [self.estimate_s, self.sum_s / self.pairs as f64, self.highest_s]
            .map(|time_s| (self.pairs > 0).then(|| to_thousandths(time_s * 1e6)))
    }
}
