//! Sightings from a BPF program on the kernel's tracepoints. It takes root, and a kernel with BTF.
//!
//! The program and its maps are held by this process's descriptors alone, so they go when it does.

use super::devices::{Device, Devices};
use super::{Batch, Source, Wishes};
use crate::layout::NodeId;
use crate::sighting::{HEAD_BYTES, Kind, Place, Sighting};
use anyhow::{Context, ensure};
use aya::maps::perf::PerfEventArrayBuffer;
use aya::maps::{Array, HashMap, Map, MapData, PerfEventArray};
use aya::programs::BtfTracePoint;
use aya::programs::tp_btf::BtfTracePointLink;
use aya::{Btf, Ebpf, EbpfLoader};
use bytes::BytesMut;
use mcastsys::shared::SharedMemory;
use nix::time::{ClockId, clock_gettime};
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

const PROGRAM: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/tracepoints.bpf.o"));
const PORT_HOOKS: [(&str, &str); 2] =
    [("leaving", "net_dev_queue"), ("arriving", "netif_receive_skb")];
const DROP_HOOK: (&str, &str) = ("dropped", "kfree_skb");

// These have their twins in tracepoints.bpf.c.
const LEAVING: u8 = 0;
const DROPPED: u8 = 2;
const RINGS: u32 = 2;
const BLOCK_RECORDS: u64 = 512;
const NODE_SLOTS: u32 = 1 << 18;
const REASON_BYTES: usize = 80;
const COUNT_BYTES: usize = 64;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Record {
    at_ns: u64,
    device: u32,
    detail: u32,
    node: u16,
    segment_bytes: u16,
    kind: u8,
    head_bytes: u8,
    skipped: u16,
    head: [u8; HEAD_BYTES],
    padding: [u8; 4],
}

/// The memory of all CPUs' rings together, and the bounds for one.
const ALL_BLOCKS: u32 = 2048;
const RING_BLOCKS: (u32, u32) = (32, 256);
/// A CPU's room for long records is this many pages for each block of a ring.
const PAGES_PER_BLOCK: usize = 8;

pub struct Tracepoints {
    ebpf: Ebpf,
    hooks: Vec<&'static str>,
    links: Vec<BtfTracePointLink>,
    nodes: Array<MapData, [u8; 8]>,
    blocks: SharedMemory,
    counts: SharedMemory,
    ring_records: u64,
    /// By ring: how many records have been read.
    read: Vec<u64>,
    long_rings: Vec<PerfEventArrayBuffer<MapData>>,
    missed_before: u64,
    decoder: Decoder,
}

struct Decoder {
    drop_names: HashMap<MapData, u32, [u8; 128]>,
    reasons: FxHashMap<u32, u16>,
    /// The keys of the reasons that have a number, and as yet no name.
    unnamed: Vec<u32>,
    /// The wall clock less the monotonic one.
    ahead_ns: i64,
}

/// A frame on a detour has entered its link as it sets out, and is not seen again when it is back.
fn passing(record: &Record, devices: &mut Devices) -> Option<Place> {
    let (node, is_outgoing) = (record.node, record.kind == LEAVING);
    if is_outgoing {
        if let Device::Detour(peer) = devices.get(node, record.device) {
            return Some(Place { node, side: peer, kind: Kind::Left });
        } else if matches!(devices.get(node, record.detail), Device::Detour(_)) {
            return None;
        }
    }
    devices.passing(node, record.device, is_outgoing)
}

impl Decoder {
    fn reason(&mut self, key: u32, batch: &mut Batch) -> u16 {
        *self.reasons.entry(key).or_insert_with(|| {
            self.unnamed.push(key);
            batch.reasons.number(&format!("UNNAMED {key}"))
        })
    }

    /// Reads the names of new reasons. Only a finished session needs them.
    fn name_reasons(&mut self, batch: &mut Batch) {
        for key in self.unnamed.drain(..) {
            let name = self.drop_names.get(&key, 0).unwrap_or([0; 128]);
            let (reason, function) = name.split_at(REASON_BYTES);
            let [reason, function] = [reason, function].map(|text| {
                let text = String::from_utf8_lossy(text);
                text.split(['\0', '\n', ' '])
                    .rfind(|word| !word.is_empty())
                    .unwrap_or("")
                    .to_owned()
            });
            // It is printed as "(enum skb_drop_reason)SKB_DROP_REASON_NO_SOCKET".
            let reason =
                reason.rsplit(')').next().unwrap_or("").trim_start_matches("SKB_DROP_REASON_");
            batch.reasons.0[usize::from(self.reasons[&key])] = format!("{reason} in {function}");
        }
    }

