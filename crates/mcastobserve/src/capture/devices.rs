//! The lab's namespaces, and what each of their devices is to the lab.

use crate::layout::{Layout, Namespace, NodeId};
use crate::sighting::{Kind, NO_SIDE, Place};
use anyhow::Context;
use nix::sched::{CloneFlags, setns};
use rustc_hash::FxHashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

#[derive(Clone, Copy, PartialEq)]
pub enum Device {
    /// Each of these has the node at the other end of its port's link.
    Port(NodeId),
    Wire(NodeId),
    Detour(NodeId),
    /// A TAP, a tunnel, a bridge or the like.
    Inner,
    /// The loopback, or one that has gone.
    Ignored,
}

pub struct Devices {
    layout: Layout,
    /// Of the nodes that this process observes: each one's inode, and its handle unless it is our own.
    namespaces: Vec<(NodeId, u32, Option<File>)>,
    known: FxHashMap<(NodeId, u32), Device>,
}

fn inode_of(path: &str) -> std::io::Result<u32> {
    Ok(fs::metadata(path)?.ino() as u32)
}

impl Devices {
    /// Finds each namespace by one of its processes.
    pub fn open(layout: &Layout) -> anyhow::Result<Self> {
        let mut paths = FxHashMap::default();
        if layout.nodes.iter().any(|node| matches!(node.namespace, Some(Namespace::Inode(_)))) {
            for process in fs::read_dir("/proc")?.flatten() {
                let path = format!("{}/ns/net", process.path().display());
                if let Ok(inode) = inode_of(&path) {
                    paths.entry(inode).or_insert(path);
                }
            }
        }
        let mut namespaces = Vec::new();
        for (node, id) in layout.nodes.iter().zip(0..) {
            match node.namespace {
                Some(Namespace::Own) => namespaces.push((id, inode_of("/proc/self/ns/net")?, None)),
                Some(Namespace::Inode(inode)) => {
                    let handle = paths.get(&inode).and_then(|path| File::open(path).ok());
                    let handle = handle.with_context(|| format!("cannot enter {}", node.name))?;
                    namespaces.push((id, inode, Some(handle)));
                }
                None => {}
            }
        }
        Ok(Self { layout: layout.clone(), namespaces, known: FxHashMap::default() })
    }

    /// Returns each observed node with the inode of its namespace.
    pub fn nodes(&self) -> Vec<(NodeId, u32)> {
        self.namespaces.iter().map(|(node, inode, _)| (*node, *inode)).collect()
    }

    /// Moves the calling thread into a node's network.
    pub fn enter(&self, node: NodeId) -> nix::Result<()> {
        match self.namespaces.iter().find(|(known, ..)| *known == node) {
            Some((_, _, Some(handle))) => setns(handle, CloneFlags::CLONE_NEWNET),
            _ => Ok(()),
        }
    }

    fn look_up(&self, node: NodeId, index: u32) -> Device {
        let name = self.enter(node).and_then(|()| nix::net::if_::if_indextoname(index));
        let name = name.map(|name| name.to_string_lossy().into_owned()).unwrap_or_default();
        for port in &self.layout.node(node).ports {
            if port.device == name {
                return Device::Port(port.peer);
            } else if port.wire == name {
                return Device::Wire(port.peer);
            } else if port.detour.contains(&name) {
                return Device::Detour(port.peer);
            }
        }
        if matches!(name.as_str(), "" | "lo") { Device::Ignored } else { Device::Inner }
    }

    pub fn get(&mut self, node: NodeId, index: u32) -> Device {
        if let Some(device) = self.known.get(&(node, index)) {
            return *device;
        }
        let device = self.look_up(node, index);
        self.known.insert((node, index), device);
        device
    }

    /// Returns the place of a frame that passes a device, if that is one to tell of.
    pub fn passing(&mut self, node: NodeId, index: u32, is_outgoing: bool) -> Option<Place> {
        let (side, kind) = match (self.get(node, index), is_outgoing) {
            // A frame that is turned aside to mcastwire is not seen at its port first.
            (Device::Port(peer) | Device::Wire(peer), true) => (peer, Kind::Left),
            (Device::Port(peer), false) => (peer, Kind::Arrived),
            (Device::Inner, true) => (index as u16, Kind::HandedIn),
            (Device::Inner, false) => (index as u16, Kind::HandedOut),
            // mcastwire hands back the start of a frame that it has lost.
            (Device::Wire(peer), false) => (peer, Kind::Dropped),
            _ => return None,
        };
        Some(Place { node, side, kind })
    }

    pub fn dropping(&mut self, node: NodeId, index: u32) -> Place {
        let side = match self.get(node, index) {
            Device::Port(peer) | Device::Wire(peer) | Device::Detour(peer) => peer,
            Device::Inner | Device::Ignored => NO_SIDE,
        };
        Place { node, side, kind: Kind::Dropped }
    }
}
