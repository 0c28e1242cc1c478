//! A capture's flows, with one for each place at which a stream was seen.

use super::frames::Headers;
use super::repeats::Repeats;
use super::routes::Routes;
use super::sides::{Recent, Sides};
use crate::output::Warning;
use crate::payload::{ByFlow, FlowFigures, FlowId, Hints, Payload};

struct Stream {
    repeats: Repeats,
    sides: Sides,
}

pub struct Places {
    hints: Hints,
    streams: ByFlow<Stream>,
    recent: Recent,
}

impl Places {
    pub fn new(hints: Hints) -> Self {
        Self { hints, streams: ByFlow::default(), recent: Recent::default() }
    }

    pub fn take(&mut self, id: FlowId, payload: Payload, headers: Headers) -> anyhow::Result<()> {
        let begin = |number| Stream {
            repeats: Repeats::default(),
            sides: Sides::new(number as u64, self.hints),
        };
        let Stream { repeats, sides } = self.streams.entry(id, begin)?;
        let mut pass_on =
            |payload: Payload, headers: &Headers| sides.take(payload, headers, &mut self.recent);
        if headers.lacks_interface {
            repeats.take(payload, &headers, pass_on);
        } else {
            pass_on(payload, &headers);
        }
        Ok(())
    }

    pub fn figures(mut self, routes: &Routes) -> Vec<FlowFigures> {
        let mut all = Vec::new();
        for (id, Stream { mut repeats, mut sides }) in self.streams.into_flows() {
            repeats.finish(|payload, headers| sides.take(payload, headers, &mut self.recent));
            let flows = sides.into_flows();
            let ways: Vec<_> = flows.iter().map(|(way, _)| *way).collect();
            for (way, flow) in flows {
                let mut figures = flow.figures(id, true);
                figures.via = routes.describe(way.route);
                if ways.iter().filter(|other| other.route == way.route).count() > 1 {
                    figures.via.extend(
                        (way.outer_ttl > 0).then(|| format!("outer TTL {}", way.outer_ttl)),
                    );
                    figures.via.push(format!("TTL {}", way.ttl));
                }
                if repeats.removed > 0 {
                    let message = format!(
                        "The capture has its packets more than once, as for a bridge and its port, and {} \
                        repeats are left out. tcpdump -y LINUX_SLL2 keeps the interfaces apart.",
                        repeats.removed
                    );
                    figures.warnings.push(Warning::new("repeats", message));
                }
                all.push(figures);
            }
        }
        all
    }
}