    /// Adds a record to the batch. `packet` is its own head, or what follows a long one.
    fn take(&mut self, record: &Record, packet: &[u8], devices: &mut Devices, batch: &mut Batch) {
        let (place, reason) = if record.kind == DROPPED {
            (devices.dropping(record.node, record.device), self.reason(record.detail, batch))
        } else {
            let Some(place) = passing(record, devices) else { return };
            (place, super::LOST_BY_WIRE)
        };
        let sighting = Sighting::new(record.at_ns as i64 + self.ahead_ns, place, packet);
        let segment_bytes = record.segment_bytes;
        Sighting { reason, segment_bytes, ..sighting }.add_to(&mut batch.sightings, packet);
    }
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> anyhow::Result<&'a mut BtfTracePoint> {
    Ok(ebpf.program_mut(name).context("no such program")?.try_into()?)
}

fn take_map(ebpf: &mut Ebpf, name: &str) -> anyhow::Result<Map> {
    ebpf.take_map(name).context("no such map")
}

fn share_map(ebpf: &mut Ebpf, name: &str, length: usize) -> anyhow::Result<SharedMemory> {
    let Map::Array(array) = take_map(ebpf, name)? else { anyhow::bail!("{name} is no array") };
    Ok(SharedMemory::map(array.fd(), length)?)
}

impl Tracepoints {
    pub fn load(devices: &Devices) -> anyhow::Result<Self> {
        let slots: FxHashSet<u32> =
            devices.nodes().iter().map(|(_, inode)| inode % NODE_SLOTS).collect();
        ensure!(slots.len() == devices.nodes().len(), "two namespaces share a slot");
        let online = aya::util::online_cpus().map_err(|(_, error)| error)?;
        let cpus = online.iter().max().map_or(1, |last| last + 1);
        let ring_blocks =
            (ALL_BLOCKS / RINGS / cpus).next_power_of_two().clamp(RING_BLOCKS.0, RING_BLOCKS.1);
        let btf = Btf::from_sys_fs().context("this kernel has no BTF")?;
        let mut ebpf = EbpfLoader::new()
            .btf(Some(&btf))
            .set_global("ring_blocks", &ring_blocks, true)
            .set_max_entries("blocks", cpus * RINGS * ring_blocks)
            .set_max_entries("counts", 1 + cpus * RINGS)
            .load(PROGRAM)?;
        for (name, tracepoint) in PORT_HOOKS {
            program(&mut ebpf, name)?.load(tracepoint, &btf)?;
        }
        let mut hooks = PORT_HOOKS.map(|(name, _)| name).to_vec();
        // Kernels before 5.17 give no reasons.
        if program(&mut ebpf, DROP_HOOK.0)?.load(DROP_HOOK.1, &btf).is_ok() {
            hooks.push(DROP_HOOK.0);
        }
        let mut long = PerfEventArray::try_from(take_map(&mut ebpf, "long_records")?)?;
        let pages = Some(PAGES_PER_BLOCK * ring_blocks as usize);
        let (rings, ring_records) =
            ((cpus * RINGS) as usize, u64::from(ring_blocks) * BLOCK_RECORDS);
        Ok(Self {
            hooks,
            links: Vec::new(),
            nodes: take_map(&mut ebpf, "nodes")?.try_into()?,
            blocks: share_map(
                &mut ebpf,
                "blocks",
                rings * ring_records as usize * size_of::<Record>(),
            )?,
            counts: share_map(&mut ebpf, "counts", (1 + rings) * COUNT_BYTES)?,
            ring_records,
            read: vec![0; rings],
            long_rings: online
                .iter()
                .map(|cpu| long.open(*cpu, pages))
                .collect::<Result<_, _>>()?,
            missed_before: 0,
            decoder: Decoder {
                drop_names: take_map(&mut ebpf, "drop_names")?.try_into()?,
                reasons: FxHashMap::default(),
                unnamed: Vec::new(),
                ahead_ns: 0,
            },
            ebpf,
        })
    }

