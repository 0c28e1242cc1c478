//! Who wants which group from which sources, on the TAP's side.

mod filter;
mod members;
mod messages;
mod on_link;
pub mod packets;
mod proxy;
mod querier;
mod writing;

pub use filter::Filter;
pub use members::Members;
pub use messages::{Message, Query, Report, Verb};
pub use proxy::Proxy;
pub use querier::{Querier, Role};
pub use writing::Speaker;

/// How many queries or reports in a row may be lost.
const ROBUSTNESS: u32 = 2;

/// Says whether anyone needs to know who is in a group.
pub fn is_tracked(group: std::net::IpAddr) -> bool {
    group.is_multicast() && !packets::is_flooded(group) && !on_link::is_for_one_link(group)
}
