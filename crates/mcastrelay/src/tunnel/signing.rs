//! Signs the datagrams that come before a session, so that a peer without a key gets no answer.
//!
//! Each has two tags, one for each key that its sender holds. One that fits is enough.

use super::wire::{self, HEADER_BYTES, Handshake, Header, Kind, PROBE_BYTES, SessionId};
use crate::Reason;
use crate::keys::{Fingerprint, Keys, MAX_KEYS};
use crate::secrets::derive;
use subtle::ConstantTimeEq;
use zerocopy::IntoBytes;

const TAG_BYTES: usize = 16;
const SIGNATURE_BYTES: usize = MAX_KEYS * TAG_BYTES;

/// Appends a handshake's datagram. Zeroes pad a probe to `least_bytes`.
pub fn sign(
    keys: &Keys,
    message: &Handshake,
    least_bytes: usize,
    serial: u64,
    buffer: &mut Vec<u8>,
) {
    let (start, mut body) = (buffer.len(), wire::encode(message));
    if matches!(message, Handshake::Probe(_)) {
        body.resize(PROBE_BYTES.max(least_bytes.saturating_sub(HEADER_BYTES + SIGNATURE_BYTES)), 0);
    }
    buffer.extend(Header::new(Kind::Handshake, SessionId::default(), 0, serial).as_bytes());
    buffer.extend(body);
    let tags: Vec<[u8; TAG_BYTES]> =
        keys.newest_first().map(|key| derive(&key.signing, &[&buffer[start..]])).collect();
    buffer.extend(tags.iter().cycle().take(MAX_KEYS).flatten());
}

/// Returns a datagram's message, and the newest of our keys that its sender has too.
pub fn verify(keys: &Keys, datagram: &[u8]) -> Result<(Handshake, Fingerprint), Reason> {
    let (signed, tags) = datagram.split_last_chunk::<SIGNATURE_BYTES>().ok_or(Reason::Malformed)?;
    let shared = keys.newest_first().find(|key| {
        let expected: [u8; TAG_BYTES] = derive(&key.signing, &[signed]);
        tags.chunks(TAG_BYTES).any(|tag| tag.ct_eq(&expected).into())
    });
    let shared = shared.ok_or(Reason::Forged)?;
    let body = signed.get(HEADER_BYTES..).ok_or(Reason::Malformed)?;
    match wire::decode(body)? {
        Handshake::Probe(_) if body.len() < PROBE_BYTES => Err(Reason::Malformed),
        message => Ok((message, shared.fingerprint)),
    }
}
