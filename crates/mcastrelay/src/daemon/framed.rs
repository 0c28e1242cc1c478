//! A stream socket that carries frames, each behind its length, and never blocks.

use super::poller::{Owner, Poller};
use mcastrelay::Time;
use socket2::Socket;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};

const LENGTH_BYTES: usize = 4;
const CHUNK_BYTES: usize = 64 << 10;
const STAGED_BYTES: usize = 16 << 10;
/// Past this length the queue refuses droppable frames. Other frames may fill twice as much.
const QUEUE_BYTES: usize = 512 << 10;

pub struct Framed {
    pub socket: Socket,
    owner: Owner,
    longest: usize,
    unread: Vec<u8>,
    /// Each with the time after which it is not worth sending, if it may be dropped.
    queue: VecDeque<(Vec<u8>, Option<Time>)>,
    queued_bytes: usize,
    /// Whole frames, of which the socket may have taken a part.
    staged: Vec<u8>,
    waits_for_room: bool,
    is_hopeless: bool,
    /// Frames dropped, for the owner to take.
    pub dropped: u64,
}

impl Framed {
    pub fn new(socket: Socket, longest: usize, owner: Owner, poller: &Poller) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        poller.watch(&socket, owner)?;
        Ok(Self {
            socket,
            owner,
            longest,
            unread: Vec::new(),
            queue: VecDeque::new(),
            queued_bytes: 0,
            staged: Vec::new(),
            waits_for_room: false,
            is_hopeless: false,
            dropped: 0,
        })
    }

    /// Hands over the frames that have come. An error ends the connection.
    pub fn read(&mut self, mut take: impl FnMut(&mut [u8])) -> io::Result<()> {
        let mut chunk = [0; CHUNK_BYTES];
        match (&self.socket).read(&mut chunk) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => self.unread.extend_from_slice(&chunk[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        let mut start = 0;
        while let Some((length, rest)) =
            self.unread[start..].split_first_chunk_mut::<LENGTH_BYTES>()
        {
            let length = u32::from_be_bytes(*length) as usize;
            if length > self.longest {
                return Err(ErrorKind::InvalidData.into());
            }
            let Some(frame) = rest.get_mut(..length) else { break };
            take(frame);
            start += LENGTH_BYTES + length;
        }
        self.unread.drain(..start);
        Ok(())
    }

    pub fn push(&mut self, frame: impl AsRef<[u8]> + Into<Vec<u8>>, expires_at: Option<Time>) {
        if expires_at.is_some() && self.queued_bytes > QUEUE_BYTES {
            self.dropped += 1;
        } else if self.queued_bytes > 2 * QUEUE_BYTES {
            self.is_hopeless = true;
        } else {
            self.queued_bytes += frame.as_ref().len();
            self.queue.push_back((frame.into(), expires_at));
        }
    }

    fn stage(&mut self, mut frame: Vec<u8>) {
        self.staged.extend((frame.len() as u32).to_be_bytes());
        if frame.len() > CHUNK_BYTES {
            // A status may have megabytes, which are not copied.
            frame.splice(..0, self.staged.drain(..));
            self.staged = frame;
        } else {
            self.staged.extend_from_slice(&frame);
        }
    }

    /// Sends what the socket has room for. An error ends the connection.
    pub fn flush(&mut self, poller: &Poller, now: Time) -> io::Result<()> {
        if self.is_hopeless {
            return Err(ErrorKind::OutOfMemory.into());
        }
        loop {
            while self.queue.front().is_some_and(|(_, expires_at)| {
                self.staged.len() < STAGED_BYTES || expires_at.is_some_and(|at| at < now)
            }) {
                let Some((frame, expires_at)) = self.queue.pop_front() else { break };
                self.queued_bytes -= frame.len();
                match expires_at.is_some_and(|at| at < now) {
                    true => self.dropped += 1,
                    false => self.stage(frame),
                }
            }
            if self.staged.is_empty() {
                self.staged.shrink_to(2 * CHUNK_BYTES);
                break;
            }
            match self.socket.send_with_flags(&self.staged, nix::libc::MSG_NOSIGNAL) {
                Ok(sent) => drop(self.staged.drain(..sent)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        if self.waits_for_room == self.staged.is_empty() {
            self.waits_for_room = !self.waits_for_room;
            poller.watch_for_room(&self.socket, self.owner, self.waits_for_room)?;
        }
        Ok(())
    }
}
