//! A packet socket whose frames the kernel leaves in shared memory (TPACKET_V3), and wakes nobody for.
#![allow(unsafe_code)]

use crate::raw::{bind_to_link, check, set_option};
use nix::libc;
use socket2::{Domain, SockFilter, Socket, Type};
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

const BLOCK_BYTES: usize = 1 << 17;
/// A block is handed over after this time, even if it is not full.
const BLOCK_MS: u32 = 50;
const UNICAST_BYTES: u32 = 512;
const ADDRESS_OFFSET: usize =
    size_of::<libc::tpacket3_hdr>().next_multiple_of(libc::TPACKET_ALIGNMENT);

pub struct Frame<'a> {
    pub at_ns: i64,
    pub bytes: &'a [u8],
    /// Whether the kernel takes its UDP checksum on trust: it is checked already, or not yet made.
    pub is_trusted: bool,
    pub interface: u32,
    pub is_outgoing: bool,
    /// Where in `bytes` the header after the link's own begins.
    pub network_offset: usize,
    /// The payload of each segment, if it is a batch and the ring tells of those. Or else 0.
    pub segment_bytes: u16,
}

/// The frames of an interface that a ring takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    ArrivingMulticast,
    LeavingMulticast,
    /// Only the start of each.
    LeavingUnicast,
}

pub struct Ring {
    socket: Socket,
    memory: NonNull<u8>,
    blocks: usize,
    next: usize,
    /// Frames that the kernel has put in, that have been taken out, and that found no room.
    stored: u64,
    taken: u64,
    dropped: u64,
    tells_of_batches: bool,
}

/// Makes one step of a filter in classic BPF.
pub fn instruction(code: u32, if_true: u8, if_false: u8, value: u32) -> SockFilter {
    SockFilter::new(code as u16, if_true, if_false, value)
}

impl Ring {
    pub fn open(interface: u32, traffic: Traffic, bytes: usize) -> io::Result<Self> {
        let outgoing = traffic != Traffic::ArrivingMulticast;
        let (of_multicast, of_unicast) =
            if traffic == Traffic::LeavingUnicast { (0, UNICAST_BYTES) } else { (u32::MAX, 0) };
        let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
        let kind = if outgoing { libc::PACKET_OUTGOING } else { libc::PACKET_MULTICAST };
        let kind_of_frame = (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as u32;
        socket.attach_filter(&[
            instruction(libc::BPF_LD | libc::BPF_B | libc::BPF_ABS, 0, 0, kind_of_frame),
            instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 0, 4, kind.into()),
            // The first bit on the wire marks a group's address.
            instruction(libc::BPF_LD | libc::BPF_B | libc::BPF_ABS, 0, 0, 0),
            instruction(libc::BPF_JMP | libc::BPF_JSET | libc::BPF_K, 0, 1, 1),
            instruction(libc::BPF_RET | libc::BPF_K, 0, 0, of_multicast),
            instruction(libc::BPF_RET | libc::BPF_K, 0, 0, of_unicast),
            instruction(libc::BPF_RET | libc::BPF_K, 0, 0, 0),
        ])?;
        if !outgoing {
            // It only saves a copy of each frame, so kernels before 4.20 can do without.
            let _ = set_option(&socket, libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1);
        }
        Self::map(socket, interface, bytes, false)
    }

