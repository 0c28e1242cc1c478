//! Where a relay listens for programs, and how they tell it from an impostor.
//!
//! The socket is abstract, so none is left behind. But any user may bind any such name. So a relay
//! whose name is taken adds random digits to it, and clients check who is at the other end.

use anyhow::{Context, bail};
use mcastsys::{refuse, sockets};
use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use nix::unistd::geteuid;
use socket2::{Domain, SockAddr, Socket, Type};
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

const PREFIX: &str = "mcastrelay/";
const CAP_NET_ADMIN: u32 = 12;
const RETRY_AFTER: Duration = Duration::from_millis(10);
pub const ONLY_ITS_USER: &str = "only root, and the user that the relay runs as, may talk to it";

pub fn listen(tap: &str) -> io::Result<UnixListener> {
    let bind = |name: String| UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?);
    match bind(format!("{PREFIX}{tap}")) {
        // Not by another relay, since the caller holds the TAP.
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            let random = ring::rand::generate(&ring::rand::SystemRandom::new())
                .map_err(|_| io::Error::other("the kernel gives no random numbers"))?;
            bind(format!("{PREFIX}{tap}/{:032x}", u128::from_ne_bytes(random.expose())))
        }
        bound => bound,
    }
}

/// Returns the names in a table like /proc/net/unix that a relay might have, without `PREFIX`.
fn names_in(table: &str) -> BTreeSet<&str> {
    let mark = format!(" @{PREFIX}");
    table.lines().filter_map(|line| Some(line.split_once(&mark)?.1)).collect()
}

fn tap_of(name: &str) -> &str {
    name.split_once('/').map_or(name, |(tap, _)| tap)
}

/// Returns whether a process, given its /proc/PID/status, runs as that user with `CAP_NET_ADMIN`.
fn is_net_admin(status: &str, uid: u32) -> bool {
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name));
    let capabilities = field("CapEff:").and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
    // A process that has since become a set-uid program has another.
    let effective_uid = field("Uid:").and_then(|ids| ids.split_whitespace().nth(1)?.parse().ok());
    effective_uid == Some(uid) && capabilities.is_some_and(|set| set >> CAP_NET_ADMIN & 1 == 1)
}

/// Returns whether the other end of a connection is entitled to run the relay on that TAP.
fn may_be_relay(peer: UnixCredentials, tap: &str) -> bool {
    let (pid, uid) = (peer.pid(), peer.uid());
    if uid == 0 || uid == geteuid().as_raw() {
        return true;
    }
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
    // Anyone has every capability in a user namespace of their own.
    let is_among_us = read(&format!("/proc/{pid}/uid_map")) == read("/proc/self/uid_map");
    (is_among_us && is_net_admin(&read(&format!("/proc/{pid}/status")), uid))
        || read(&format!("/sys/class/net/{tap}/owner")).trim() == uid.to_string()
}

enum Answer {
    Relay(UnixStream),
    /// Its queue is full, so nothing can be told of it yet.
    Busy,
    Stranger,
    Nobody,
}

/// Does not block, since an impostor need never accept.
fn knock(name: &str) -> io::Result<Answer> {
    let Ok(address) = SockAddr::unix(format!("\0{PREFIX}{name}")) else {
        return Ok(Answer::Nobody);
    };
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    Ok(match socket.connect(&address) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Answer::Busy,
        Err(_) => Answer::Nobody,
        Ok(()) if may_be_relay(getsockopt(&socket, sockopt::PeerCredentials)?, tap_of(name)) => {
            socket.set_nonblocking(false)?;
            Answer::Relay(socket.into())
        }
        Ok(()) => Answer::Stranger,
    })
}

/// Connects to the relay on that TAP, or to the only one there is.
pub fn connect(tap: Option<&str>, patience: Duration) -> anyhow::Result<UnixStream> {
    if let Some(Answer::Relay(stream)) = tap.map(knock).transpose()? {
        return Ok(stream);
    }
    let deadline = Instant::now() + patience;
    loop {
        let table = std::fs::read("/proc/net/unix").context("cannot list the relays' sockets")?;
        let table = String::from_utf8_lossy(&table);
        let (mut relays, mut is_busy, mut has_stranger) = (Vec::new(), false, false);
        for name in names_in(&table) {
            let its_tap = tap_of(name);
            if tap.is_some_and(|tap| tap != its_tap) || sockets::interface_index(its_tap).is_err() {
                continue;
            }
            match knock(name)? {
                Answer::Relay(stream) => relays.push((its_tap, stream)),
                Answer::Busy => is_busy = true,
                Answer::Stranger => has_stranger = true,
                Answer::Nobody => {}
            }
        }
        let taps = Vec::from_iter(BTreeSet::from_iter(relays.iter().map(|(tap, _)| *tap)));
        if taps.len() > 1 {
            refuse!("relays are running on {}; name one with --tap", taps.join(", "));
        }
        let place = tap.map_or("in this network namespace".into(), |tap| format!("on {tap}"));
        match relays.pop() {
            Some((_, stream)) => return Ok(stream),
            None if is_busy && Instant::now() < deadline => std::thread::sleep(RETRY_AFTER),
            None if is_busy => bail!("no relay answers {place}"),
            None if has_stranger => bail!(
                "no relay is running {place}, but another user's program has a relay's socket; \
                 if it is one, {ONLY_ITS_USER}"
            ),
            None => bail!("no relay is running {place}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_net_admin_has_the_capability_and_is_still_the_user_that_listened() {
        let status = |uids: &str, set: &str| format!("Name:\tx\nUid:\t{uids}\nCapEff:\t{set}\n");
        assert!(is_net_admin(&status("7\t7\t7\t7", "0000000000001000"), 7));
        assert!(!is_net_admin(&status("7\t7\t7\t7", "0000000000002000"), 7));
        assert!(!is_net_admin(&status("7\t0\t0\t0", "000001ffffffffff"), 7));
        assert!(!is_net_admin("", 7));
    }
}
