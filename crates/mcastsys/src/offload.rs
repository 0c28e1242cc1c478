//! What a device leaves to hardware.
#![allow(unsafe_code)]

use crate::raw::{check, interface_request};
use nix::libc;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

const ETHTOOL_STXCSUM: u32 = 0x17;
const ETHTOOL_SGRO: u32 = 0x2c;

fn turn_off(socket: impl AsFd, name: &str, command: u32) -> io::Result<()> {
    let (mut request, mut command_and_value) = (interface_request(name), [command, 0]);
    request.ifr_ifru.ifru_data = command_and_value.as_mut_ptr().cast();
    let (fd, code) = (socket.as_fd().as_raw_fd(), libc::SIOCETHTOOL as libc::Ioctl);
    // SAFETY: the kernel reads one `ifreq`, and through it two `u32`, all of which outlive the call.
    check(unsafe { libc::ioctl(fd, code, &raw mut request) })
}

/// Has Linux fill in checksums, and so cut up GSO batches, before a device sends them.
///
/// Any socket of the device's namespace serves as the handle.
pub fn finish_packets(socket: impl AsFd, name: &str) -> io::Result<()> {
    turn_off(socket, name, ETHTOOL_STXCSUM)
}

/// Has a device pass on each packet as it comes, and not look for others to join it to (GRO).
pub fn keep_packets_apart(socket: impl AsFd, name: &str) -> io::Result<()> {
    turn_off(socket, name, ETHTOOL_SGRO)
}
