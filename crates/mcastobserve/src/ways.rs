//! The ways on which a flow's packets have been seen, as a tree that begins at the sender.

use crate::layout::Step;
use hdrhistogram::Histogram;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// A way is known by its last link. The way of no links is the sender itself.
pub type WayId = u32;
pub const AT_SENDER: WayId = 0;

/// Times, with percentiles that are right to 1 %.
struct Times {
    histogram: Histogram<u64>,
    least_ns: i64,
    most_ns: i64,
    sum_ns: i128,
}

#[derive(Serialize)]
struct Spread {
    count: u64,
    min: f64,
    p50: f64,
    mean: f64,
    p90: f64,
    p99: f64,
    max: f64,
}

impl Times {
    fn add(times: &mut Option<Self>, time_ns: i64) {
        let times = times.get_or_insert_with(|| Self {
            histogram: Histogram::new(2).expect("two digits are allowed"),
            least_ns: time_ns,
            most_ns: time_ns,
            sum_ns: 0,
        });
        // Between two hosts a time can be below 0, by the error of their clocks.
        let _ = times.histogram.record(time_ns.max(0) as u64);
        (times.least_ns, times.most_ns) = (times.least_ns.min(time_ns), times.most_ns.max(time_ns));
        times.sum_ns += i128::from(time_ns);
    }

    fn spread_us(&self) -> Spread {
        let (count, in_us) = (self.histogram.len(), |time_ns: i64| time_ns as f64 / 1e3);
        let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|share| {
            let time_ns = self.histogram.median_equivalent(self.histogram.value_at_quantile(share));
            in_us((time_ns as i64).clamp(self.least_ns, self.most_ns))
        });
        let mean = in_us((self.sum_ns / i128::from(count.max(1))) as i64);
        Spread { count, min: in_us(self.least_ns), p50, mean, p90, p99, max: in_us(self.most_ns) }
    }
}

/// A way's last link, and the packets that came out of it.
pub struct Way {
    before: WayId,
    step: Step,
    is_tcp: bool,
    packets: u64,
    frames: u64,
    bytes: u64,
    /// The packets of which more than one copy had been sent to the tunnel's far peer.
    spared: u64,
    /// In the link's first node, on the link, and since the sender.
    times: [Option<Times>; 3],
}

impl Way {
    pub fn add(&mut self, frames: u16, bytes: u32, has_spare: bool) {
        self.packets += 1;
        self.frames += u64::from(frames);
        self.bytes += u64::from(bytes);
        self.spared += u64::from(has_spare);
    }

    pub fn add_times(&mut self, times_ns: [Option<i64>; 3]) {
        for (times, time_ns) in self.times.iter_mut().zip(times_ns) {
            if let Some(time_ns) = time_ns {
                Times::add(times, time_ns);
            }
        }
    }
}

#[derive(Serialize)]
pub struct WayReport {
    before: WayId,
    #[serde(flatten)]
    step: Step,
    is_tcp: bool,
    packets: u64,
    frames: u64,
    bytes: u64,
    spared: u64,
    in_node_us: Option<Spread>,
    on_link_us: Option<Spread>,
    so_far_us: Option<Spread>,
}

/// A flood that goes round in circles would otherwise have ever more.
const MOST_WAYS: usize = 100_000;

#[derive(Default)]
pub struct Ways {
    /// The first is that with the id 1.
    all: Vec<Way>,
    ids: FxHashMap<(WayId, Step, bool), WayId>,
}

impl Ways {
    pub fn extend(&mut self, before: WayId, step: Step, is_tcp: bool) -> Option<(WayId, &mut Way)> {
        let id = match self.ids.get(&(before, step, is_tcp)) {
            Some(id) => *id,
            None if self.all.len() == MOST_WAYS => return None,
            None => {
                self.all.push(Way {
                    before,
                    step,
                    is_tcp,
                    packets: 0,
                    frames: 0,
                    bytes: 0,
                    spared: 0,
                    times: Default::default(),
                });
                *self.ids.entry((before, step, is_tcp)).or_insert(self.all.len() as WayId)
            }
        };
        Some((id, &mut self.all[id as usize - 1]))
    }

    pub fn steps(&self, mut id: WayId) -> Vec<Step> {
        let mut steps = Vec::new();
        while id != AT_SENDER {
            let way = &self.all[id as usize - 1];
            steps.push(way.step);
            id = way.before;
        }
        steps.reverse();
        steps
    }

    pub fn report(&self) -> Vec<WayReport> {
        let report = |way: &Way| {
            let [in_node_us, on_link_us, so_far_us] =
                way.times.each_ref().map(|times| times.as_ref().map(Times::spread_us));
            let Way { before, step, is_tcp, packets, frames, bytes, spared, .. } = *way;
            WayReport {
                before,
                step,
                is_tcp,
                packets,
                frames,
                bytes,
                spared,
                in_node_us,
                on_link_us,
                so_far_us,
            }
        };
        self.all.iter().map(report).collect()
    }
}
