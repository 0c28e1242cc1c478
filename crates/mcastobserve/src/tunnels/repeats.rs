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

/// Returns the run of recent frames that fits a datagram, and that has been sent least often.
fn further_copy(
    offers: &[Offer],
    times: &[u32],
    datagram: &Sent,
    framing: Framing,
) -> Option<Vec<Part>> {
    let end = offers.partition_point(|offer| offer.at_ns <= datagram.at_ns);
    let is_recent = |offer: &usize| offers[*offer].at_ns >= datagram.at_ns - HOLD_NS;
    let recent = Vec::from_iter((end.saturating_sub(REACH)..end).filter(is_recent));
    [Fit::Exact, Fit::Near].into_iter().find_map(|fit| {
        let runs = (0..recent.len()).rev().filter_map(|start| {
            Some(
                &recent[start..]
                    [..run_from(&recent[start..], offers, framing, datagram.length, fit)?],
            )
        });
        let run = runs.min_by_key(|run| {
            run.iter().map(|offer| times[*offer]).sum::<u32>() * 64 / run.len() as u32
        })?;
        Some(run.iter().map(|offer| Part::whole(*offer, offers)).collect())
    })
}

/// Gives each spare datagram what a lost one of its length had, or else frames that fit it.
pub fn add(offers: &[Offer], sent: &[Sent], cargo: &mut Cargo, framing: Option<Framing>) {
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
            let fitting = lost.iter().position(|earlier| came_out(earlier) == datagram.has_arrived);
            let place = fitting.or(lost.len().checked_sub(1));
            let resent = place.and_then(|place| {
                if datagram.has_arrived { lost.remove(place) } else { Some(lost[place]) }
            });
            let copied =
                || framing.and_then(|framing| further_copy(offers, &times, datagram, framing));
            let as_latest = || latest.filter(is_recent).map(|earlier| cargo[earlier].clone());
            let parts =
                resent.map(|earlier| cargo[earlier].clone()).or_else(copied).or_else(as_latest);
            cargo[index] = parts.unwrap_or_default();
        } else {
            *latest = Some(index);
            lost.extend((!datagram.has_arrived).then_some(index));
        }
        cargo[index].iter().for_each(|part| times[part.offer] += 1);
    }
}
