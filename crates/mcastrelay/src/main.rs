//! mcastrelay: carries multicast between TAP devices, over a tree of unicast tunnels.

mod commands;
mod contact;
mod daemon;
mod key_files;
mod options;
mod prefixes;

use clap::Parser;
use std::process::ExitCode;

/// Overlay multicast: a TAP towards applications, unicast tunnels towards peers.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<commands::Command>,
    #[command(flatten)]
    daemon: Option<options::Options>,
}

fn main() -> ExitCode {
    mcastsys::raw::use_built_in_resolvers();
    let outcome = match Cli::parse() {
        Cli { command: Some(command), .. } => commands::run(command),
        Cli { daemon, .. } => daemon.map_or(Ok(()), |options| daemon::run(&options)),
    };
    match outcome {
        Err(error) if error.is::<commands::Unhealthy>() => ExitCode::FAILURE,
        outcome => mcastsys::exit_status("mcastrelay", outcome),
    }
}
