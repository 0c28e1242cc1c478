//! Who wants which group from which sources, on the TAP's side.

mod filter;
mod on_link;
pub mod packets;
mod querier;

pub use filter::Filter;
pub use querier::Querier;