    /// Opens a ring for all interfaces of this namespace. It takes no frame until it gets a filter.
    pub fn on_all_interfaces(bytes: usize) -> io::Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
        socket.attach_filter(&[instruction(libc::BPF_RET | libc::BPF_K, 0, 0, 0)])?;
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_VNET_HDR, &1)?;
        Self::map(socket, 0, bytes, true)
    }

    fn map(
        socket: Socket,
        interface: u32,
        bytes: usize,
        tells_of_batches: bool,
    ) -> io::Result<Self> {
        let blocks = bytes.div_ceil(BLOCK_BYTES).max(2);
        let request = libc::tpacket_req3 {
            tp_block_size: BLOCK_BYTES as u32,
            tp_block_nr: blocks as u32,
            tp_frame_size: BLOCK_BYTES as u32,
            tp_frame_nr: blocks as u32,
            tp_retire_blk_tov: BLOCK_MS,
            tp_sizeof_priv: 0,
            tp_feature_req_word: 0,
        };
        let version = libc::tpacket_versions::TPACKET_V3 as libc::c_int;
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_VERSION, &version)?;
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_RX_RING, &request)?;
        let (length, access) = (blocks * BLOCK_BYTES, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: a new mapping, at a place of the kernel's choice, of the ring's exact size.
        let mapped = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                length,
                access,
                libc::MAP_SHARED,
                socket.as_raw_fd(),
                0,
            )
        };
        let memory = NonNull::new(mapped.cast()).filter(|_| mapped != libc::MAP_FAILED);
        let memory = memory.ok_or_else(io::Error::last_os_error)?;
        let ring = Self {
            socket,
            memory,
            blocks,
            next: 0,
            stored: 0,
            taken: 0,
            dropped: 0,
            tells_of_batches,
        };
        bind_to_link(&ring.socket, interface, libc::ETH_P_ALL as u16)?;
        Ok(ring)
    }

    /// Hands over the frames of the blocks that are ready, for at most one round of the ring.
    pub fn drain(
        &mut self,
        mut take: impl FnMut(Frame) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        for _ in 0..self.blocks {
            // SAFETY: `next` is below `blocks`, so the block lies within the mapping.
            let block = unsafe { self.memory.as_ptr().add(self.next * BLOCK_BYTES) };
            // SAFETY: a block begins with this header, and is aligned to a page.
            let header = unsafe { &raw mut (*block.cast::<libc::tpacket_block_desc>()).hdr.bh1 };
            // SAFETY: the status is aligned, and is the one word that both sides write.
            let status = unsafe { AtomicU32::from_ptr(&raw mut (*header).block_status) };
            if status.load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
                break;
            }
            // SAFETY: the kernel leaves the block alone until its status is given back.
            let (count, first, bytes) = unsafe {
                let bytes = std::slice::from_raw_parts(block, BLOCK_BYTES);
                ((*header).num_pkts, (*header).offset_to_first_pkt, bytes)
            };
            let mut rest = &bytes[first as usize..];
            for _ in 0..count {
                let start = rest[..size_of::<libc::tpacket3_hdr>()].as_ptr();
                // SAFETY: those bytes are within the block, and any are a valid header.
                let frame: libc::tpacket3_hdr = unsafe { std::ptr::read_unaligned(start.cast()) };
                let trusted = libc::TP_STATUS_CSUMNOTREADY | libc::TP_STATUS_CSUM_VALID;
                let start = rest[ADDRESS_OFFSET..][..size_of::<libc::sockaddr_ll>()].as_ptr();
                // SAFETY: those bytes are within the block, and any are a valid address.
                let link: libc::sockaddr_ll = unsafe { std::ptr::read_unaligned(start.cast()) };
                let segment_bytes = match &rest[..frame.tp_mac.into()] {
                    // The end of a virtio_net_hdr.
                    [.., one, other, _, _, _, _] if self.tells_of_batches => [*one, *other],
                    _ => [0, 0],
                };
                take(Frame {
                    interface: link.sll_ifindex as u32,
                    is_outgoing: link.sll_pkttype == libc::PACKET_OUTGOING,
                    network_offset: frame.tp_net.saturating_sub(frame.tp_mac).into(),
                    segment_bytes: u16::from_ne_bytes(segment_bytes),
                    at_ns: i64::from(frame.tp_sec) * 1_000_000_000 + i64::from(frame.tp_nsec),
                    bytes: &rest[frame.tp_mac.into()..][..frame.tp_snaplen as usize],
                    is_trusted: frame.tp_status & trusted != 0,
                })?;
                rest = &rest[frame.tp_next_offset as usize..];
            }
            self.taken += u64::from(count);
            status.store(libc::TP_STATUS_KERNEL, Ordering::Release);
            self.next = (self.next + 1) % self.blocks;
        }
        Ok(())
    }

    pub fn set_filter(&self, filter: &[SockFilter]) -> io::Result<()> {
        self.socket.attach_filter(filter)
    }

    /// Lets no more frames in.
    pub fn shut(&self) -> io::Result<()> {
        self.set_filter(&[instruction(libc::BPF_RET | libc::BPF_K, 0, 0, 0)])
    }

    /// Returns how many frames are still to be handed over, and how many have found no room.
    pub fn waiting_and_dropped(&mut self) -> io::Result<(u64, u64)> {
        let mut counts = libc::tpacket_stats_v3 { tp_packets: 0, tp_drops: 0, tp_freeze_q_cnt: 0 };
        let mut length = size_of_val(&counts) as libc::socklen_t;
        let (fd, buffer) = (self.socket.as_raw_fd(), (&raw mut counts).cast());
        // SAFETY: the kernel writes at most `length` bytes, which is the size of `counts`.
        check(unsafe {
            libc::getsockopt(fd, libc::SOL_PACKET, libc::PACKET_STATISTICS, buffer, &mut length)
        })?;
        self.stored += u64::from(counts.tp_packets.wrapping_sub(counts.tp_drops));
        self.dropped += u64::from(counts.tp_drops);
        Ok((self.stored.saturating_sub(self.taken), self.dropped))
    }
}

// SAFETY: the mapping belongs to the ring alone, and to no thread.
unsafe impl Send for Ring {}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: it is the mapping that `open` made, and no frame outlives `drain`.
        unsafe { libc::munmap(self.memory.as_ptr().cast(), self.blocks * BLOCK_BYTES) };
    }
}
