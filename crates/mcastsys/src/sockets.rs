//! Socket set-up that the programs share.

use crate::refuse;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{SockaddrStorage, setsockopt, sockopt};
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::SocketAddr;

pub fn udp(family_of: SocketAddr) -> io::Result<Socket> {
    Socket::new(Domain::for_address(family_of), Type::DGRAM, None)
}

/// Asks for a receive buffer, past the host's limit if privileged. Returns what was granted.
pub fn grow_receive_buffer(socket: &Socket, bytes: usize) -> io::Result<usize> {
    if setsockopt(socket, sockopt::RcvBufForce, &bytes).is_err() {
        socket.set_recv_buffer_size(bytes)?;
    }
    socket.recv_buffer_size()
}

/// Asks for a send buffer, past the host's limit if privileged. Returns what was granted.
pub fn grow_send_buffer(socket: &Socket, bytes: usize) -> io::Result<usize> {
    if setsockopt(socket, sockopt::SndBufForce, &bytes).is_err() {
        socket.set_send_buffer_size(bytes)?;
    }
    socket.send_buffer_size()
}

/// Raises the limit on descriptors as far as it may towards `wanted`, and returns the limit.
pub fn raise_descriptor_limit(wanted: u64) -> u64 {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    let works = |limit: &u64| setrlimit(Resource::RLIMIT_NOFILE, *limit, hard.max(*limit)).is_ok();
    [wanted.max(soft), hard].into_iter().find(works).unwrap_or(soft)
}

/// Converts an IP address that nix has received to the standard library's type.
pub fn to_socket_addr(address: &SockaddrStorage) -> Option<SocketAddr> {
    let ipv4 = address.as_sockaddr_in().map(|ipv4| SocketAddr::from(*ipv4));
    ipv4.or_else(|| address.as_sockaddr_in6().map(|ipv6| SocketAddr::from(*ipv6)))
}

pub fn interface_index(name: &str) -> anyhow::Result<u32> {
    match nix::net::if_::if_nametoindex(name) {
        Ok(index) => Ok(index),
        Err(_) => refuse!("there is no interface named {name:?}"),
    }
}
