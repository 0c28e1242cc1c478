//! The lab's observer. It sees each packet at each port, and reports links, ways and losses by flow.
//!
//! `capture` has all that touches the kernel. `sorting` and `store` find the packet that a sighting is
//! of, `tunnels` the packets in a datagram, and `journey`, `stops` and `tally` add them up.

mod analysis;
mod capture;
mod headers;
mod hop_records;
mod journey;
mod layout;
mod passes;
mod serving;
mod sighting;
mod sorting;
mod spool;
mod stops;
mod store;
mod tally;
#[cfg(test)]
mod tests;
mod tunnels;
mod ways;

pub use serving::run;
