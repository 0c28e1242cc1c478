//! Numbers that no other peer can predict: ids, nonces and cookies. No key is made from them.

use crate::Time;
use crate::tunnel::wire;
use ring::hmac;
use std::net::SocketAddr;

const COOKIE_PERIOD_S: u64 = 60;

/// Returns the first `N` of the 32 bytes of the parts' HMAC.
pub fn derive<const N: usize>(key: &hmac::Key, parts: &[&[u8]]) -> [u8; N] {
    let mut context = hmac::Context::with_key(key);
    parts.iter().for_each(|part| context.update(part));
    let hash = context.sign();
    std::array::from_fn(|index| hash.as_ref()[index])
}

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
