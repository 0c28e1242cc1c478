//! Fills datagrams whose lengths fit no frame: those with pieces, or with much padding.

use super::fitting::{Cargo, Offer, Part, Sent};

/// No tunnel cuts a packet into pieces that are all shorter than this.
pub const LEAST_FULL_PIECE: u16 = 256;
/// Less than any header that a piece could have.
const LEAST_HEADER: u16 = 4;

/// Pours the `chosen` frames, in their order, into the datagrams that have nothing yet.
///
/// A frame that fits no datagram is cut, and has its pieces' datagrams to itself.
pub fn pour(offers: &[Offer], chosen: &[usize], sent: &[Sent], cargo: &mut Cargo, hold_ns: i64) {
    let longest = sent.iter().map(|datagram| datagram.length).max().unwrap_or(0);
    let (mut chosen, mut from) = (chosen.iter().copied().peekable(), 0u16);
    for (datagram, parts) in sent.iter().zip(cargo).filter(|(_, parts)| parts.is_empty()) {
        let mut room = datagram.length.saturating_sub(LEAST_HEADER);
        while let Some(&offer) =
            chosen.peek().filter(|offer| offers[**offer].at_ns <= datagram.at_ns)
        {
            let Offer { at_ns, length, .. } = offers[offer];
            if at_ns < datagram.at_ns - hold_ns {
                (_, from) = (chosen.next(), 0);
                continue;
            }
            let to = length.min(from.saturating_add(room));
            let is_piece = from > 0 || to < length;
            let is_too_long = length.saturating_add(LEAST_HEADER) > longest;
            // One that is too short for a first piece, or too long for the last, repeats an earlier one.
            let suits = if to < length {
                is_too_long && datagram.length >= LEAST_FULL_PIECE
            } else {
                room - (to - from) < LEAST_FULL_PIECE
            };
            if is_piece && !(suits && parts.is_empty()) {
                break;
            }
            parts.push(Part { offer, from, to });
            room -= to - from;
            from = if to < length { to } else { chosen.next().map_or(0, |_| 0) };
            if is_piece {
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
