//! Packets that are sent again under another SSRC, as by RIST and RFC 4588.

use super::packet::{MAX_DROPOUT, Packet, SMALL_STEP};
use super::run::{Fit, Run};
use std::collections::{BTreeMap, VecDeque};

const MAX_EARLY: usize = 4096;

/// How the packets of one SSRC have fitted into the stream of another.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub fitting: u64,
    pub misfits: u64,
    /// Missing packets that came this way.
    pub repaired: u64,
    /// Resends of a packet that came otherwise too.
    pub duplicates: u64,
}

/// The packets that may be resends of one source. They are counted beside its own, because only
/// the end shows whether their SSRC is more than a second stream with similar numbers.
#[derive(Clone, Default)]
pub struct Resends {
    pub by_ssrc: BTreeMap<u32, Tally>,
    /// Those that came during an outage, before any packet that shows them to be missing.
    early: VecDeque<(u32, Packet)>,
}

impl Resends {
    pub fn take(&mut self, run: &mut Run, ssrc: u32, packet: &Packet) {
        let tally = self.by_ssrc.entry(ssrc).or_default();
        if (1..MAX_DROPOUT).contains(&packet.step_from(&run.highest))
            && self.early.len() < MAX_EARLY
        {
            self.early.push_back((ssrc, *packet));
            return;
        }
        match run.fit(packet) {
            // A few may be of packets from before anyone listened. Many prove nothing.
            Fit::Vacant(..0) if tally.fitting >= SMALL_STEP as u64 => return,
            Fit::Vacant(..0) => {}
            Fit::Vacant(number) if !run.repairs.contains_key(&number) => {
                run.repairs.insert(number, ssrc);
                tally.repaired += 1;
            }
            Fit::Vacant(_) | Fit::Copy(_) => tally.duplicates += 1,
            Fit::Next { .. } | Fit::Nowhere => {
                tally.misfits += 1;
                return;
            }
        }
        tally.fitting += 1;
    }

    /// Places the early ones that the run has now passed.
    pub fn catch_up(&mut self, run: &mut Run) {
        while let Some(&(ssrc, packet)) = self.early.front() {
            if (1..MAX_DROPOUT).contains(&packet.step_from(&run.highest)) {
                return;
            }
            self.early.pop_front();
            self.take(run, ssrc, &packet);
        }
    }

    /// Notes that the original of that number has come after all.
    pub fn note_late(&mut self, run: &mut Run, number: i64) {
        if let Some(tally) = run.repairs.remove(&number).and_then(|by| self.by_ssrc.get_mut(&by)) {
            tally.repaired -= 1;
            tally.duplicates += 1;
        }
    }
}
