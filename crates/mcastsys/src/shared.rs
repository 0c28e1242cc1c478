//! Memory that the kernel writes, and this process only reads: a BPF array.
#![allow(unsafe_code)]

use nix::libc;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{Ordering, fence};

pub struct SharedMemory {
    start: *const u8,
    length: usize,
}

impl SharedMemory {
    pub fn map(file: impl AsFd, length: usize) -> io::Result<Self> {
        let (fd, anywhere) = (file.as_fd().as_raw_fd(), std::ptr::null_mut());
        // SAFETY: a new mapping, at a place of the kernel's choice. It refuses one that is too long.
        let start =
            unsafe { libc::mmap(anywhere, length, libc::PROT_READ, libc::MAP_SHARED, fd, 0) };
        if start == libc::MAP_FAILED {
            Err(io::Error::last_os_error())
        } else {
            Ok(Self { start: start.cast(), length })
        }
    }

    /// Reads a word. Whatever was written before it can be read after it.
    pub fn word(&self, offset: usize) -> u64 {
        assert!(offset % 8 == 0 && offset + 8 <= self.length);
        fence(Ordering::Acquire);
        // SAFETY: the word is aligned, and lies within the mapping.
        let word = unsafe { self.start.add(offset).cast::<u64>().read_volatile() };
        fence(Ordering::Acquire);
        word
    }

    /// Copies some bytes. They are torn if the kernel writes them meanwhile, which the caller must notice.
    pub fn copy(&self, offset: usize, target: &mut [u8]) {
        assert!(offset + target.len() <= self.length);
        // SAFETY: the bytes lie within the mapping, to which no reference is ever made.
        unsafe { self.start.add(offset).copy_to_nonoverlapping(target.as_mut_ptr(), target.len()) };
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: it is the mapping that `map` made.
        unsafe { libc::munmap(self.start.cast_mut().cast(), self.length) };
    }
}
