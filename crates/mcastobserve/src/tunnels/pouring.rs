//! Fills datagrams whose lengths fit no frame exactly: those of TCP, with padding, or with pieces.

use super::fitting::{Cargo, Offer, Part, Sent};

/// No tunnel cuts a packet into pieces that are all shorter than this.
pub const LEAST_FULL_PIECE: u16 = 256;
/// Less than any header that a piece could have.
const LEAST_HEADER: u16 = 4;

/// Pours frames, in their order, into the datagrams that have nothing yet.
///
/// In a `stream` a frame may begin wherever the last one ended, and `overhead` comes before each.
/// Otherwise a frame that does not fit has its datagrams to itself.
pub fn pour(
    offers: &[Offer],
    chosen: &[usize],
    sent: &[Sent],
    cargo: &mut Cargo,
    overhead: Option<u16>,
    hold_ns: i64,
) {
    let is_stream = overhead.is_some();
    let longest = sent.iter().map(|datagram| datagram.length).max().unwrap_or(0);
    let mut chosen = chosen.iter().copied().peekable();
    // Of the next frame: the bytes that earlier datagrams have taken.
    let mut done: u32 = 0;
    for (datagram, parts) in sent.iter().zip(cargo).filter(|(_, parts)| parts.is_empty()) {
        let mut room =
            u32::from(datagram.length.saturating_sub(if is_stream { 0 } else { LEAST_HEADER }));
        while let Some(&offer) =
            chosen.peek().filter(|offer| room > 0 && offers[**offer].at_ns <= datagram.at_ns)
        {
            let Offer { at_ns, length, .. } = offers[offer];
            if at_ns < datagram.at_ns.saturating_sub(hold_ns) {
                (_, done) = (chosen.next(), 0);
                continue;
            }
            let cost = u32::from(length) + u32::from(overhead.unwrap_or(0));
            let is_cut = cost - done > room;
            let may_cut = match is_stream {
                // What is shorter than a frame and a full segment is the peer's own message.
                true => done > 0 || !parts.is_empty() || datagram.length >= LEAST_FULL_PIECE,
                false => {
                    parts.is_empty()
                        && (done > 0
                            || (datagram.length >= LEAST_FULL_PIECE
                                && length + LEAST_HEADER > longest))
                }
            };
            // The rest of a full segment begins the next frame. Any other's is the frames' own overhead.
            if is_cut && (!may_cut || (is_stream && !parts.is_empty() && datagram.length < longest))
            {
                break;
            }
            let (taken, was_begun) = (room.min(cost - done), done > 0);
            let share = |bytes: u32| (bytes * u32::from(length) / cost) as u16;
            parts.push(Part { offer, from: share(done), to: share(done + taken) });
            room -= taken;
            done = if is_cut { done + taken } else { 0 };
            if !is_cut {
                chosen.next();
            }
            if was_begun && !is_stream {
                break;
            }
        }
    }
}

/// Where each full datagram is followed by an unexplained one, makes that its frame's last piece.
///
/// A frame that is only just too long for one datagram is shorter than its first piece.
pub fn add_last_pieces(sent: &[Sent], cargo: &mut Cargo) {
    let longest = sent
        .iter()
        .zip(&*cargo)
        .filter(|(_, parts)| !parts.is_empty())
        .map(|(datagram, _)| datagram.length)
        .max();
    let Some(longest) = longest.filter(|longest| *longest >= LEAST_FULL_PIECE) else { return };
    let is_full = |index: &usize| sent[*index].length == longest && cargo[*index].len() == 1;
    let full: Vec<usize> = (0..sent.len()).filter(is_full).collect();
    let has_follower = |index: &usize| {
        cargo.get(index + 1).is_some_and(Vec::is_empty) && sent[index + 1].length < LEAST_FULL_PIECE
    };
    let followed: Vec<usize> = full.iter().copied().filter(has_follower).collect();
    let is_prompt = |index: &&usize| sent[**index + 1].at_ns - sent[**index].at_ns < 200_000;
    if followed.len() >= 2
        && 10 * followed.len() >= 9 * full.len()
        && 2 * followed.iter().filter(is_prompt).count() > followed.len()
    {
        for index in followed {
            let Part { offer, from, to } = cargo[index][0];
            cargo[index][0] = Part { offer, from, to: to - 1 };
            cargo[index + 1].push(Part { offer, from: to - 1, to });
        }
    }
}
