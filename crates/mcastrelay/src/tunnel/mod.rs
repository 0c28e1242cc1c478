//! What passes between two peers.

pub mod link;
pub mod links;
pub mod mtu;
pub mod noise;
pub mod outlet;
pub mod pieces;
pub mod quality;
pub mod recovery;
pub mod renewal;
pub mod replay;
pub mod session;
pub mod signing;
pub mod sync;
pub mod window;
pub mod wire;
