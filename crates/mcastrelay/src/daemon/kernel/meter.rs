//! Has the daemon judge the packets of groups with a `--limit`, as they leave or enter its site.
//!
//! nftables' own limit lets a whole second's worth through at once, and shares nothing fairly.

use super::devices::{Device, Namespace};
use crate::daemon::poller::{Owner, Poller};
use mcastrelay::{Direction, Peer, Reason, Time};
use mcastsys::tap::MAX_FRAME;
use std::fs::File;
use std::io::{Read, Write};

const BATCH: usize = 64;

/// A TAP for each direction. What the daemon writes back to one goes on from there.
pub struct Meter {
    pub outbound: Device,
    pub inbound: Device,
    files: [(Direction, File); 2],
    frame: Vec<u8>,
}

impl Meter {
    pub fn new(namespace: &Namespace, poller: &Poller) -> anyhow::Result<Self> {
        let (outbound, out_file) = namespace.add_tap("meter_out")?;
        let (inbound, in_file) = namespace.add_tap("meter_in")?;
        let files = [(Direction::Out, out_file), (Direction::In, in_file)];
        files.iter().try_for_each(|(_, file)| poller.watch(file, Owner::Tap))?;
        Ok(Self { outbound, inbound, files, frame: vec![0; MAX_FRAME] })
    }

    /// Judges a batch of what is waiting in each direction.
    pub fn serve(&mut self, peer: &mut Peer, now: Time) {
        for (direction, file) in &mut self.files {
            for _ in 0..BATCH {
                let Ok(length) = file.read(&mut self.frame) else { break };
                let frame = &self.frame[..length];
                if peer.is_within_limit(frame, *direction, now) && file.write(frame).is_err() {
                    peer.out.counters.count(Reason::TapFailed, 1);
                }
            }
        }
    }
}
