//! One packet cannot show that a sender has begun anew. The packets after it can.

use super::packet::{Packet, SMALL_STEP};
use super::run::{Fit, Origin, Run};

/// So many packets of the old run show that it goes on. Fewer may be its stragglers.
const GOES_ON_AFTER: u32 = 4;
/// So many packets in a row are a stream of their own, whatever else comes.
const STREAM_AFTER: u32 = 8;
/// The steps of a replay are mostly no larger. Packets that are merely late are further apart.
pub const IN_ORDER: i64 = 3;
pub const LEAST_PACKETS: usize = 32;
/// A shorter time may be that between two frames, or the network's jitter.
const TELLING_S: f64 = 0.1;
/// Video's timestamps and its bursts may be this far from the order and the times of its packets.
const DISORDER_S: f64 = 0.5;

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
    // By how much the stream's clock is behind the time, where the stream goes on.
    let mut behind_s = None;
    for packet in later {
        let (fit, step) = (run.fit(&packet), packet.step_from(&last));
        let is_next_round = step < -SMALL_STEP || (step < 0 && packet.seq == first.seq);
        if let Fit::Next { ticks, .. } = fit {
            let clock_s = run.pace.clock_rate(&packet).map(|rate| ticks as f64 / rate);
            behind_s =
                behind_s.or(clock_s.map(|clock_s| packet.seconds_from(&run.highest) - clock_s));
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
    let (took_s, before_s) =
        (last.seconds_from(first), run.timeline.seconds_between(number, number + covered).start);
    let is_a_loop = run.origin == Origin::Replay;
    let least_s = if is_a_loop { TELLING_S } else { DISORDER_S };
    let loops_again = is_a_loop && number <= 0 && of_the_old == 0;
    let keeps_pace = loops_again
        || 2.0 * took_s * rate >= covered as f64
        || (before_s >= least_s && 2.0 * took_s >= before_s);
    let (silence_s, round_s) = (first.seconds_from(&run.highest), run.timeline.seconds());
    let is_much_of_a_round = |time_s: f64| time_s >= least_s.max(round_s / 2.0);
    // An outage of nearly a round ends just short of where it began.
    let ends_an_outage = is_much_of_a_round(silence_s);
    // After a shorter one, a round has lost its start, and goes on past where the last one broke off.
    let age_s = silence_s + run.timeline.seconds_between(number, run.highest_number).start;
    let catches_up = is_much_of_a_round(age_s)
        && took_s >= TELLING_S
        && (2 * covered >= distance || of_the_old == 0);
    let is_from_the_start = number <= SMALL_STEP.min(distance / 4);
    let has_taken_over = match of_the_old {
        // What seems to go on may be the end of a round, which the last one lost.
        GOES_ON_AFTER => {
            is_from_the_start && covered >= distance / 2 && covered >= STREAM_AFTER.into()
        }
        _ => is_from_the_start || distance > SMALL_STEP,
    };
    let is_a_stream = replayed >= STREAM_AFTER && 2 * in_order > followers;
    // A replay sets the clock back by its age. Beside duplicates, the clock runs on.
    let has_run_on = age_s >= DISORDER_S && behind_s.is_some_and(|behind_s| behind_s < age_s / 2.0);
    if is_a_stream
        && !has_run_on
        && ((keeps_pace && (has_taken_over || catches_up)) || ends_an_outage)
    {
        Return::Replay
    } else {
        Return::Stragglers { until_ns: last.at_ns }
    }
}
