//! Handshakes are signed with the shared key. Each link then has keys of its own.

use super::wire::{
    self, Abilities, HEADER_BYTES, Handshake, Header, Kind, Nonce, PROBE_BYTES, SessionId,
};
use crate::{Reason, Time};
use ring::{aead, hmac};
use std::net::SocketAddr;
use zerocopy::IntoBytes;

const SIGNATURE_BYTES: usize = 32;
const MIN_KEY_BYTES: usize = 16;
const COOKIE_PERIOD_S: u64 = 60;

/// Returns the first `N` of the 32 bytes of the parts' HMAC.
fn derive<const N: usize>(key: &hmac::Key, parts: &[&[u8]]) -> [u8; N] {
    let mut context = hmac::Context::with_key(key);
    parts.iter().for_each(|part| context.update(part));
    let hash = context.sign();
    std::array::from_fn(|index| hash.as_ref()[index])
}

#[derive(Clone)]
pub struct Key {
    shared: hmac::Key,
    pub is_secret: bool,
}

impl Key {
    /// Returns the key that everybody has, for an overlay without a secret.
    pub fn none() -> Self {
        Self { shared: hmac::Key::new(hmac::HMAC_SHA256, b""), is_secret: false }
    }

    /// Makes a key from a file's bytes, without the blanks or UTF-8 mark that an editor adds.
    pub fn of_file(content: &[u8]) -> Result<Self, String> {
        let text = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        match text.trim_ascii() {
            secret if secret.len() < MIN_KEY_BYTES => Err(format!(
                "a key has at least {MIN_KEY_BYTES} bytes, and this has {}",
                secret.len()
            )),
            secret => {
                Ok(Self { shared: hmac::Key::new(hmac::HMAC_SHA256, secret), is_secret: true })
            }
        }
    }

    /// Appends a handshake's datagram. Zeroes pad a probe to `least_bytes`.
    pub(crate) fn sign(
        &self,
        message: &Handshake,
        abilities: Option<Abilities>,
        least_bytes: usize,
        serial: u64,
        buffer: &mut Vec<u8>,
    ) {
        let (start, mut body) = (buffer.len(), wire::encode(message));
        body.extend(abilities.iter().flat_map(wire::encode));
        if matches!(message, Handshake::Probe(_)) {
            body.resize(
                PROBE_BYTES.max(least_bytes.saturating_sub(HEADER_BYTES + SIGNATURE_BYTES)),
                0,
            );
        }
        buffer.extend(Header::new(Kind::Handshake, SessionId::default(), serial).as_bytes());
        buffer.extend(body);
        let signature = hmac::sign(&self.shared, &buffer[start..]);
        buffer.extend(signature.as_ref());
    }

    pub(crate) fn verify(&self, datagram: &[u8]) -> Result<(Handshake, Option<Abilities>), Reason> {
        let (signed, signature) =
            datagram.split_last_chunk::<SIGNATURE_BYTES>().ok_or(Reason::Malformed)?;
        hmac::verify(&self.shared, signed, signature).or(Err(Reason::Forged))?;
        let body = signed.get(HEADER_BYTES..).ok_or(Reason::Malformed)?;
        match wire::decode(body)? {
            (Handshake::Probe(_), _) if body.len() < PROBE_BYTES => Err(Reason::Malformed),
            message => Ok(message),
        }
    }

    /// Derives a link's session from the nonces of its ends.
    ///
    /// Both ends choose a nonce, so no datagram of an earlier link is of any use in this one.
    pub(crate) fn session(&self, child: &Nonce, parent: &Nonce, is_child: bool) -> Session {
        // No label begins with the version's byte, as all that is signed does.
        let cipher = |label: &[u8]| {
            let secret: [u8; 16] = derive(&self.shared, &[label, child, parent]);
            let key = aead::UnboundKey::new(&aead::AES_128_GCM, &secret);
            aead::LessSafeKey::new(key.expect("16 bytes are an AES-128 key"))
        };
        let (ours, theirs) = if is_child { (b"rise", b"fall") } else { (b"fall", b"rise") };
        Session {
            id: derive(&self.shared, &[b"name", child, parent]),
            sent: 0,
            ciphers: self.is_secret.then(|| Box::new([cipher(ours), cipher(theirs)])),
        }
    }
}

pub struct Session {
    pub id: SessionId,
    sent: u64,
    /// The cipher for sending, and the one for receiving.
    ciphers: Option<Box<[aead::LessSafeKey; 2]>>,
}

