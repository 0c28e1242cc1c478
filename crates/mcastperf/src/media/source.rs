//! The server's side: sends each frame at its time.

use super::{Streamed, Terms};
use crate::clock::{StepWatch, wall_ns};
use crate::datagram::packet::{self, Stamp};
use crate::datagram::send::SHORTFALL;
use crate::pacer::Pacer;
use mcastsys::events::{Stop, readable};
use mcastsys::sockets;
use socket2::Socket;
use std::net::UdpSocket;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};
use uuid::Uuid;

pub fn stream_of(id: Uuid) -> u32 {
    id.as_fields().0
}

/// Sends the stream, and ends early if `connection` can be read: the client has then gone.
pub fn send(
    socket: UdpSocket,
    terms: &Terms,
    id: Uuid,
    connection: BorrowedFd,
    stop: &Stop,
) -> anyhow::Result<Streamed> {
    let (shape, socket) = (terms.shape().map_err(anyhow::Error::msg)?, Socket::from(socket));
    sockets::grow_send_buffer(&socket, 4 << 20)?;
    socket.set_nonblocking(false)?;
    socket.set_write_timeout(Some(Duration::from_millis(100)))?;
    let template = Stamp::new(
        stream_of(id),
        shape.frames * shape.pieces,
        terms.frame_rate * f64::from(shape.pieces),
    );
    let (mut pacer, start, mut buffer) =
        (Pacer::new(stop, Duration::ZERO)?, Instant::now(), vec![0; shape.piece_bytes(0)]);
    let (mut packets, mut whole_frames, mut is_short) = (0, 0, false);
    let mut watch = StepWatch::start();
    for frame in 0..shape.frames {
        let has_gone = readable([Some(connection)], Some(Duration::ZERO))?[0];
        let Some(now) = pacer.wait_until(start + shape.time_of(frame))?.filter(|_| !has_gone)
        else {
            break;
        };
        pacer.note_lateness(now - start - shape.time_of(frame));
        is_short = (now - start).mul_f64(1.0 - SHORTFALL) > shape.time_of(frame + 1);
        let template = Stamp { clock_was_set: watch.has_stepped(), ..template };
        let sent = (0..shape.pieces).take_while(|piece| {
            let (seq, packet) =
                (frame * shape.pieces + piece, &mut buffer[..shape.piece_bytes(*piece)]);
            packet::fill(packet, seq);
            packet::sign(packet, &Stamp { seq, sent_ns: wall_ns(), ..template });
            socket.send(packet).is_ok()
        });
        let sent = sent.count() as u32;
        (packets, whole_frames) = (packets + sent, whole_frames + sent / shape.pieces);
    }
    Ok(Streamed {
        packets,
        unsent_frames: shape.frames - whole_frames,
        is_short,
        pacing_error_us: pacer.error(),
    })
}
