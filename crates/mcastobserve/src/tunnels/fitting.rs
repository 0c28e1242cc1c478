//! Fits the frames that a peer had into one tunnel's datagrams, by their lengths and times.

use super::framing::Framing;

/// A packet or a fragment, from when a peer had it.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub frame: usize,
    pub at_ns: i64,
    /// With its IP header.
    pub length: u16,
    pub flow: usize,
    /// Whether it came out of a tunnel at the far end, or beyond.
    pub came_out: bool,
}

/// A datagram, as its first peer sent it.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub at_ns: i64,
    /// Without the headers of IP and UDP or TCP.
    pub length: u16,
    pub has_arrived: bool,
}

/// The part of an offer that one datagram carries: from and to a share of its bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub offer: usize,
    pub from: u16,
    pub to: u16,
}

/// For each datagram, what it carries.
pub type Cargo = Vec<Vec<Part>>;

impl Part {
    pub fn whole(offer: usize, offers: &[Offer]) -> Self {
        Self { offer, from: 0, to: offers[offer].length }
    }
}

/// How far behind the newest waiting frame a datagram's first is looked for.
const SEARCH_DEPTH: usize = 512;

/// Returns how many waiting frames, from a start on, fill a datagram exactly.
fn run_from(waiting: &[usize], offers: &[Offer], framing: Framing, length: u16) -> Option<usize> {
    let mut used = framing.empty();
    for (offer, count) in waiting.iter().zip(1..) {
        used += framing.cost(offers[*offer].length);
        if used >= i32::from(length) {
            return (used == i32::from(length)).then_some(count);
        }
    }
    None
}

/// Gives each datagram the newest waiting frames that fill it.
///
/// Taking the newest keeps a frame that the peer has dropped from shifting all later ones. Which of
/// equal frames went first is settled afterwards. No frame waits for longer than `hold_ns`.
pub fn fit(offers: &[Offer], sent: &[Sent], framing: Framing, hold_ns: i64) -> Cargo {
    let (mut waiting, mut next, mut stale) = (Vec::new(), 0, 0);
    // Where the last datagram's frames were, which is where a long queue has its next.
    let mut last_start = 0;
    let fill = |datagram: &Sent| {
        while offers.get(next).is_some_and(|offer| offer.at_ns <= datagram.at_ns) {
            waiting.push(next);
            next += 1;
        }
        stale = stale.min(waiting.len());
        stale += waiting[stale..]
            .partition_point(|offer| offers[*offer].at_ns < datagram.at_ns.saturating_sub(hold_ns));
        let newest_first = (stale..waiting.len()).rev().take(SEARCH_DEPTH);
        let mut starts = newest_first.chain([last_start.max(stale), stale]);
        let found = starts.find_map(|start| {
            Some((start, run_from(waiting.get(start..)?, offers, framing, datagram.length)?))
        });
        let Some((start, count)) = found else { return Vec::new() };
        last_start = start;
        waiting.drain(start..start + count).map(|offer| Part::whole(offer, offers)).collect()
    };
    sent.iter().map(fill).collect()
}
