//! Puts IP fragments together, even those that a snap length has cut short.

use crate::payload::Place;
use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;

/// IPv4's numbers have 16 bits. A datagram that waited for longer could get another's fragment.
const MOST_SINCE: usize = 4096;
const LONGEST_WAIT_NS: i64 = 30_000_000_000;
const MAX_FRAGMENTS: usize = 256;
const MAX_COPIES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DatagramId {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    pub number: u32,
    pub place: Place,
}

pub struct Fragment {
    pub offset: usize,
    pub length: usize,
    pub is_last: bool,
    /// As many of its first bytes as were captured.
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Reassembly {
    keeps_copies: bool,
    /// The number of its beginning, and each copy's fragments in the order of their offsets.
    waiting: HashMap<DatagramId, (u64, Vec<Vec<Fragment>>)>,
    /// The latest beginnings, with their times.
    begun: VecDeque<(DatagramId, u64, i64)>,
    beginnings: u64,
    completed: u64,
}

/// Returns the bytes up to the first that was not captured, and the whole length.
fn joined(parts: &[Fragment]) -> Option<(Vec<u8>, usize)> {
    parts.last().filter(|part| part.is_last)?;
    parts
        .iter()
        .try_fold(0, |end, part| (part.offset == end).then(|| end.saturating_add(part.length)))
        .map(|length| {
            let whole = parts.iter().take_while(|part| part.bytes.len() == part.length).count();
            let bytes: Vec<_> = parts.iter().take(whole + 1).map(|part| &part.bytes[..]).collect();
            (bytes.concat(), length)
        })
}

impl Reassembly {
    /// A fragment that it has already begins another copy, as a capture from two places needs.
    pub fn with_copies() -> Self {
        Self { keeps_copies: true, ..Self::default() }
    }

    fn give_up_old(&mut self, now_ns: i64) {
        while let Some(&(id, beginning, at_ns)) = self.begun.front() {
            if self.begun.len() <= MOST_SINCE && now_ns - at_ns < LONGEST_WAIT_NS {
                return;
            }
            self.begun.pop_front();
            if self.waiting.get(&id).is_some_and(|(own, _)| *own == beginning) {
                self.waiting.remove(&id);
            }
        }
    }

    /// Returns the datagram that this fragment completes: its captured bytes, and its length.
    pub fn take(&mut self, id: DatagramId, at_ns: i64, new: Fragment) -> Option<(Vec<u8>, usize)> {
        self.give_up_old(at_ns);
        let (_, copies) = self.waiting.entry(id).or_insert_with(|| {
            self.beginnings += 1;
            self.begun.push_back((id, self.beginnings, at_ns));
            (self.beginnings, vec![Vec::new()])
        });
        let place_in =
            |parts: &[Fragment]| parts.binary_search_by_key(&new.offset, |part| part.offset).err();
        let lacking =
            copies.iter().enumerate().find_map(|(copy, parts)| Some((copy, place_in(parts)?)));
        let (copy, place) = lacking.or_else(|| {
            (self.keeps_copies && copies.len() < MAX_COPIES).then(|| {
                copies.push(Vec::new());
                (copies.len() - 1, 0)
            })
        })?;
        if copies[copy].len() < MAX_FRAGMENTS {
            copies[copy].insert(place, new);
        }
        let whole = joined(&copies[copy])?;
        copies.remove(copy);
        if copies.is_empty() {
            self.waiting.remove(&id);
            self.completed += 1;
        }
        Some(whole)
    }

    pub fn incomplete(&self) -> u64 {
        self.beginnings - self.completed
    }
}
