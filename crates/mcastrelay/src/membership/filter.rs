//! Source filters, and their sum (RFC 3376, section 3.2).

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::net::IpAddr;

/// A longer list is replaced by "any source". Hosts filter again, so that only costs bandwidth.
pub const MAX_SOURCES: usize = 64;

#[derive(Serialize, Deserialize, Debug, Clone, PartialEq)]
pub struct Filter {
    /// Whether `sources` are the unwanted ones.
    pub excludes: bool,
    pub sources: BTreeSet<IpAddr>,
}

impl Filter {
    pub fn allows(&self, source: IpAddr) -> bool {
        self.sources.contains(&source) != self.excludes
    }

    /// Returns a filter that allows what any of them allows, or `None` if that is nothing.
    pub fn union<'a>(filters: impl IntoIterator<Item = &'a Filter>) -> Option<Filter> {
        let mut sum = Filter { excludes: false, sources: BTreeSet::new() };
        for filter in filters {
            sum.sources = match (sum.excludes, filter.excludes) {
                (false, false) => &sum.sources | &filter.sources,
                (false, true) => &filter.sources - &sum.sources,
                (true, false) => &sum.sources - &filter.sources,
                (true, true) => &sum.sources & &filter.sources,
            };
            sum.excludes |= filter.excludes;
        }
        if sum.sources.len() > MAX_SOURCES {
            sum = Filter { excludes: true, sources: BTreeSet::new() };
        }
        // An empty result of the operators above has memory of its own, and most filters are empty.
        if sum.sources.is_empty() {
            sum.sources = BTreeSet::new();
        }
        (sum.excludes || !sum.sources.is_empty()).then_some(sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_allows_exactly_what_one_of_its_parts_does() {
        let source = |number: u8| IpAddr::from([10, 0, 0, number]);
        let filter = |bits: u8| Filter {
            excludes: bits & 8 != 0,
            sources: (0..3).filter(|bit| bits >> bit & 1 == 1).map(source).collect(),
        };
        for bits in 0..1u16 << 12 {
            let parts = [0, 4, 8].map(|shift| filter((bits >> shift) as u8));
            let sum = Filter::union(&parts);
            for source in (0..4).map(source) {
                let is_allowed = sum.as_ref().is_some_and(|sum| sum.allows(source));
                assert_eq!(is_allowed, parts.iter().any(|part| part.allows(source)));
            }
        }
    }
}
