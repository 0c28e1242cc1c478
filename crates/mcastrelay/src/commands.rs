//! The commands besides the daemon. All but one talk to a running relay.

use anyhow::Context;
use clap::Args;
use mcastrelay::client::{Client, Reply, Request};
use mcastrelay::{MAX_MESSAGE_BYTES, Name};
use mcastsys::events::{Stop, readable};
use mcastsys::refuse;
use serde::Serialize;
use std::fmt::Display;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the tunnels, the tree, the members and the counters
    Status {
        /// Exit with 1 if the relay has a problem, such as a silent parent or a TAP that leads nowhere
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Print the neighbourhood, and then each event, until stopped
    Events(Common),
    /// Send a message to one peer, or to all others
    Send {
        /// A logical address [default: all]
        #[arg(long, value_name = "NAME")]
        to: Option<Name>,
        text: String,
        /// Only those who listen to this port get it
        #[arg(long, default_value_t = 0)]
        port: u16,
        #[command(flatten)]
        common: Common,
    },
    /// Print the messages that reach this peer, until stopped
    Recv {
        #[arg(long, default_value_t = 0)]
        port: u16,
        /// End after this many
        #[arg(long, value_name = "N")]
        count: Option<u64>,
        #[command(flatten)]
        common: Common,
    },
    /// Make a key for --key-file
    Keygen {
        /// A new file, which only its owner may read [default: standard output]
        file: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Common {
    /// The relay's TAP, if several are running
    #[arg(long, value_name = "NAME")]
    tap: Option<String>,
    /// Print JSON, one object a line
    #[arg(long)]
    json: bool,
}

/// The outcome of a check that has found a problem, and has printed it.
#[derive(Debug)]
pub struct Unhealthy;

impl Display for Unhealthy {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the relay has a problem")
    }
}

#[derive(Serialize)]
struct Received {
    from: Name,
    text: String,
}

impl Display for Received {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        // Another host's text must not steer this terminal.
        write!(f, "{}: {}", self.from, self.text.replace(char::is_control, "\u{fffd}"))
    }
}

impl Common {
    fn connect(&self) -> anyhow::Result<Client> {
        Client::connect(self.tap.as_deref())
    }

    fn print(&self, output: &(impl Serialize + Display)) -> anyhow::Result<()> {
        let line = if self.json { serde_json::to_string(output)? } else { output.to_string() };
        writeln!(std::io::stdout(), "{line}").context("cannot print")
    }

    fn follow(&self, request: &Request, most: u64) -> anyhow::Result<()> {
        let (stop, mut client) = (Stop::catch()?, self.connect()?);
        client.ask(request, &[])?;
        for _ in 0..most {
            let mut ready = [false; 2];
            while ready == [false; 2] {
                ready = readable([Some(stop.as_fd()), Some(client.as_fd())], None)?;
            }
            if ready[0] {
                break;
            }
            match client.reply()? {
                (Reply::Event(event), _) => self.print(&event)?,
                (Reply::Message { from }, bytes) => {
                    self.print(&Received { from, text: String::from_utf8_lossy(&bytes).into() })?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Status { check, common } => {
            let status = common.connect()?.status(false)?;
            common.print(&status)?;
            anyhow::ensure!(!(check && status.problem.is_some()), Unhealthy);
            Ok(())
        }
        Command::Keygen { file } => crate::key_files::generate(file.as_deref()),
        Command::Events(common) => common.follow(&Request::Events, u64::MAX),
        Command::Recv { port, count, common } => {
            common.follow(&Request::Listen { port }, count.unwrap_or(u64::MAX))
        }
        Command::Send { text, .. } if text.len() > MAX_MESSAGE_BYTES => {
            refuse!("a message has at most {MAX_MESSAGE_BYTES} bytes")
        }
        Command::Send { to, text, port, common } => {
            let mut client = common.connect()?;
            client.ask(&Request::Send { to, port }, text.as_bytes())?;
            client.status(true).map(drop)
        }
    }
}