    fn written(&self, ring: usize) -> u64 {
        self.counts.word((1 + ring) * COUNT_BYTES)
    }

    fn drain_rings(&mut self, devices: &mut Devices, batch: &mut Batch) {
        let (room, mut record) = (self.ring_records, Record::new_zeroed());
        for ring in 0..self.read.len() {
            let (from, until) = (self.read[ring], self.written(ring));
            for number in from.max(until.saturating_sub(room))..until {
                let place = ring * room as usize + (number % room) as usize;
                self.blocks.copy(place * size_of::<Record>(), record.as_mut_bytes());
                let head = &record.head[..HEAD_BYTES.min(record.head_bytes.into())];
                self.decoder.take(&record, head, devices, batch);
            }
            // What the kernel has written meanwhile may have replaced the oldest of those records.
            batch.missed += (self.written(ring) - from + 1).saturating_sub(room);
            self.read[ring] = until;
        }
    }

    fn drain_long_rings(&mut self, devices: &mut Devices, batch: &mut Batch) -> anyhow::Result<()> {
        let mut buffers = vec![BytesMut::new(); 64];
        for ring in &mut self.long_rings {
            // In a flood a ring never runs empty.
            for _ in 0..1024 {
                let count = ring.read_events(&mut buffers)?.read;
                for buffer in &buffers[..count] {
                    let Ok((record, bytes)) = Record::read_from_prefix(buffer) else { continue };
                    let packet = bytes.get(record.skipped.into()..).unwrap_or_default();
                    self.decoder.take(&record, packet, devices, batch);
                }
                if count < buffers.len() {
                    break;
                }
            }
        }
        let missed = self.counts.word(0);
        batch.missed += missed - std::mem::replace(&mut self.missed_before, missed);
        Ok(())
    }
}

fn node_entry(node: NodeId, inode: u32, wants_unicast: bool) -> [u8; 8] {
    let mut entry = [0; 8];
    entry[..4].copy_from_slice(&inode.to_ne_bytes());
    entry[4..6].copy_from_slice(&node.to_ne_bytes());
    entry[6..].copy_from_slice(&u16::from(wants_unicast).to_ne_bytes());
    entry
}

impl Source for Tracepoints {
    fn tells_of_drops(&self) -> bool {
        self.hooks.contains(&DROP_HOOK.0)
    }

    fn sees_ahead_of_queues(&self) -> bool {
        true
    }

    fn lag(&self) -> Duration {
        Duration::from_millis(2)
    }

    fn start(&mut self, devices: &Devices, wishes: Wishes) -> anyhow::Result<()> {
        for (node, inode) in devices.nodes() {
            self.nodes.set(inode % NODE_SLOTS, node_entry(node, inode, wishes.unicast), 0)?;
        }
        let now_ns = |clock| anyhow::Ok(Duration::from(clock_gettime(clock)?).as_nanos() as i64);
        // The thread may be held up between two readings, which only makes the difference smaller.
        let differences = (0..5)
            .map(|_| Ok(now_ns(ClockId::CLOCK_REALTIME)? - now_ns(ClockId::CLOCK_MONOTONIC)?));
        self.decoder.ahead_ns =
            differences.collect::<anyhow::Result<Vec<_>>>()?.into_iter().max().unwrap_or(0);
        self.read = (0..self.read.len()).map(|ring| self.written(ring)).collect();
        // The hook at which a packet is first seen comes last, so that none is followed in part.
        for name in self.hooks.iter().rev() {
            let program = program(&mut self.ebpf, name)?;
            let link = program.attach()?;
            self.links.push(program.take_link(link)?);
        }
        Ok(())
    }

    fn stop(&mut self) -> anyhow::Result<()> {
        self.links.clear();
        Ok(())
    }

    fn drain(&mut self, devices: &mut Devices, batch: &mut Batch) -> anyhow::Result<bool> {
        self.drain_long_rings(devices, batch)?;
        self.drain_rings(devices, batch);
        if self.links.is_empty() {
            self.decoder.name_reasons(batch);
        }
        Ok(true)
    }
}
