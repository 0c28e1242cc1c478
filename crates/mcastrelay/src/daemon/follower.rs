//! Keeps something in line with the host, on a thread that wakes at the kernel's notices.
//!
//! The kernel answers under a lock that others may hold for long, and no packet should wait for that.

use super::host::Route;
use super::log::log;
use mcastsys::netlink::Netlink;
use nix::libc::{self, RTM_DELROUTE, RTM_NEWROUTE};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const DEVICES_ADDRESSES_AND_ROUTES: &[u32] = &[
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV6_ROUTE,
];

pub trait Update: Send + 'static {
    fn update(&mut self) -> anyhow::Result<()>;
}

/// Dropping it drops what it keeps, at once and on the caller's thread.
pub struct Follower<T>(Arc<Mutex<Option<T>>>);

/// A router's table of unicast routes changes all the time. Only the default route matters.
fn is_of_interest(kind: u16, body: &[u8]) -> bool {
    let is_default = matches!(body, [_, 0, ..]);
    ![RTM_NEWROUTE, RTM_DELROUTE].contains(&kind)
        || is_default
        || Route::parse_multicast(body).is_some()
}

impl<T: Update> Follower<T> {
    /// Updates `kept` now, at least every `period`, and at each notice of a device, an address or a
    /// route, or of the `RTNLGRP_` groups in `also`.
    pub fn start(mut kept: T, also: &[u32], period: Option<Duration>) -> anyhow::Result<Self> {
        let notices = Netlink::routing()?;
        notices.subscribe(&[DEVICES_ADDRESSES_AND_ROUTES, also].concat())?;
        kept.update()?;
        let shared = Arc::new(Mutex::new(Some(kept)));
        let follower = Self(shared.clone());
        std::thread::Builder::new().name("follower".into()).spawn(move || {
            let mut last_failure = None;
            while notices.await_notice(period, is_of_interest).is_ok() {
                let Ok(mut kept) = shared.lock() else { return };
                let Some(kept) = kept.as_mut() else { return };
                let failure = kept.update().err().map(|error| format!("{error:#}"));
                if failure != last_failure {
                    failure.iter().for_each(log);
                    last_failure = failure;
                }
            }
        })?;
        Ok(follower)
    }
}

impl<T> Drop for Follower<T> {
    fn drop(&mut self) {
        if let Ok(mut kept) = self.0.lock() {
            kept.take();
        }
    }
}
