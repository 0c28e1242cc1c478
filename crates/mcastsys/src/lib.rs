//! What mcastlab's programs need from Linux, and the units of their flags.

pub mod events;
pub mod mtu;
pub mod netlink;
pub mod offload;
pub mod proc_net;
pub mod raw;
pub mod ring;
pub mod shared;
pub mod socket_filter;
pub mod sockets;
pub mod tap;
pub mod units;

use std::process::ExitCode;

/// An error that the user's input caused, as opposed to the machine.
#[derive(Debug)]
pub struct BadInput(pub String);

impl std::fmt::Display for BadInput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadInput {}

/// Returns early with a [`BadInput`].
#[macro_export]
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::BadInput(format!($($message)*)).into()) };
}

/// Prints an error on one line. The status is 2 for bad input and 3 for anything else.
pub fn exit_status(program: &str, outcome: anyhow::Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(format_args!("{program}: {error:#}"));
            ExitCode::from(if error.is::<BadInput>() { 2 } else { 3 })
        }
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it survives a closed pipe.
pub fn log(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
}
