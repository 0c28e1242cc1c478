//! Counts a multicast flow at this host's ports, ahead of everything that can drop it.
//!
//! The kernel counts what passes a packet socket's filter, so nothing is read or copied.

use super::endpoint;
use super::intake::Listening;
use mcastrelay::packets::octets;
use mcastsys::socket_filter::{Field, Test};
use mcastsys::{proc_net, raw};
use nix::libc;
use nix::sys::socket::{LinkAddr, MsgFlags, recvmsg};
use socket2::{Socket, Type};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

/// Returns the tests for an address at that offset to be `first`, or one of `count` from there on.
fn address_tests(offset: u32, first: IpAddr, count: u32) -> Vec<Test> {
    let [first, last] = [0, count - 1].map(|index| octets(endpoint::nth(first, index)));
    let word = |bytes: &[u8]| bytes.iter().fold(0, |word, byte| word << 8 | u32::from(*byte));
    let words = first.chunks(4).zip(last.chunks(4)).zip((offset..).step_by(4));
    let bounds = |((least, most), offset)| {
        [
            Test::AtLeast(Field::Word(offset), word(least)),
            Test::AtMost(Field::Word(offset), word(most)),
        ]
    };
    words.flat_map(bounds).collect()
}

/// Returns a filter for the flow's datagrams. One in fragments is known by its first.
fn filter(to: SocketAddr, wanted: &Listening, place: Test) -> Vec<Vec<Test>> {
    let (udp, port) = (libc::IPPROTO_UDP as u32, u32::from(to.port()));
    let (ether_type, source_at, group_at, forms) = if to.is_ipv4() {
        let first = vec![
            Test::Is(Field::Byte(9), udp),
            Test::HasNoBitOf(Field::Half(6), 0x1fff),
            Test::Is(Field::HalfAfterIpv4(2), port),
        ];
        (libc::ETH_P_IP, 12, 16, vec![first])
    } else {
        let whole = vec![Test::Is(Field::Byte(6), udp), Test::Is(Field::Half(42), port)];
        let first = vec![
            Test::Is(Field::Byte(6), libc::IPPROTO_FRAGMENT as u32),
            Test::Is(Field::Byte(40), udp),
            Test::HasNoBitOf(Field::Half(42), 0xfff8),
            Test::Is(Field::Half(50), port),
        ];
        (libc::ETH_P_IPV6, 8, 24, vec![whole, first])
    };
    let mut common = vec![
        place,
        Test::IsNot(Field::Kind, libc::PACKET_OUTGOING.into()),
        Test::Is(Field::EtherType, ether_type as u32),
    ];
    common.extend(address_tests(group_at, to.ip(), wanted.groups));
    common.extend(wanted.source.iter().flat_map(|source| address_tests(source_at, *source, 1)));
    forms.into_iter().map(|form| [&common[..], &form].concat()).collect()
}

struct Counter {
    socket: Socket,
    count: u64,
}

impl Counter {
    fn open(interface: u32, filter: &[Vec<Test>]) -> io::Result<Self> {
        let socket = raw::packet_socket(Type::DGRAM, interface, filter)?;
        // Once its buffer is full, a frame costs no more than its counting.
        socket.set_recv_buffer_size(0)?;
        let _ = raw::ignore_outgoing(&socket);
        Ok(Self { socket, count: 0 })
    }

    fn read(&mut self) -> io::Result<u64> {
        self.count += u64::from(raw::take_frame_count(&self.socket)?);
        Ok(self.count)
    }
}

pub struct PortCount {
    joined: Counter,
    others: Counter,
}

impl PortCount {
    /// Starts to count, once the group has been joined.
    ///
    /// Returns `None` without the privilege, or if it is not known which interface was joined.
    pub fn start(wanted: &Listening) -> Option<Self> {
        let (to, group) = (wanted.at.ip()?, wanted.at.group()?);
        let joined = Vec::from_iter(proc_net::joined_groups(&[group]).ok()?.into_keys());
        let interface = match (wanted.interface, &joined[..]) {
            (0, [(_, only)]) => *only,
            (0, _) => return None,
            (named, _) => named,
        };
        let [here, elsewhere] = [Test::Is, Test::IsNot]
            .map(|test| filter(to, wanted, test(Field::Interface, interface)));
        let joined = Counter::open(interface, &here).ok()?;
        Some(Self { joined, others: Counter::open(0, &elsewhere).ok()? })
    }

    /// Returns the datagrams so far on the interface that was joined.
    pub fn on_joined(&mut self) -> io::Result<u64> {
        self.joined.read()
    }

    pub fn on_others(&mut self) -> io::Result<u64> {
        self.others.read()
    }

    /// Returns the first of the other interfaces on which the flow came.
    pub fn other_interface(&self) -> Option<String> {
        let (fd, flags) = (self.others.socket.as_raw_fd(), MsgFlags::MSG_PEEK);
        let index = recvmsg::<LinkAddr>(fd, &mut [], None, flags).ok()?.address?.ifindex();
        nix::net::if_::if_indextoname(index as u32).ok()?.into_string().ok()
    }
}
