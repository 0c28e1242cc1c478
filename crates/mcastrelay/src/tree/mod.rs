//! How peers form a tree, and keep it.
//!
//! Each peer has a generation, which it takes from its parent and which only a root raises. A peer
//! with children takes only a parent of a higher generation than its own, and keeps its own while
//! it asks. Its descendants can then never qualify, so no cycle can form, even for a moment. A
//! candidate whose generation is too low asks its root to raise it.

mod attachment;
mod contacts;
mod identity;
mod position;
mod search;
mod stability;

pub use attachment::{Attachment, Candidate};
pub use identity::{Identity, UplinkChange};
pub use position::Position;
pub use search::{Search, cost_if_better};
pub use stability::Stability;

use crate::Time;
use std::collections::VecDeque;

/// A path's one-way delay: the least of its latest samples, which queues have distorted least.
#[derive(Default)]
pub struct Delay(VecDeque<Time>);

impl Delay {
    const SAMPLES: usize = 16;
    const ENOUGH_SAMPLES: usize = 6;

    pub fn of(sample: Time) -> Self {
        Self([sample].into())
    }

    pub fn add(&mut self, sample: Time) {
        self.0.truncate(Self::SAMPLES - 1);
        self.0.push_front(sample);
    }

    pub fn is_settled(&self) -> bool {
        self.0.len() >= Self::ENOUGH_SAMPLES
    }

    /// Returns the delay, or an hour if there is no sample.
    pub fn get(&self) -> Time {
        self.0.iter().min().copied().unwrap_or(Time::from_secs(3600))
    }
}

pub fn micros(time: Time) -> u32 {
    time.as_micros().try_into().unwrap_or(u32::MAX)
}
