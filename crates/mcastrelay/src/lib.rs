//! The overlay's protocol. A [`Peer`] takes bytes and times, and leaves its decisions in an
//! [`Outbox`]. Sockets and clocks are the program's business, so many peers can run in one thread.

pub mod client;
mod config;
mod groups;
mod keys;
mod lan;
mod membership;
mod origins;
mod outbox;
mod peer;
mod policy;
pub mod prometheus;
mod secrets;
mod status;
mod tables;
mod tree;
mod tunnel;

pub use config::{Config, KeyLife, Placement, Querying, RECOVERY_TIMES, Recovery, TIMEOUTS};
pub use keys::{KEY_BYTES, Key, Keys, MAX_KEYS};
pub use lan::Wiring;
pub use membership::{Filter, Proxy, Query, Report, Speaker, Verb, packets};
pub use outbox::{Class, Outbox, Path, Reason, Sending, Volume};
pub use peer::{KernelPort, KernelTunnel, MAX_CHILDREN, MAX_MESSAGE_BYTES, Message, Peer};
pub use policy::{Direction, Limit, Policy};
pub use status::{Datapath, Event, GroupTraffic, LimitStatus, Loss, Neighbour, Status};
pub use tables::{Name, PeerId};
pub use tunnel::mtu::MIN_MTU;
pub use tunnel::wire::{VERSION, version_of};

/// A time, counted from any fixed instant.
pub type Time = std::time::Duration;
