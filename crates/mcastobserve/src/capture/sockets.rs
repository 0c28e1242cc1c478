//! Sightings from one packet socket in each namespace. That needs no root, and tells of no drop.

use super::devices::Devices;
use super::{Batch, Source, Wishes};
use crate::layout::NodeId;
use crate::sighting::Sighting;
use anyhow::Context;
use mcastsys::ring::{Frame, Ring, instruction};
use nix::libc::{self, BPF_ABS, BPF_B, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use socket2::SockFilter;
use std::time::Duration;

const ALL_RINGS_BYTES: usize = 256 << 20;
const RING_BYTES: (usize, usize) = (512 << 10, 8 << 20);
/// More than any link's header and `HEAD_BYTES`.
const START_BYTES: u32 = 128;
const CLOSING_THREADS: usize = 32;

struct Feed {
    node: NodeId,
    ring: Ring,
    dropped_before: u64,
}

pub struct Sockets(Vec<Feed>);

/// Returns the filter for IP packets. What mcastwire sends on has another protocol until it arrives.
fn filter(wishes: Wishes) -> [SockFilter; 13] {
    let ancillary =
        |which| instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, (libc::SKF_AD_OFF + which) as u32);
    let ip_byte =
        |offset| instruction(BPF_LD | BPF_B | BPF_ABS, 0, 0, (libc::SKF_NET_OFF + offset) as u32);
    let jump =
        |test, value, if_true, if_false| instruction(BPF_JMP | test, if_true, if_false, value);
    let keep = |bytes| instruction(BPF_RET, 0, 0, bytes);
    let least = |first_byte| if wishes.unicast { 0 } else { first_byte };
    [
        ancillary(libc::SKF_AD_PROTOCOL),
        jump(BPF_JEQ, libc::ETH_P_IP as u32, 0, 2),
        ip_byte(16),
        jump(BPF_JGE, least(224), 3, 8),
        jump(BPF_JEQ, libc::ETH_P_IPV6 as u32, 0, 7),
        ip_byte(24),
        jump(BPF_JGE, least(0xff), 0, 5),
        ancillary(libc::SKF_AD_PKTTYPE),
        jump(BPF_JEQ, libc::PACKET_OUTGOING.into(), 0, 1),
        keep(if wishes.batches { u32::MAX } else { START_BYTES }),
        // The copy that a host's own members get has not come over a link. 5 is PACKET_LOOPBACK.
        jump(BPF_JEQ, 5, 1, 0),
        keep(START_BYTES),
        keep(0),
    ]
}

fn take(node: NodeId, frame: &Frame, devices: &mut Devices, batch: &mut Batch) {
    if let Some(place) = devices.passing(node, frame.interface, frame.is_outgoing) {
        let packet = frame.bytes.get(frame.network_offset..).unwrap_or_default();
        let sighting = Sighting {
            reason: super::LOST_BY_WIRE,
            segment_bytes: frame.segment_bytes,
            ..Sighting::new(frame.at_ns, place, packet)
        };
        let is_whole = frame.bytes.len() != START_BYTES as usize;
        sighting.add_to(&mut batch.sightings, if is_whole { packet } else { &[] });
    }
}

impl Sockets {
    pub fn open(devices: &Devices) -> anyhow::Result<Self> {
        let nodes = devices.nodes();
        let bytes = (ALL_RINGS_BYTES / nodes.len()).clamp(RING_BYTES.0, RING_BYTES.1);
        let open = |(node, _)| {
            devices.enter(node).context("cannot enter a node")?;
            let ring = Ring::on_all_interfaces(bytes).context("cannot open a packet socket")?;
            Ok(Feed { node, ring, dropped_before: 0 })
        };
        nodes.into_iter().map(open).collect::<anyhow::Result<_>>().map(Self)
    }
}

impl Source for Sockets {
    fn tells_of_drops(&self) -> bool {
        false
    }

    fn sees_ahead_of_queues(&self) -> bool {
        false
    }

    fn lag(&self) -> Duration {
        // A ring hands over a block that is not full only after two ticks of its timer.
        Duration::from_millis(200)
    }

    fn start(&mut self, _: &Devices, wishes: Wishes) -> anyhow::Result<()> {
        Ok(self.0.iter().try_for_each(|feed| feed.ring.set_filter(&filter(wishes)))?)
    }

    fn stop(&mut self) -> anyhow::Result<()> {
        Ok(self.0.iter().try_for_each(|feed| feed.ring.shut())?)
    }

    fn drain(&mut self, devices: &mut Devices, batch: &mut Batch) -> anyhow::Result<bool> {
        let mut is_all = true;
        for Feed { node, ring, dropped_before } in &mut self.0 {
            ring.drain(|frame| {
                take(*node, &frame, devices, batch);
                Ok(())
            })?;
            let (waiting, dropped) = ring.waiting_and_dropped()?;
            batch.missed += dropped - std::mem::replace(dropped_before, dropped);
            is_all &= waiting == 0;
        }
        Ok(is_all)
    }
}

impl Drop for Sockets {
    /// The kernel takes some 30 ms to close a packet socket, nearly all of it waiting.
    fn drop(&mut self) {
        let share = self.0.len().div_ceil(CLOSING_THREADS);
        std::thread::scope(|scope| {
            while !self.0.is_empty() {
                let feeds = self.0.split_off(self.0.len().saturating_sub(share));
                scope.spawn(move || drop(feeds));
            }
        });
    }
}
