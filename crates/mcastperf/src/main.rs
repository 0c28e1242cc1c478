//! mcastperf: measures multicast, UDP, TCP and round trips, and computes every statistic.

mod analyze;
mod capture;
mod clock;
mod control;
mod datagram;
mod media;
mod output;
mod pacer;
mod payload;
mod request;
mod rounds;
mod server;
mod stats;
mod tap;
mod tcp;

use clap::{Parser, Subcommand};
use output::Printer;
use std::process::ExitCode;
use std::sync::atomic::Ordering;

/// A network tester that measures every packet.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print each result as one line of JSON
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
    /// Only check that the command line can be read
    #[arg(long, global = true, hide = true)]
    check: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Serve tcp, udp, rtt and stream. Clients say what they want
    Server(server::Options),
    /// TCP goodput and round trips under load, with every byte verified
    Tcp(tcp::client::Options),
    /// One-way loss and latency to servers: by unicast, by multicast or through the overlay
    Udp(datagram::udp::Options),
    /// Round trips by size, over TCP and UDP
    Rtt(request::echo::Options),
    /// Play a media stream from a server, and count its frames
    Stream(media::client::Options),
    /// The time that a web server takes to deliver a page
    Http(request::http::Options),
    /// Send a paced stream of signed packets, without a server
    Send(datagram::send::Options),
    /// Receive such a stream, and end by itself after it
    Recv(datagram::recv::Options),
    /// Compute statistics from a file of records or of acknowledgements
    Analyze(analyze::Options),
    /// Rates, and RTP's and MPEG-TS's figures, of any program's live stream
    Watch(datagram::watch::Options),
    /// The same for each UDP flow in a pcap or pcapng file
    Inspect(capture::Options),
    // These four serve the lab.
    #[command(hide = true)]
    Observe,
    #[command(hide = true)]
    Tap,
    #[command(hide = true)]
    Match,
    #[command(hide = true)]
    Spread(analyze::spread::Files),
}

fn main() -> ExitCode {
    mcastsys::raw::use_built_in_resolvers();
    let Cli { command, json, check } = Cli::parse();
    let printer: &Printer = Box::leak(Box::new(Printer { json, has_seen_errors: false.into() }));
    let outcome = match command {
        _ if check => Ok(()),
        Command::Server(options) => server::run(&options, printer),
        Command::Tcp(options) => tcp::client::run(&options, printer),
        Command::Udp(options) => datagram::udp::run(&options, printer),
        Command::Rtt(options) => request::echo::run(&options, printer),
        Command::Stream(options) => media::client::run(&options, printer),
        Command::Http(options) => request::http::run(&options, printer),
        Command::Send(options) => datagram::send::run(&options, printer),
        Command::Recv(options) => datagram::recv::run(&options, printer),
        Command::Watch(options) => datagram::watch::run(&options, printer),
        Command::Inspect(options) => capture::run(&options).and_then(|found| printer.print(&found)),
        Command::Observe => mcastobserve::run(datagram::packet::number_of, clock::of_kernel(0)),
        Command::Tap => tap::run(),
        Command::Match => tap::run_match(),
        Command::Spread(files) => analyze::spread::run(&files),
        Command::Analyze(options) => {
            analyze::run(&options).and_then(|receiver| printer.print(&receiver))
        }
    };
    match outcome {
        Ok(()) if printer.has_seen_errors.load(Ordering::Relaxed) => ExitCode::FAILURE,
        outcome => mcastsys::exit_status("mcastperf", outcome),
    }
}

#[test]
fn the_flags_do_not_clash() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
