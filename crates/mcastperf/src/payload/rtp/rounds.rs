//! What a recording that is played in a loop loses between two rounds, where no numbers are skipped.

use super::packet::{Packet, SMALL_STEP};
use super::run::{Origin, Run};

/// How much the time between two rounds may vary.
const JITTER_S: f64 = 0.02;
/// How far video's timestamps may be from the order of its packets.
const DISORDER_S: f64 = 0.25;

/// What is kept of a run that has ended.
#[derive(Clone)]
pub struct Round {
    lowest: Packet,
    highest: Packet,
    origin: Origin,
    packets_per_second: f64,
    clock_rate: Option<f64>,
    largest_frame: i64,
    longest_excess_s: f64,
}

impl Round {
    pub fn of(run: &Run) -> Self {
        Self {
            lowest: run.lowest,
            highest: run.highest,
            origin: run.origin,
            packets_per_second: run.pace.packets_per_second(),
            clock_rate: run.pace.clock_rate(&run.highest),
            largest_frame: run.pace.largest_frame(),
            longest_excess_s: run.longest_excess_s,
        }
    }
}

/// The end of one round and the start of the next.
struct Seam {
    /// The packets that other rounds have there, and their time by the timestamps.
    absent: i64,
    absent_s: f64,
    /// Those of them that belong to the next round.
    head: i64,
    silence_s: f64,
    packet_s: f64,
    frame_s: f64,
}

impl Seam {
    fn new(before: &Round, after: &Round, (start, end): (&Packet, &Packet)) -> Option<Self> {
        let (last, first) = (&before.highest, &after.lowest);
        let (tail, head) = (end.step_from(last), first.step_from(start));
        let ticks = end.ticks_from(last.timestamp) + first.ticks_from(start.timestamp);
        let absent_s = ticks as f64 / before.clock_rate?;
        let packet_s = 1.0 / before.packets_per_second;
        let at_mean_rate_s = (tail + head) as f64 * packet_s;
        let agrees = (absent_s - at_mean_rate_s).abs() <= DISORDER_S + 2.0 * at_mean_rate_s;
        let is_loop = after.origin != Origin::Unknown && first.ticks_from(last.timestamp) < 0;
        (is_loop && tail >= 0 && head >= 0 && agrees).then(|| Self {
            absent: tail + head,
            head,
            absent_s,
            silence_s: first.seconds_from(last),
            packet_s,
            frame_s: before.largest_frame as f64 * packet_s,
        })
    }
}

fn is_one_recording(pair: &[Round]) -> bool {
    let mark = |packet: &Packet| (packet.seq, packet.timestamp, packet.digest);
    pair[1].origin == Origin::Replay
        || mark(&pair[0].lowest) == mark(&pair[1].lowest)
        || mark(&pair[0].highest) == mark(&pair[1].highest)
}

#[derive(Default)]
pub struct SeamLoss {
    pub lost: u64,
    /// Outages that may have lasted for whole rounds, which leave no trace in the numbers.
    pub uncountable: u64,
}

/// Returns how many packets are lost at the seams: those that other rounds have, if the silence
/// is as long as they would have taken. A sender that was stopped sooner leaves no such silence.
pub fn lost_at_seams(rounds: &mut [Round]) -> SeamLoss {
    rounds.sort_by_key(|round| round.lowest.at_ns);
    let Some(any) = rounds.first().filter(|_| rounds.windows(2).any(is_one_recording)) else {
        return SeamLoss::default();
    };
    let start =
        rounds.iter().map(|round| &round.lowest).min_by_key(|packet| packet.step_from(&any.lowest));
    let end = rounds
        .iter()
        .map(|round| &round.highest)
        .max_by_key(|packet| packet.step_from(&any.highest));
    let Some(recording) = start.zip(end) else { return SeamLoss::default() };
    let seams: Vec<_> =
        rounds.windows(2).filter_map(|pair| Seam::new(&pair[0], &pair[1], recording)).collect();
    let whole = seams.iter().filter(|seam| seam.absent == 0);
    let usual_silence_s = whole.map(|seam| seam.silence_s).reduce(f64::min);
    let whole_rounds =
        rounds.iter().filter(|round| recording.1.step_from(&round.highest) <= SMALL_STEP).count();
    let is_lost = |seam: &Seam| {
        let extra_s = seam.silence_s - usual_silence_s.unwrap_or(seam.packet_s);
        // Unless rounds agree on the end, a pause may by chance be as long as one of them was cut short.
        let is_likely = seam.absent <= SMALL_STEP || whole_rounds > 1;
        let slack_s = |due_s: f64| if is_likely { seam.frame_s / 2.0 + due_s / 10.0 } else { 0.0 };
        let is_about = |due_s: f64| (extra_s - due_s).abs() <= JITTER_S + slack_s(due_s);
        // A few packets of an uneven stream may take any short time.
        let is_few = seam.absent <= SMALL_STEP && (-JITTER_S..=DISORDER_S).contains(&extra_s);
        is_few || is_about(seam.absent_s) || is_about(seam.absent as f64 * seam.packet_s)
    };
    let spans_s = rounds
        .iter()
        .map(|round| round.highest.seconds_from(&round.lowest) - round.longest_excess_s);
    let length_s = spans_s.fold(0.0, f64::max);
    let may_hide_a_round = |round: &&Round| round.longest_excess_s > DISORDER_S.max(length_s / 3.0);
    let mut found =
        SeamLoss { lost: 0, uncountable: rounds.iter().filter(may_hide_a_round).count() as u64 };
    for seam in &seams {
        // However long the silence, no sender begins in the middle of its recording.
        match seam.head {
            _ if is_lost(seam) => found.lost += seam.absent as u64,
            ..=SMALL_STEP if seam.absent == seam.head => found.lost += seam.head as u64,
            0 => {}
            _ => found.uncountable += 1,
        }
    }
    found
}
