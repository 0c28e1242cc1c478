//! Compiles the BPF program, which is then part of the library.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const SOURCE: &str = "src/capture/tracepoints.bpf.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    println!("cargo::rerun-if-env-changed=CLANG");
    let clang = env::var("CLANG").unwrap_or("clang".into());
    let is_big = env::var("CARGO_CFG_TARGET_ENDIAN").is_ok_and(|endian| endian == "big");
    let object = PathBuf::from(env::var("OUT_DIR").unwrap()).join("tracepoints.bpf.o");
    let status = Command::new(&clang)
        .args(["-target", if is_big { "bpfeb" } else { "bpfel" }, "-mcpu=v2", "-O2", "-g"])
        .args(["-fdebug-compilation-dir=.", "-Wall", "-c", SOURCE, "-o"])
        .arg(object)
        .status();
    match status {
        Ok(status) if status.success() => {}
        Ok(_) => println!("cargo::error={clang} could not compile {SOURCE}"),
        Err(error) => println!("cargo::error=cannot run {clang} ({error}). Install clang."),
    }
}
