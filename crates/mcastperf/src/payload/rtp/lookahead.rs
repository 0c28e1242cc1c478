//! One packet cannot show that a sender has begun anew. The packets after it can.

use super::packet::{Packet, SMALL_STEP};
use super::run::{Fit, Run};

/// So many packets of the old run show that it goes on. Fewer may be its stragglers.
const GOES_ON_AFTER: u32 = 4;
/// So many packets in a row are a stream of their own, whatever else comes.
const STREAM_AFTER: u32 = 8;
/// The steps of a replay are mostly no larger. Packets that are merely late are further apart.
pub const IN_ORDER: i64 = 3;
pub const LEAST_PACKETS: usize = 32;

/// Says whether a packet that fits nowhere in the run is the first of a new one.
pub fn begins_a_run(run: &Run, first: &Packet, later: impl Iterator<Item = Packet>) -> bool {
    let (mut last, mut followers, mut of_the_old) = (*first, 0, 0);
    for packet in later.take(LEAST_PACKETS) {
        match run.fit(&packet) {
            Fit::Next { .. } => of_the_old += 1,
            Fit::Nowhere if packet.is_near(&last) => (last, followers) = (packet, followers + 1),
            _ => {}
        }
    }
    followers >= STREAM_AFTER || (followers > 0 && of_the_old < GOES_ON_AFTER)
}

pub enum Return {
    Replay,
    /// The packet is late or a duplicate, and so are those that follow it up to this time.
    Stragglers {
        until_ns: i64,
    },
}

/// Says why a packet has come whose number is well behind the highest.
///
/// A replay takes the place of the stream and keeps its pace. Duplicates come beside the
/// stream, or in a burst, and the stream then goes on.
pub fn explain_return(
    run: &Run,
    (first, number): (&Packet, i64),
    later: impl Iterator<Item = Packet>,
) -> Return {
    let rate = run.pace.packets_per_second();
    let (mut last, mut covered) = (*first, 0);
    let (mut followers, mut in_order, mut replayed, mut of_the_old, mut others) = (0, 1, 1, 0, 0);
    for packet in later {
        let (fit, step) = (run.fit(&packet), packet.step_from(&last));
        let is_next_round = step < -SMALL_STEP || (step < 0 && packet.seq == first.seq);
        if let Fit::Next { .. } = fit {
            of_the_old += 1;
        } else if is_next_round && replayed >= STREAM_AFTER {
            break;
        } else if step.abs() <= SMALL_STEP
            || (step > 0 && step as f64 <= 2.0 * rate * packet.seconds_from(&last))
        {
            (last, covered) = (packet, covered.max(packet.step_from(first)));
            followers += u32::from(step != 0);
            if (1..=IN_ORDER).contains(&step) {
                in_order += 1;
                replayed += u32::from(!matches!(fit, Fit::Vacant(1..)));
            }
        } else {
            others += 1;
        }
        if of_the_old == GOES_ON_AFTER || others > GOES_ON_AFTER + followers / 4 {
            break;
        }
    }
    let distance = run.highest_number - number;
    let keeps_pace = 2.0 * last.seconds_from(first) * rate >= covered as f64;
    let is_from_the_start = number <= SMALL_STEP.min(distance / 4);
    let has_taken_over = match of_the_old {
        // What seems to go on may be the end of a round, which the last one lost.
        GOES_ON_AFTER => {
            is_from_the_start && covered >= distance / 2 && covered >= STREAM_AFTER.into()
        }
        _ => is_from_the_start || distance > SMALL_STEP,
    };
    let is_a_stream = replayed >= STREAM_AFTER && 2 * in_order > followers;
    if is_a_stream && keeps_pace && has_taken_over {
        Return::Replay
    } else {
        Return::Stragglers { until_ns: last.at_ns }
    }
}
