//! Each packet's time at each port, for `--per-hop`.

use crate::journey::{Journey, is_whole};
use crate::layout::{Layout, NodeId};
use crate::sighting::{Kind, Place};
use crate::spool::Spool;
use anyhow::Context;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Deserialize;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

const NO_PEER: NodeId = NodeId::MAX;

#[derive(IntoBytes, TryFromBytes, Immutable, Clone, Copy)]
#[repr(C, packed)]
struct Row {
    at_ns: i64,
    number: u32,
    flow: u16,
    place: Place,
    tunnel: [NodeId; 2],
}

/// One trial's file. A stream by unicast is a flow for each receiver.
#[derive(Deserialize)]
pub struct HopFile {
    path: PathBuf,
    flows: Vec<u16>,
    /// The number that the trial gives to the flow's first packet.
    first_number: i64,
}

#[derive(Default)]
pub struct HopRecords(Spool<Row>);

impl HopRecords {
    pub fn add(&mut self, flow: usize, number: u32, journey: &Journey) -> io::Result<()> {
        let at_ports = journey
            .marks
            .iter()
            .filter(|mark| is_whole(mark) && matches!(mark.place.kind, Kind::Left | Kind::Arrived));
        let mut marks = Vec::from_iter(at_ports);
        marks.sort_by_key(|mark| mark.at_ns);
        marks.into_iter().try_for_each(|mark| {
            let tunnel = journey.ends(mark).map_or([NO_PEER; 2], <[NodeId; 2]>::from);
            self.0.add(&Row {
                at_ns: mark.at_ns,
                number,
                flow: flow as u16,
                place: mark.place,
                tunnel,
            })
        })
    }

    pub fn write(&mut self, files: &[HopFile], layout: &Layout) -> anyhow::Result<()> {
        let (mut writers, mut file_of) = (Vec::new(), vec![None; usize::from(u16::MAX) + 1]);
        for (index, file) in files.iter().enumerate() {
            let created = File::create(&file.path)
                .with_context(|| format!("cannot write {}", file.path.display()))?;
            let mut writer =
                BufWriter::with_capacity(1 << 16, GzEncoder::new(created, Compression::fast()));
            writeln!(writer, "seq,node,direction,neighbour,time_ns,tunnel_from,tunnel_to")?;
            writers.push(writer);
            file.flows.iter().for_each(|flow| file_of[usize::from(*flow)] = Some(index));
        }
        let name = |node: NodeId| layout.nodes.get(usize::from(node)).map_or("", |node| &node.name);
        self.0.for_each(|Row { at_ns, number, flow, place, tunnel }| {
            let Some(index) = file_of[usize::from(flow)] else { return Ok(()) };
            let (seq, direction) = (
                i64::from(number) + files[index].first_number,
                if place.kind == Kind::Left { "out" } else { "in" },
            );
            let [node, neighbour, near, far] =
                [place.node, place.side, tunnel[0], tunnel[1]].map(name);
            if seq < 0 {
                Ok(())
            } else {
                writeln!(
                    writers[index],
                    "{seq},{node},{direction},{neighbour},{at_ns},{near},{far}"
                )
            }
        })?;
        writers.into_iter().try_for_each(|writer| {
            Ok(writer.into_inner().map_err(io::Error::from)?.finish().map(drop)?)
        })
    }
}
