//! What has happened to a file of records: a spreadsheet's sorting or rounding, or a clock's step.

use crate::datagram::records::{Record, Spool};
use crate::output::Warning;

/// Packets that two CPUs have stamped may be recorded this much out of order.
const DISORDER_NS: i64 = 100_000;
const SPREADSHEET_DIGITS: u32 = 15;
/// Fewer times may all end in zeros by chance.
const MIN_ROUNDED_ROWS: u64 = 2;

#[derive(Default)]
pub struct Damage {
    rows: u64,
    has_rising_seq: bool,
    has_falling_seq: bool,
    /// Rows that arrived before the row above them: since the clock was set back, and otherwise.
    set_back: u64,
    out_of_order: u64,
    /// Half a round trip is no time of arrival, so those rows are often out of order.
    is_of_acks: bool,
    has_exact_time: bool,
    coarsest_ns: i64,
}

/// Returns what the last digit that a spreadsheet keeps of that number is worth.
fn resolution(time_ns: i64) -> i64 {
    10i64.pow((time_ns.max(1).ilog10() + 1).saturating_sub(SPREADSHEET_DIGITS))
}

impl Damage {
    pub fn of(spool: &mut Spool, has_two_clocks: bool, is_of_acks: bool) -> anyhow::Result<Self> {
        let mut found = Self { is_of_acks, ..Self::default() };
        let (mut above, mut least_ns) = (None::<Record>, i64::MAX);
        spool.replay(|record| {
            found.rows += 1;
            found.note_digits(record.sent_ns);
            if !is_of_acks {
                found.note_digits(record.received_ns);
            }
            if let Some(above) = above.replace(*record) {
                found.has_rising_seq |= record.seq > above.seq;
                found.has_falling_seq |= record.seq < above.seq;
                let (back_ns, latency_ns) =
                    (above.received_ns - record.received_ns, record.latency_ns());
                // Sorting makes no packet faster than all before it, or faster than light.
                let is_step = back_ns > DISORDER_NS
                    && latency_ns < least_ns.saturating_sub(back_ns / 2)
                    && (has_two_clocks || latency_ns < 0);
                found.set_back += u64::from(is_step);
                found.out_of_order += u64::from(back_ns > 0 && !is_step);
            }
            least_ns = least_ns.min(record.latency_ns());
            Ok(())
        })?;
        Ok(found)
    }

    fn note_digits(&mut self, time_ns: i64) {
        self.has_exact_time |= time_ns % resolution(time_ns) != 0;
        self.coarsest_ns = self.coarsest_ns.max(resolution(time_ns));
    }

    fn was_sorted(&self) -> bool {
        let is_by_seq = !(self.has_rising_seq && self.has_falling_seq);
        let is_jumbled = !self.is_of_acks && 10 * self.out_of_order > self.rows;
        self.out_of_order > 0 && (is_by_seq || is_jumbled)
    }

    /// Undoes what can be undone, and tells of it all.
    pub fn repair(&self, spool: &mut Spool) -> anyhow::Result<Vec<Warning>> {
        let mut warnings = Vec::new();
        if self.was_sorted() && !spool.clock_was_set {
            let (mut records, mut sorted) = (Vec::new(), Spool::new()?);
            spool.replay(|record| {
                records.push(*record);
                Ok(())
            })?;
            records.sort_unstable_by_key(|record| (record.received_ns, record.seq));
            records.iter().try_for_each(|record| sorted.push(record))?;
            *spool = sorted;
            warnings.push(Warning::new(
                "sorted",
                "The rows were not in order of arrival, as if a spreadsheet had sorted them. \
                 They were taken in the order of their times of arrival.",
            ));
        } else {
            spool.clock_was_set |= self.set_back > 0;
        }
        if !self.has_exact_time && self.coarsest_ns > 1 && self.rows >= MIN_ROUNDED_ROWS {
            let message = format!(
                "A spreadsheet seems to have rounded the times to {SPREADSHEET_DIGITS} digits, so \
                 each latency is off by up to {} µs, and jitter with it. Use the original file.",
                self.coarsest_ns as f64 / 1e3
            );
            warnings.push(Warning::new("rounded", message));
        }
        Ok(warnings)
    }
}
