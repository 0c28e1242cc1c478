//! What passes between two peers.

pub mod auth;
pub mod link;
pub mod links;
pub mod mtu;
pub mod outlet;
pub mod pieces;
pub mod quality;
pub mod recovery;
pub mod replay;
pub mod sync;
pub mod window;
pub mod wire;
