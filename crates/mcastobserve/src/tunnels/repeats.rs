//! Explains the datagrams that are left when each frame has its own: resends, and further copies.

use super::HOLD_NS;
use super::fitting::{Cargo, Offer, Part, Sent, run_from};
use super::framing::{Fit, Framing};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// How many of a peer's latest frames a further copy may be of.
const REACH: usize = 64;

#[derive(Default)]
struct Earlier {
    /// The lost datagrams of one length that have not been made up for.
    lost: VecDeque<usize>,
    latest: Option<usize>,
}

/// Returns the recent run `among` some offers that fits a datagram, and has been sent least often.
fn further_copy(
    offers: &[Offer],
    among: &[usize],
    times: &[u32],
    datagram: &Sent,
    framing: Framing,
    (fits, most_frames): (&[Fit], usize),
) -> Option<Vec<Part>> {
    let until = |at_ns| among.partition_point(|offer| offers[*offer].at_ns <= at_ns);
    let end = until(datagram.at_ns);
    let recent = &among[until(datagram.at_ns - HOLD_NS).clamp(end.saturating_sub(REACH), end)..end];
    fits.iter().find_map(|&fit| {
        let runs = (0..recent.len()).rev().filter_map(|start| {
            Some(
                &recent[start..]
                    [..run_from(&recent[start..], offers, framing, datagram.length, fit)?],
            )
        });
        let run = runs.filter(|run| run.len() <= most_frames).min_by_key(|run| {
            run.iter().map(|offer| times[*offer]).sum::<u32>() * 64 / run.len() as u32
        })?;
        Some(run.iter().map(|offer| Part::whole(*offer, offers)).collect())
    })
}

/// Gives each spare datagram what a lost one of its length had, or else frames that fit it.
///
/// A frame that is not among the `chosen` must fit exactly.
pub fn add(
    offers: &[Offer],
    chosen: &[usize],
    sent: &[Sent],
    cargo: &mut Cargo,
    framing: Option<Framing>,
) {
    let reported = Vec::from_iter((0..offers.len()).filter(|offer| offers[*offer].is_reported));
    let packs = cargo.iter().any(|parts| parts.len() > 1);
    let most_frames = if packs { usize::MAX } else { 1 };
    let mut by_length = FxHashMap::<u16, Earlier>::default();
    let mut times = vec![0; offers.len()];
    for (index, datagram) in sent.iter().enumerate() {
        let Earlier { lost, latest } = by_length.entry(datagram.length).or_default();
        if cargo[index].is_empty() {
            let is_recent = |earlier: &usize| sent[*earlier].at_ns >= datagram.at_ns - HOLD_NS;
            lost.drain(..lost.partition_point(|earlier| !is_recent(earlier)));
            let came_out =
                |earlier: &usize| cargo[*earlier].iter().any(|part| offers[part.offer].came_out);
            // A resend that is lost too is most likely of a frame that never came out.
            let fitting =
                lost.iter().position(|earlier| came_out(earlier) == datagram.has_arrived());
            let place = fitting.or(lost.len().checked_sub(1));
            let resent = place.and_then(|place| {
                if datagram.has_arrived() { lost.remove(place) } else { Some(lost[place]) }
            });
            let copy = |among, fits| {
                further_copy(offers, among, &times, datagram, framing?, (fits, most_frames))
            };
            let copied = || {
                copy(chosen, &[Fit::Exact, Fit::Near]).or_else(|| copy(&reported, &[Fit::Exact]))
            };
            let as_latest = || latest.filter(is_recent).map(|earlier| cargo[earlier].clone());
            let parts =
                resent.map(|earlier| cargo[earlier].clone()).or_else(copied).or_else(as_latest);
            cargo[index] = parts.unwrap_or_default();
        } else {
            *latest = Some(index);
            lost.extend((!datagram.has_arrived()).then_some(index));
        }
        cargo[index].iter().for_each(|part| times[part.offer] += 1);
    }
}
