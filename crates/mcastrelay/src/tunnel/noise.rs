//! The key exchange: Noise's pattern NNpsk0, from the library snow.
//!
//! The shared key is the PSK. Reading the first message takes no Diffie-Hellman step, so a request
//! can be refused cheaply. The secrets that give forward secrecy come straight from the kernel.

use super::wire::VERSION;
use crate::Reason;
use crate::keys::{Fingerprint, Key, Keys};
use ring::aead::{AES_256_GCM, LessSafeKey, UnboundKey};
use snow::HandshakeState;

const PATTERN: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
/// An ephemeral public key, and the tag of the payload.
const OVERHEAD_BYTES: usize = 32 + 16;

/// The two keys that a handshake ends in.
pub struct Ciphers {
    pub sending: LessSafeKey,
    pub receiving: LessSafeKey,
    /// The shared key that vouches for them.
    pub key: Fingerprint,
}

/// One end of a handshake. Without a secret key, its messages are just their payloads.
pub struct Exchange(Option<(Box<HandshakeState>, Fingerprint)>);

fn builder<'a>(key: &'a Key, prologue: &'a [u8]) -> Result<snow::Builder<'a>, snow::Error> {
    snow::Builder::new(PATTERN.parse()?).psk(0, &key.psk)?.prologue(prologue)
}

impl Exchange {
    fn new(keys: &Keys, key: &Key, context: &[u8], is_initiator: bool) -> Self {
        let start = || {
            let prologue = [b"mcastrelay", &[VERSION][..], context].concat();
            let state = builder(key, &prologue).and_then(|builder| match is_initiator {
                true => builder.build_initiator(),
                false => builder.build_responder(),
            });
            (Box::new(state.expect("snow is built with this pattern")), key.fingerprint)
        };
        Self(keys.is_secret().then(start))
    }

    fn write(&mut self, payload: &[u8]) -> Vec<u8> {
        let Some((state, _)) = &mut self.0 else { return payload.into() };
        let mut message = vec![0; payload.len() + OVERHEAD_BYTES];
        state.write_message(payload, &mut message).expect("it is our turn, and there is room");
        message
    }

    fn read(&mut self, message: &[u8]) -> Result<Vec<u8>, Reason> {
        let Some((state, _)) = &mut self.0 else { return Ok(message.into()) };
        let mut payload = vec![0; message.len()];
        let length = state.read_message(message, &mut payload).or(Err(Reason::Forged))?;
        payload.truncate(length);
        Ok(payload)
    }

    /// Takes Noise's two transport keys for ring, which seals in place and covers our header too.
    fn ciphers(&mut self) -> Option<Box<Ciphers>> {
        let (state, key) = self.0.as_mut()?;
        let (up, down) = state.dangerously_get_raw_split();
        let [sending, receiving] = if state.is_initiator() { [up, down] } else { [down, up] }
            .map(|key| UnboundKey::new(&AES_256_GCM, &key).expect("32 bytes are an AES-256 key"))
            .map(LessSafeKey::new);
        Some(Box::new(Ciphers { sending, receiving, key: *key }))
    }

    /// Begins as the initiator, and returns the first message. Both ends must name one `context`.
    pub fn begin(keys: &Keys, key: &Key, context: &[u8], payload: &[u8]) -> (Self, Vec<u8>) {
        let mut exchange = Self::new(keys, key, context, true);
        let message = exchange.write(payload);
        (exchange, message)
    }

    /// Begins as the responder to one of these first messages, and returns its payload.
    ///
    /// Of several that can be read, it takes the one with the newest key.
    pub fn accept(
        keys: &Keys,
        context: &[u8],
        messages: &[Vec<u8>],
    ) -> Result<(Self, Vec<u8>), Reason> {
        let try_key = |key: &Key| {
            messages.iter().find_map(|message| {
                let mut exchange = Self::new(keys, key, context, false);
                exchange.read(message).ok().map(|payload| (exchange, payload))
            })
        };
        keys.newest_first().find_map(try_key).ok_or(Reason::Forged)
    }

    /// Ends as the responder, and returns the second message.
    pub fn answer(mut self, payload: &[u8]) -> (Vec<u8>, Option<Box<Ciphers>>) {
        (self.write(payload), self.ciphers())
    }

    /// Ends as the initiator, and returns the second message's payload. A failure changes nothing.
    pub fn finish(&mut self, message: &[u8]) -> Result<(Vec<u8>, Option<Box<Ciphers>>), Reason> {
        Ok((self.read(message)?, self.ciphers()))
    }
}
