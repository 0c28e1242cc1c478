//! `mcastperf inspect`: the figures of each UDP flow in a capture.

mod file;
mod fragments;
mod frames;
mod layers;
#[cfg(test)]
mod place_tests;
mod places;
mod repeats;
mod routes;
mod sides;
#[cfg(test)]
mod tests;
mod tunnels;

pub use file::Frame;
pub use frames::{Headers, Unpacker};

use crate::output::Warning;
use crate::payload::{Hints, Report};
use anyhow::Context;
use mcastsys::{refuse, units};
use places::Places;
use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// A pcap or pcapng file, compressed by gzip or not, or - for standard input
    file: PathBuf,
    /// Take only what was sent there
    #[arg(long, value_name = "GROUP:PORT", value_parser = units::endpoint)]
    destination: Option<SocketAddr>,
    #[command(flatten)]
    hints: Hints,
}

fn inspect(
    input: impl Read + Send,
    destination: Option<SocketAddr>,
    hints: Hints,
) -> anyhow::Result<Report> {
    let (mut places, mut unpacker) = (Places::new(hints), Unpacker::of_a_capture(destination));
    let mut warnings: Vec<Warning> = file::read(input, |frame| {
        unpacker.unpack(frame, |id, payload, headers| match destination {
            Some(wanted) if wanted != id.destination => Ok(()),
            _ => places.take(id, payload, headers),
        })
    })?;
    warnings.extend(unpacker.finish()?);
    Ok(Report::new(places.figures(&unpacker.routes), warnings))
}

pub fn run(options: &Options) -> anyhow::Result<Report> {
    let (name, destination, hints) = (options.file.display(), options.destination, options.hints);
    if options.file.as_os_str() == "-" {
        return inspect(std::io::stdin(), destination, hints).context("standard input");
    }
    match File::open(&options.file) {
        Ok(file) => inspect(file, destination, hints).with_context(|| name.to_string()),
        Err(error) => refuse!("cannot read {name}: {error}"),
    }
}
