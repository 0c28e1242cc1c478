//! MPEG-TS's continuity counters, by PID.

use serde::Serialize;

pub const PACKET_BYTES: usize = 188;
pub const SYNC: u8 = 0x47;
const STUFFING_PID: u16 = 0x1fff;
/// A repeated packet may differ in its clock reference, which ends here.
const AFTER_PCR: usize = 12;

#[derive(Serialize, Clone, Copy, Default, PartialEq, Debug)]
pub struct PidFigures {
    pub pid: u16,
    pub packets: u64,
    pub continuity_errors: u64,
}

#[derive(Clone)]
struct Pid {
    figures: PidFigures,
    /// That of the last packet, unless there was none to go on from.
    counter: Option<u8>,
    content: [u8; PACKET_BYTES - AFTER_PCR],
    was_repeated: bool,
}

#[derive(Clone, Default)]
pub struct Continuity {
    /// In the order of their numbers.
    pids: Vec<Pid>,
    /// The place of the last packet's PID, which the next one mostly shares.
    latest: usize,
    pub transport_errors: u64,
    pub sync_errors: u64,
    /// All but stuffing.
    pub media_packets: u64,
}

impl Continuity {
    fn pid(&mut self, number: u16) -> &mut Pid {
        if self.pids.get(self.latest).is_none_or(|pid| pid.figures.pid != number) {
            let found = self.pids.binary_search_by_key(&number, |pid| pid.figures.pid);
            self.latest = found.unwrap_or_else(|place| {
                let figures = PidFigures { pid: number, ..PidFigures::default() };
                let content = [0; PACKET_BYTES - AFTER_PCR];
                self.pids
                    .insert(place, Pid { figures, counter: None, content, was_repeated: false });
                place
            });
        }
        &mut self.pids[self.latest]
    }

    /// Returns how many packets the counter has skipped, which it knows only modulo 16.
    pub fn take(&mut self, packet: &[u8]) -> u64 {
        let Some(packet) = packet.first_chunk::<PACKET_BYTES>() else { return 0 };
        let &[sync, high, low, control, adaptation_bytes, flags, ..] = packet;
        let (has_adaptation, has_payload) = (control & 0x20 != 0, control & 0x10 != 0);
        if sync != SYNC {
            self.sync_errors += 1;
            return 0;
        } else if high & 0x80 != 0 {
            self.transport_errors += 1;
            return 0;
        } else if !(has_adaptation || has_payload) {
            return 0;
        }
        let number = u16::from_be_bytes([high & 0x1f, low]);
        self.media_packets += u64::from(number != STUFFING_PID);
        let pid = self.pid(number);
        pid.figures.packets += 1;
        if number == STUFFING_PID {
            return 0;
        }
        let (counter, content) = (control & 0x0f, &packet[AFTER_PCR..]);
        let previous = pid.counter.replace(counter);
        let is_repeated = has_payload && previous == Some(counter) && content == pid.content;
        let was_repeated = std::mem::replace(&mut pid.was_repeated, is_repeated);
        if has_payload {
            pid.content.copy_from_slice(content);
        }
        let Some(previous) = previous else { return 0 };
        let skipped = counter.wrapping_sub(previous + u8::from(has_payload)) & 0x0f;
        let is_announced = has_adaptation && adaptation_bytes > 0 && flags & 0x80 != 0;
        // The standard lets a packet be sent twice, and not three times.
        let is_error = !is_announced && if is_repeated { was_repeated } else { skipped != 0 };
        pid.figures.continuity_errors += u64::from(is_error);
        if is_error && !is_repeated { skipped.into() } else { 0 }
    }

    /// Lets each PID go on from any counter.
    pub fn interrupt(&mut self) {
        self.pids.iter_mut().for_each(|pid| pid.counter = None);
    }

    pub fn by_pid(&self) -> Vec<PidFigures> {
        self.pids.iter().map(|pid| pid.figures).collect()
    }
}
