//! What the kernel knows of a path's MTU.
#![allow(unsafe_code)]

use crate::raw::check;
use nix::libc;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// Returns the MTU of the route that a connected IPv6 socket has.
pub fn of_ipv6_route(socket: impl AsFd) -> io::Result<u32> {
    let (mut mtu, mut length) = (0u32, size_of::<u32>() as libc::socklen_t);
    let (fd, buffer) = (socket.as_fd().as_raw_fd(), (&raw mut mtu).cast());
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `mtu`.
    check(unsafe {
        libc::getsockopt(fd, libc::IPPROTO_IPV6, libc::IPV6_MTU, buffer, &mut length)
    })?;
    Ok(mtu)
}
