//! Streams of signed packets, over UDP, multicast or the overlay.

pub mod acks;
pub mod endpoint;
pub mod host_drops;
pub mod intake;
pub mod outlet;
pub mod packet;
mod port_count;
pub mod reception;
pub mod records;
pub mod recv;
pub mod send;
mod tracker;
pub mod traffic;
pub mod udp;
pub mod watch;
