//! How a stream's packets add up along one axis, such as time, and so how many a gap would hold.

const MAX_SAMPLES: usize = 64;
/// Fewer samples than this can lie on a line by chance.
const TELLING_SAMPLES: usize = 8;
/// A stream that never strays this many packets from a constant rate is steady.
const STEADY_PACKETS: f64 = 3.0;

#[derive(Clone, Copy, Default)]
pub struct Point {
    pub packets: i64,
    pub distance: i64,
}

/// The step in the sequence numbers that a gap should have.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub step: f64,
    pub error: f64,
    /// Whether enough of the stream has been seen to rely on `error`.
    pub is_founded: bool,
    pub is_steady: bool,
}

impl Estimate {
    pub fn covers(&self, step: i64) -> bool {
        (step as f64 - self.step).abs() <= self.error
    }
}

#[derive(Clone, Default)]
pub struct Trend {
    pub total: Point,
    /// Evenly spread over the points that were offered: one in `2^thinnings`.
    samples: Vec<Point>,
    thinnings: u32,
    offered: u64,
    latest: Point,
}

impl Trend {
    pub fn advance(&mut self, packets: i64, distance: i64) {
        self.total.packets = self.total.packets.saturating_add(packets);
        self.total.distance = self.total.distance.saturating_add(distance);
    }

    /// Offers the present point as a sample.
    pub fn mark(&mut self) {
        self.latest = self.total;
        if self.offered.trailing_zeros() >= self.thinnings {
            if self.samples.len() == MAX_SAMPLES {
                self.samples = self.samples.iter().copied().step_by(2).collect();
                self.thinnings += 1;
            }
            self.samples.push(self.total);
        }
        self.offered += 1;
    }

    /// Extends the mean rate over a gap. The error grows with how far the stream has strayed
    /// from that rate, and with how long the gap is beside what has been seen.
    pub fn estimate(&self, gap: f64) -> Option<Estimate> {
        let first = self.samples.first()?;
        let from_first = |point: &Point| {
            ((point.packets - first.packets) as f64, point.distance as f64 - first.distance as f64)
        };
        let (packets, span) = Some(from_first(&self.latest)).filter(|(_, span)| *span > 0.0)?;
        let rate = packets / span;
        let strayed = self.samples.iter().map(from_first);
        let wander = strayed.map(|(count, at)| (count - rate * at).abs()).fold(0.0, f64::max);
        let (gap, is_founded) = (gap.max(0.0), self.samples.len() >= TELLING_SAMPLES);
        Some(Estimate {
            step: rate * gap,
            error: 2.0 * (wander + 1.0) * (1.0 + gap / span),
            is_founded,
            is_steady: is_founded && wander < STEADY_PACKETS,
        })
    }
}
