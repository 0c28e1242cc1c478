//! Has systemd keep the TAP over a restart, in its store of descriptors.
//!
//! A TAP that is made anew has none of the memberships of running programs, which then hear nothing.

use super::log::log;
use mcastsys::{raw, sockets, tap};
use nix::sys::socket::{ControlMessage, MsgFlags, UnixAddr, sendmsg};
use std::env::var;
use std::fs::File;
use std::io::{self, IoSlice, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;

const FIRST_INHERITED: RawFd = 3;
/// More than a TAP's queue holds.
const MAX_STALE_FRAMES: usize = 100_000;

fn inherited(name: &str) -> Option<File> {
    let is_for_us = var("LISTEN_PID") == Ok(std::process::id().to_string())
        && var("LISTEN_FDNAMES").as_deref() == Ok(name)
        && sockets::interface_index(name).is_ok();
    is_for_us.then(|| raw::copy_inherited(FIRST_INHERITED).ok().map(File::from))?
}

fn store(device: &File, name: &str, socket: &str) -> io::Result<()> {
    let address = match socket.strip_prefix('@') {
        Some(name) => UnixAddr::new_abstract(name.as_bytes())?,
        None => UnixAddr::new(socket)?,
    };
    let (message, sender) = (format!("FDSTORE=1\nFDNAME={name}"), UnixDatagram::unbound()?);
    let (parts, fds) = ([IoSlice::new(message.as_bytes())], [device.as_raw_fd()]);
    let rights = [ControlMessage::ScmRights(&fds)];
    sendmsg(sender.as_raw_fd(), &parts, &rights, MsgFlags::MSG_DONTWAIT, Some(&address))?;
    Ok(())
}

/// Returns the TAP that systemd has kept, or else opens it and has systemd keep it, if that runs us.
pub fn open_tap(name: &str) -> anyhow::Result<File> {
    if let Some(mut device) = inherited(name) {
        // systemd makes it blocking, unless the unit says otherwise.
        socket2::SockRef::from(&device).set_nonblocking(true)?;
        for _ in (0..MAX_STALE_FRAMES).take_while(|_| device.read(&mut [0]).is_ok()) {}
        return Ok(device);
    }
    let device = tap::open(name)?;
    if let Ok(Err(error)) = var("NOTIFY_SOCKET").map(|socket| store(&device, name, &socket)) {
        log(format_args!("systemd will not keep {name} over a restart: {error}"));
    }
    Ok(device)
}
