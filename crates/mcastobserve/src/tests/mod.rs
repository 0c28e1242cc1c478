//! Tests of the whole crate. Each random case comes from a seed, which a failure names.

mod frames;
mod fuzz;
mod network;
mod overlays;
mod parsing;
mod trees;

use crate::analysis::Analysis;
use crate::sighting::Sighting;
use fastrand::Rng;
use serde_json::Value;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Runs a case for each of some seeds. `MCASTOBSERVE_SEEDS=20` runs 20 times as many.
fn for_seeds(count: u64, mut case: impl FnMut(&mut Rng)) {
    let factor = std::env::var("MCASTOBSERVE_SEEDS").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..count * factor {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed)))) {
            eprintln!("The seed was {seed}.");
            resume_unwind(panic);
        }
    }
}

fn random_bytes(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

/// Adds up all packets that are still held, and returns the report as the lab gets it.
fn final_report(analysis: &mut Analysis) -> Value {
    analysis.add_up(i64::MAX).unwrap();
    serde_json::to_value(analysis.report()).unwrap()
}

fn report_at_once(analysis: &mut Analysis, sightings: &[Sighting]) -> Value {
    analysis.take(sightings, i64::MIN).unwrap();
    final_report(analysis)
}

/// Adds up after every so many sightings, as happens while a long stream runs.
fn report_in_windows(analysis: &mut Analysis, sightings: &[Sighting], size: usize) -> Value {
    for window in sightings.chunks(size) {
        let until_ns = window[window.len() - 1].at_ns;
        analysis.take(window, until_ns).unwrap();
        analysis.add_up(until_ns).unwrap();
    }
    final_report(analysis)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

fn integer<T: TryFrom<u64>>(value: &Value) -> T {
    let integer = value.as_u64().and_then(|integer| integer.try_into().ok());
    integer.unwrap_or_else(|| panic!("{value} is no such integer"))
}
