//! Puts a packet's fragments and pieces together, place by place.

use crate::sighting::Kind;
use crate::store::Mark;

/// Returns how often each byte of a packet is among some marks, at the least.
fn whole_copies(parts: &[Mark], total: u16) -> usize {
    let covering = |byte: u16| {
        parts.iter().filter(|part| (part.offset..part.offset + part.length).contains(&byte)).count()
    };
    // The count can only fall where a part ends.
    let ends = parts.iter().map(|part| part.offset + part.length).filter(|end| *end < total);
    if total == 0 { 0 } else { ends.chain([0]).map(covering).min().unwrap_or(0) }
}

/// Replaces the marks of parts by one for each whole copy at their place.
///
/// Where the parts make no whole, one mark of length 0 keeps their bytes.
pub fn put_together(marks: &mut Vec<Mark>, total: u16) {
    let is_part = |mark: &Mark| mark.length != total && mark.place.kind != Kind::Dropped;
    if !marks.iter().any(is_part) {
        return;
    }
    let place_of = |mark: &Mark| (mark.place.node, mark.place.side, mark.place.kind, mark.tunnel);
    let mut parts: Vec<Mark> = marks.iter().copied().filter(is_part).collect();
    marks.retain(|mark| !is_part(mark));
    parts.sort_by_key(|part| (place_of(part), part.at_ns));
    for parts in parts.chunk_by(|one, other| place_of(one) == place_of(other)) {
        let copies = whole_copies(parts, total);
        let shares = copies.max(1);
        let wire_bytes: u32 = parts.iter().map(|part| part.wire_bytes).sum();
        let frames: usize = parts.iter().map(|part| usize::from(part.frames)).sum();
        marks.extend((0..shares).map(|copy| Mark {
            offset: 0,
            length: if copies > 0 { total } else { 0 },
            longest: parts.iter().map(|part| part.longest).max().unwrap_or(0),
            frames: (frames / shares) as u16,
            wire_bytes: (wire_bytes + copy as u32) / shares as u32,
            // A copy has passed when its last part has.
            ..parts[(parts.len() * (copy + 1)).div_ceil(shares) - 1]
        }));
    }
}