fn nonce(header: &Header) -> aead::Nonce {
    let mut bytes = [0; aead::NONCE_LEN];
    bytes[..8].copy_from_slice(header.counter.as_bytes());
    aead::Nonce::assume_unique_for_key(bytes)
}

impl Session {
    pub fn overhead_bytes(&self) -> usize {
        HEADER_BYTES + self.ciphers.as_ref().map_or(0, |ciphers| ciphers[0].algorithm().tag_len())
    }

    pub fn seal(&mut self, kind: Kind, parts: &[&[u8]], buffer: &mut Vec<u8>) {
        let header = Header::new(kind, self.id, self.sent);
        self.sent += 1;
        buffer.extend_from_slice(header.as_bytes());
        let start = buffer.len();
        parts.iter().for_each(|part| buffer.extend_from_slice(part));
        if let Some([cipher, _]) = self.ciphers.as_deref() {
            let covered = aead::Aad::from(header.as_bytes());
            let tag =
                cipher.seal_in_place_separate_tag(nonce(&header), covered, &mut buffer[start..]);
            buffer.extend_from_slice(tag.expect("a datagram is short enough").as_ref());
        }
    }

    /// Returns the body of the datagram that has this header.
    pub fn open<'a>(&self, header: &Header, datagram: &'a mut [u8]) -> Result<&'a [u8], Reason> {
        let sealed = &mut datagram[HEADER_BYTES..];
        let Some([_, cipher]) = self.ciphers.as_deref() else { return Ok(sealed) };
        let body = cipher.open_in_place(nonce(header), aead::Aad::from(header.as_bytes()), sealed);
        Ok(body.or(Err(Reason::Forged))?)
    }
}

/// Numbers that no other peer can predict.
pub struct Secrets {
    seed: hmac::Key,
    drawn: u64,
}

impl Secrets {
    pub fn new(seed: &[u8; 32]) -> Self {
        Self { seed: hmac::Key::new(hmac::HMAC_SHA256, seed), drawn: 0 }
    }

    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        self.drawn += 1;
        derive(&self.seed, &[b"draw", &self.drawn.to_be_bytes()])
    }

    pub fn number(&mut self) -> u64 {
        u64::from_be_bytes(self.bytes())
    }

    /// Returns the cookie to give an address now, and the one before, which is still good.
    pub fn cookies(&self, address: SocketAddr, now: Time) -> [u64; 2] {
        let (period, address) = (now.as_secs() / COOKIE_PERIOD_S, wire::encode(&address));
        [period, period.wrapping_sub(1)].map(|period| {
            u64::from_be_bytes(derive(&self.seed, &[b"bake", &period.to_be_bytes(), &address]))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "correct horse battery staple";

    fn fingerprint(content: &[u8]) -> SessionId {
        Key::of_file(content).unwrap().session(&[1; 16], &[2; 16], true).id
    }

    #[test]
    fn a_key_is_the_same_with_blanks_or_a_mark_around_it() {
        let windows = format!("\u{feff}{TEXT}\r\n");
        for content in [format!(" {TEXT}\n").as_bytes(), windows.as_bytes()] {
            assert_eq!(fingerprint(content), fingerprint(TEXT.as_bytes()));
        }
        assert_ne!(fingerprint(TEXT.to_uppercase().as_bytes()), fingerprint(TEXT.as_bytes()));
        assert!(Key::of_file(b"short\n\n\n\n\n\n\n\n\n\n\n\n\n").is_err());
    }

    #[test]
    fn no_flipped_bit_and_no_reflection_passes() {
        let key = Key::of_file(TEXT.as_bytes()).unwrap();
        let [mut child, parent] =
            [true, false].map(|is_child| key.session(&[1; 16], &[2; 16], is_child));
        let open = |session: &Session, mut datagram: Vec<u8>| {
            session.open(&Header::of(&datagram)?, &mut datagram).map(<[u8]>::to_vec)
        };
        let mut sealed = Vec::new();
        child.seal(Kind::Records, &[b"pay", b"load"], &mut sealed);
        assert_eq!(open(&parent, sealed.clone()), Ok(b"payload".to_vec()));
        assert_eq!(open(&child, sealed.clone()), Err(Reason::Forged));
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(open(&parent, damaged).is_err(), "bit {bit}");
        }
    }
}
