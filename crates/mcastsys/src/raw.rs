//! The system calls that no safe wrapper offers. The workspace's `unsafe` is here, in `ring` and in `shared`.
#![allow(unsafe_code)]

use nix::libc;
use std::io;
use std::mem::{size_of, size_of_val, zeroed};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

pub(crate) fn check(status: libc::c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub(crate) fn set_option<T>(socket: impl AsFd, level: i32, name: i32, value: &T) -> io::Result<()> {
    let (fd, length) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads `length` bytes, which is the size of `value`.
    check(unsafe { libc::setsockopt(fd, level, name, (value as *const T).cast(), length) })
}

pub(crate) fn interface_request(name: &str) -> libc::ifreq {
    // SAFETY: `ifreq` is plain data, for which all zeroes is a valid value.
    let mut request: libc::ifreq = unsafe { zeroed() };
    for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    request
}

fn interface_ioctl(fd: impl AsFd, code: libc::Ioctl, request: &mut libc::ifreq) -> io::Result<()> {
    // SAFETY: every code used in this file reads or writes exactly one `ifreq`.
    check(unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), code, request as *mut libc::ifreq) })
}

/// Attaches an open `/dev/net/tun` to the TAP of that name, which is made if it is missing.
pub fn attach_tap(device: impl AsFd, name: &str) -> io::Result<()> {
    let mut request = interface_request(name);
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as libc::c_short;
    interface_ioctl(device, libc::TUNSETIFF, &mut request)
}

/// Returns a copy of a descriptor that this process has inherited. The original stays open.
pub fn copy_inherited(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: duplicating touches no memory, and fails if the descriptor is not open.
    let copy = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) };
    // SAFETY: the copy has just been made, so nothing else owns it.
    check(copy).map(|()| unsafe { OwnedFd::from_raw_fd(copy) })
}

/// Sets an interface up. Any socket of its namespace serves as the handle.
pub fn set_up(socket: impl AsFd, name: &str) -> io::Result<()> {
    let mut request = interface_request(name);
    interface_ioctl(&socket, libc::SIOCGIFFLAGS as libc::Ioctl, &mut request)?;
    // SAFETY: SIOCGIFFLAGS has just filled this member of the union.
    let flags = unsafe { request.ifr_ifru.ifru_flags };
    if flags & libc::IFF_UP as libc::c_short != 0 {
        return Ok(());
    }
    request.ifr_ifru.ifru_flags = flags | libc::IFF_UP as libc::c_short;
    interface_ioctl(&socket, libc::SIOCSIFFLAGS as libc::Ioctl, &mut request)
}

/// Returns how many packets the kernel dropped at this socket, for a full buffer or a bad checksum.
pub fn socket_drops(socket: impl AsFd) -> io::Result<u64> {
    let mut info = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut length = size_of_val(&info) as libc::socklen_t;
    let (fd, buffer) = (socket.as_fd().as_raw_fd(), info.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `info`.
    check(unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, buffer, &mut length)
    })?;
    Ok(info[libc::SK_MEMINFO_DROPS as usize].into())
}

fn storage(address: IpAddr) -> libc::sockaddr_storage {
    let mut storage = socket2::SockAddr::from(SocketAddr::new(address, 0)).as_storage();
    // SAFETY: on Linux, socket2's storage is a `sockaddr_storage`.
    unsafe { *storage.view_as::<libc::sockaddr_storage>() }
}

/// Joins or leaves a group of either family, for one source or any. Interface 0 follows the routes.
pub fn set_membership(
    socket: impl AsFd,
    is_member: bool,
    group: IpAddr,
    source: Option<IpAddr>,
    interface: u32,
) -> io::Result<()> {
    #[repr(C)]
    struct Request<const N: usize>(u32, [libc::sockaddr_storage; N]);
    let level = if group.is_ipv4() { libc::IPPROTO_IP } else { libc::IPPROTO_IPV6 };
    let (any, specific) = if is_member {
        (libc::MCAST_JOIN_GROUP, libc::MCAST_JOIN_SOURCE_GROUP)
    } else {
        (libc::MCAST_LEAVE_GROUP, libc::MCAST_LEAVE_SOURCE_GROUP)
    };
    match source {
        None => set_option(socket, level, any, &Request(interface, [storage(group)])),
        Some(source) => {
            let request = Request(interface, [storage(group), storage(source)]);
            set_option(socket, level, specific, &request)
        }
    }
}

