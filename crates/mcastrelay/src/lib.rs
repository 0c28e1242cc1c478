//! The overlay's protocol. A [`Peer`] takes bytes and times, and leaves its decisions in an
//! [`Outbox`]. Sockets and clocks are the program's business, so many peers can run in one thread.

pub mod client;
mod config;
mod groups;
mod membership;
mod origins;
mod outbox;
mod peer;
pub mod prometheus;
mod status;
mod tables;
mod tree;
mod tunnel;

pub use config::{Config, Placement, Querying, RECOVERY_TIMES, Recovery, TIMEOUTS};
pub use membership::{Filter, packets};
pub use outbox::{Class, Outbox, Path, Reason, Sending, Volume};
pub use peer::{
    KernelPort, KernelTunnel, KernelView, MAX_CHILDREN, MAX_MESSAGE_BYTES, Message, Peer,
};
pub use status::{Datapath, Event, GroupTraffic, Loss, Neighbour, Status};
pub use tables::{Name, PeerId};
pub use tunnel::auth::Key;
pub use tunnel::mtu::MIN_MTU;

/// A time, counted from any fixed instant.
pub type Time = std::time::Duration;
