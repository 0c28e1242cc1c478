//! Seals and opens a link's datagrams.
//!
//! Each renewal of the keys begins an epoch. The counter runs on across epochs, and the keys of the
//! epoch before stay for a moment, so that a renewal loses no datagram.

use super::noise::Ciphers;
use super::wire::{HEADER_BYTES, Header, Kind, SessionId};
use crate::Reason;
use crate::keys::Fingerprint;
use ring::aead::{self, AES_256_GCM, Aad};
use zerocopy::IntoBytes;

struct Epoch {
    /// A datagram's header has the last byte of this.
    number: u64,
    ciphers: Box<Ciphers>,
}

pub struct Session {
    pub id: SessionId,
    sent: u64,
    /// `None` without a secret key.
    current: Option<Epoch>,
    /// How many datagrams the current keys have sealed, and how many they have opened.
    sealed: u64,
    opened: u64,
    previous: Option<Epoch>,
    /// At a parent: what it has agreed to, and changes to when the child first uses it.
    next: Option<Epoch>,
}

/// Returns the nonce in the form that Noise gives it for AES-GCM.
fn nonce(header: &Header) -> aead::Nonce {
    let mut bytes = [0; aead::NONCE_LEN];
    bytes[4..].copy_from_slice(&header.counter().to_be_bytes());
    aead::Nonce::assume_unique_for_key(bytes)
}

impl Session {
    pub fn new(id: SessionId, ciphers: Option<Box<Ciphers>>) -> Self {
        let current = ciphers.map(|ciphers| Epoch { number: 0, ciphers });
        Self { id, sent: 0, current, sealed: 0, opened: 0, previous: None, next: None }
    }

    pub fn overhead_bytes(&self) -> usize {
        HEADER_BYTES + self.current.as_ref().map_or(0, |_| AES_256_GCM.tag_len())
    }

    pub fn epoch(&self) -> u64 {
        self.current.as_ref().map_or(0, |epoch| epoch.number)
    }

    /// Returns the shared key that vouches for the current keys.
    pub fn key(&self) -> Option<Fingerprint> {
        self.current.as_ref().map(|epoch| epoch.ciphers.key)
    }

    /// Returns how many datagrams the busier of the two current keys has served.
    pub fn wear(&self) -> u64 {
        self.sealed.max(self.opened)
    }

    /// Says whether both ends use the current keys, and the ones before are still held.
    pub fn is_overlapping(&self) -> bool {
        self.previous.is_some() && self.opened > 0
    }

    pub fn has_previous(&self) -> bool {
        self.previous.is_some()
    }

    pub fn forget_previous(&mut self) {
        self.previous = None;
    }

    /// Holds new keys ready for the neighbour's first datagram with them.
    pub fn prepare(&mut self, number: u64, ciphers: Box<Ciphers>) {
        self.next = Some(Epoch { number, ciphers });
    }

    /// Seals with the prepared keys from now on.
    pub fn change_over(&mut self) {
        if let Some(next) = self.next.take() {
            (self.previous, self.sealed, self.opened) = (self.current.replace(next), 0, 0);
        }
    }

    pub fn seal(&mut self, kind: Kind, parts: &[&[u8]], buffer: &mut Vec<u8>) {
        let header = Header::new(kind, self.id, self.epoch() as u8, self.sent);
        self.sent += 1;
        buffer.extend_from_slice(header.as_bytes());
        let start = buffer.len();
        parts.iter().for_each(|part| buffer.extend_from_slice(part));
        if let Some(Epoch { ciphers, .. }) = &self.current {
            let (covered, body) = (Aad::from(header.as_bytes()), &mut buffer[start..]);
            let tag = ciphers.sending.seal_in_place_separate_tag(nonce(&header), covered, body);
            buffer.extend_from_slice(tag.expect("a datagram is short enough").as_ref());
            self.sealed += 1;
        }
    }

    /// Returns the body of the datagram that has this header.
    pub fn open<'a>(
        &mut self,
        header: &Header,
        datagram: &'a mut [u8],
    ) -> Result<&'a [u8], Reason> {
        let sealed = &mut datagram[HEADER_BYTES..];
        if self.current.is_none() {
            return Ok(sealed);
        }
        let held = [&self.current, &self.previous, &self.next];
        let named = held.into_iter().flatten().find(|epoch| epoch.number as u8 == header.epoch());
        let Epoch { number, ciphers } = named.ok_or(Reason::TooOld)?;
        let covered = Aad::from(header.as_bytes());
        let body = ciphers.receiving.open_in_place(nonce(header), covered, sealed);
        let (body, number) = (body.or(Err(Reason::Forged))?, *number);
        if number > self.epoch() {
            self.change_over();
        }
        self.opened += u64::from(number == self.epoch());
        Ok(body)
    }
}

#[cfg(test)]
impl Session {
    /// Returns a child's session and its parent's, after a handshake with the first of these keys.
    pub(crate) fn pair(keys: &crate::Keys) -> [Self; 2] {
        use super::noise::Exchange;
        let key = keys.newest_first().last().unwrap();
        let (mut child, first) = Exchange::begin(keys, key, b"", b"");
        let (second, parents) = Exchange::accept(keys, b"", &[first]).unwrap().0.answer(b"");
        [child.finish(&second).unwrap().1, parents].map(|ciphers| Self::new([7; 6], ciphers))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Keys;

    fn open(session: &mut Session, mut datagram: Vec<u8>) -> Result<Vec<u8>, Reason> {
        session.open(&Header::of(&datagram)?, &mut datagram).map(<[u8]>::to_vec)
    }

    #[test]
    fn no_flipped_bit_no_reflection_and_no_other_session_passes() {
        let keys = Keys::numbered(&[1]);
        let ([mut child, mut parent], [_, mut other]) =
            (Session::pair(&keys), Session::pair(&keys));
        let mut sealed = Vec::new();
        child.seal(Kind::Records, &[b"pay", b"load"], &mut sealed);
        assert_eq!(open(&mut parent, sealed.clone()), Ok(b"payload".to_vec()));
        assert_eq!(open(&mut child, sealed.clone()), Err(Reason::Forged));
        // It has the same shared key and the same id. Only the ephemeral keys differ.
        assert_eq!(open(&mut other, sealed.clone()), Err(Reason::Forged));
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(open(&mut parent, damaged).is_err(), "bit {bit}");
        }
    }
}