/// Binds a packet socket to an interface. The kernel takes its frames to be of that `protocol`.
pub fn bind_to_link(socket: impl AsFd, interface: u32, protocol: u16) -> io::Result<()> {
    // SAFETY: `sockaddr_ll` is plain data, for which all zeroes is a valid value.
    let mut address: libc::sockaddr_ll = unsafe { zeroed() };
    address.sll_family = libc::AF_PACKET as u16;
    address.sll_protocol = protocol.to_be();
    address.sll_ifindex = interface as i32;
    let (fd, length) = (socket.as_fd().as_raw_fd(), size_of_val(&address) as libc::socklen_t);
    // SAFETY: the kernel only reads `length` bytes, which is the size of `address`.
    check(unsafe { libc::bind(fd, (&raw const address).cast(), length) })
}

/// Opens a packet socket for the frames that pass a filter, on one interface or with 0 on all.
pub fn packet_socket(
    kind: socket2::Type,
    interface: u32,
    filter: &[Vec<crate::socket_filter::Test>],
) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(socket2::Domain::PACKET, kind.nonblocking(), None)?;
    crate::socket_filter::attach(&socket, filter)?;
    bind_to_link(&socket, interface, libc::ETH_P_ALL as u16)?;
    Ok(socket)
}

/// Spares the kernel a copy of each frame that leaves. It needs Linux 4.20.
pub fn ignore_outgoing(socket: impl AsFd) -> io::Result<()> {
    set_option(socket, libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1)
}

/// Returns how many frames have passed a packet socket's filter since the last call.
///
/// Those that found no room count too.
pub fn take_frame_count(socket: impl AsFd) -> io::Result<u32> {
    let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
    let mut length = size_of_val(&counts) as libc::socklen_t;
    let (fd, buffer) = (socket.as_fd().as_raw_fd(), (&raw mut counts).cast());
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `counts`.
    check(unsafe {
        libc::getsockopt(fd, libc::SOL_PACKET, libc::PACKET_STATISTICS, buffer, &mut length)
    })?;
    Ok(counts.tp_packets)
}

/// Has a network card pass on a multicast address's frames, for as long as a packet socket is open.
pub fn accept_link_address(socket: impl AsFd, interface: u32, address: [u8; 6]) -> io::Result<()> {
    let mut request = libc::packet_mreq {
        mr_ifindex: interface as i32,
        mr_type: libc::PACKET_MR_MULTICAST as u16,
        mr_alen: address.len() as u16,
        mr_address: [0; 8],
    };
    request.mr_address[..address.len()].copy_from_slice(&address);
    set_option(socket, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &request)
}

/// Lets a narrower path carry a socket's packets as fragments, or has it drop them.
///
/// Where fragments are not allowed, what the kernel believes of the path is ignored too.
pub fn allow_fragments(socket: impl AsFd, is_ipv4: bool, is_allowed: bool) -> io::Result<()> {
    // The modes have the same numbers in both families.
    let mode = if is_allowed { libc::IP_PMTUDISC_DONT } else { libc::IP_PMTUDISC_PROBE };
    match is_ipv4 {
        true => set_option(socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, &mode),
        false => set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, &mode),
    }
}

pub fn tcp_info(socket: impl AsFd) -> io::Result<libc::tcp_info> {
    // SAFETY: `tcp_info` is plain data, for which all zeroes is a valid value.
    let mut info: libc::tcp_info = unsafe { zeroed() };
    let mut length = size_of_val(&info) as libc::socklen_t;
    let (fd, buffer) = (socket.as_fd().as_raw_fd(), (&raw mut info).cast());
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `info`.
    check(unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, buffer, &mut length) })?;
    Ok(info)
}

/// Has a static program look host names up in /etc/hosts and DNS alone, which are built in.
///
/// It would otherwise load the modules that /etc/nsswitch.conf names, and with them the machine's
/// own glibc, which kills it unless the two are the same version. Call this before any thread starts.
pub fn use_built_in_resolvers() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        // SAFETY: it is declared as in <nss.h>, and only reads the two strings.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}

/// Keeps this thread, and those that it starts, from taking the CPU from another when they wake.
pub fn yield_to_others() {
    // SAFETY: `sched_param` is plain data, for which all zeroes is valid, and the kernel only reads it.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &zeroed()) };
}

/// Has glibc give each large block back to the kernel when it is freed.
///
/// After the first such block it would otherwise keep them in its heap, which then only grows.
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a number, under malloc's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}
