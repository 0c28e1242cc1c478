//! Classic BPF programs, with which the kernel picks a socket's packets.

use nix::libc;
use socket2::{SockFilter, Socket};
use std::io;

/// What a test looks at. An offset counts from the start of what the socket would get.
#[derive(Clone, Copy)]
pub enum Field {
    Byte(u32),
    Half(u32),
    Word(u32),
    /// Two bytes at this offset behind an IPv4 header, with which the packet begins.
    HalfAfterIpv4(u32),
    EtherType,
    Interface,
    /// One of the `PACKET_` constants, such as `PACKET_MULTICAST`.
    Kind,
}

#[derive(Clone, Copy)]
pub enum Test {
    Is(Field, u32),
    IsNot(Field, u32),
    AtLeast(Field, u32),
    AtMost(Field, u32),
    HasNoBitOf(Field, u32),
}

fn statement(code: u32, value: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, value)
}

fn load(field: Field) -> Vec<SockFilter> {
    let at = |size, offset| vec![statement(libc::BPF_LD | size | libc::BPF_ABS, offset)];
    let of_the_kernel = |name: i32| at(libc::BPF_W, (libc::SKF_AD_OFF + name) as u32);
    match field {
        Field::Byte(offset) => at(libc::BPF_B, offset),
        Field::Half(offset) => at(libc::BPF_H, offset),
        Field::Word(offset) => at(libc::BPF_W, offset),
        Field::HalfAfterIpv4(offset) => vec![
            statement(libc::BPF_LDX | libc::BPF_B | libc::BPF_MSH, 0),
            statement(libc::BPF_LD | libc::BPF_H | libc::BPF_IND, offset),
        ],
        Field::EtherType => of_the_kernel(libc::SKF_AD_PROTOCOL),
        Field::Interface => of_the_kernel(libc::SKF_AD_IFINDEX),
        Field::Kind => of_the_kernel(libc::SKF_AD_PKTTYPE),
    }
}

/// Returns instructions that accept a packet which passes all tests, and otherwise run on.
fn accept_if_all(tests: &[Test]) -> Vec<SockFilter> {
    let accept = vec![statement(libc::BPF_RET | libc::BPF_K, u32::MAX)];
    tests.iter().rfold(accept, |rest, test| {
        let (field, comparison, value, must_hold) = match *test {
            Test::Is(field, value) => (field, libc::BPF_JEQ, value, true),
            Test::IsNot(field, value) => (field, libc::BPF_JEQ, value, false),
            Test::AtLeast(field, value) => (field, libc::BPF_JGE, value, true),
            Test::AtMost(field, value) => (field, libc::BPF_JGT, value, false),
            Test::HasNoBitOf(field, bits) => (field, libc::BPF_JSET, bits, false),
        };
        let (if_true, if_false) =
            if must_hold { (0, rest.len() as u8) } else { (rest.len() as u8, 0) };
        let code = (libc::BPF_JMP | comparison | libc::BPF_K) as u16;
        let mut instructions = load(field);
        instructions.push(SockFilter::new(code, if_true, if_false, value));
        instructions.extend(rest);
        instructions
    })
}

/// Gives a socket only the packets that pass all tests of any one of the alternatives.
pub fn attach(socket: &Socket, alternatives: &[Vec<Test>]) -> io::Result<()> {
    let mut program: Vec<_> = alternatives.iter().flat_map(|tests| accept_if_all(tests)).collect();
    program.push(statement(libc::BPF_RET | libc::BPF_K, 0));
    socket.attach_filter(&program)
}
