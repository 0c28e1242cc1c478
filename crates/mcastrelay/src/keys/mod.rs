//! The keys that all peers of a tree share: reading them from a file's bytes, and making new ones.

mod strength;

use crate::secrets::derive;
use data_encoding::{BASE64, HEXLOWER};
use ring::hmac;

/// An old key and a new one, while a tree changes over.
pub const MAX_KEYS: usize = 2;
pub const KEY_BYTES: usize = 32;
const GENERATED_LENGTH: usize = KEY_BYTES.div_ceil(3) * 4;

/// Tells keys apart without giving them away.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Fingerprint([u8; 8]);

impl std::fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&HEXLOWER.encode(&self.0[..4]))
    }
}

#[derive(Clone)]
pub struct Key {
    pub(crate) fingerprint: Fingerprint,
    /// Noise's pre-shared key.
    pub(crate) psk: [u8; KEY_BYTES],
    /// For the datagrams that come before a session.
    pub(crate) signing: hmac::Key,
}

fn is_generated(line: &[u8]) -> bool {
    line.len() == GENERATED_LENGTH && BASE64.decode(line).is_ok_and(|key| key.len() == KEY_BYTES)
}

/// Says whether a generated key was appended to another that had no line end.
fn is_run_together(line: &[u8]) -> bool {
    let (first, last) = line.split_at(line.len().saturating_sub(GENERATED_LENGTH));
    let is_hex = first.len() >= KEY_BYTES && first.iter().all(u8::is_ascii_hexdigit);
    is_generated(last) && (first.ends_with(b"=") || is_hex)
}

impl Key {
    fn derived_from(secret: &[u8]) -> Self {
        let root = hmac::Key::new(hmac::HMAC_SHA256, secret);
        let signing: [u8; KEY_BYTES] = derive(&root, &[b"mcastrelay signing"]);
        Self {
            fingerprint: Fingerprint(derive(&root, &[b"mcastrelay fingerprint"])),
            psk: derive(&root, &[b"mcastrelay psk"]),
            signing: hmac::Key::new(hmac::HMAC_SHA256, &signing),
        }
    }

    fn of_secret(secret: &[u8]) -> Result<Self, String> {
        if is_run_together(secret) {
            return Err("two keys are on one line. Give each a line of its own".into());
        }
        strength::check(secret)?;
        Ok(Self::derived_from(secret))
    }

    /// Returns the line that stands for these random bytes in a key file.
    pub fn text_of(random: &[u8; KEY_BYTES]) -> String {
        BASE64.encode(random)
    }

    /// Returns a file's keys. Blanks around a key, and an editor's UTF-8 mark, do not count.
    ///
    /// A file in which a line is a generated key has a key on each line. Any other is one key.
    pub fn all_in(content: &[u8]) -> Result<Vec<Self>, String> {
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        let lines = content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).zip(1..);
        let lines: Vec<_> = lines.filter(|(line, _)| !line.is_empty()).collect();
        if lines.is_empty() {
            return Ok(Vec::new());
        }
        if lines.len() == 1 || !lines.iter().any(|(line, _)| is_generated(line)) {
            return Ok(vec![Self::of_secret(content.trim_ascii())?]);
        }
        let parse = |(line, number): (&[u8], usize)| {
            Self::of_secret(line).map_err(|problem| format!("line {number}: {problem}"))
        };
        lines.into_iter().map(parse).collect()
    }
}

/// The keys that are valid now. The last is the newest.
#[derive(Clone)]
pub struct Keys {
    all: Vec<Key>,
    is_secret: bool,
}

impl Keys {
    /// Returns the key that everybody has, for an overlay without a secret.
    pub fn none() -> Self {
        Self { all: vec![Key::derived_from(b"")], is_secret: false }
    }

    /// A key that is given twice counts once.
    pub fn new(given: impl IntoIterator<Item = Key>) -> Result<Self, String> {
        let mut all: Vec<Key> = Vec::new();
        for key in given {
            all.retain(|earlier| earlier.fingerprint != key.fingerprint);
            all.push(key);
        }
        match all.len() {
            0 => Err("there is no key".into()),
            1..=MAX_KEYS => Ok(Self { all, is_secret: true }),
            count => {
                Err(format!("at most {MAX_KEYS} keys are valid at once, and these are {count}"))
            }
        }
    }

    pub fn is_secret(&self) -> bool {
        self.is_secret
    }

    /// Returns the fingerprints of the secret keys, the newest last.
    pub fn fingerprints(&self) -> Vec<Fingerprint> {
        self.all.iter().filter(|_| self.is_secret).map(|key| key.fingerprint).collect()
    }

    pub(crate) fn newest_first(&self) -> impl Iterator<Item = &Key> {
        self.all.iter().rev()
    }

    pub(crate) fn get(&self, fingerprint: Fingerprint) -> Option<&Key> {
        self.all.iter().find(|key| key.fingerprint == fingerprint)
    }
}

#[cfg(test)]
impl Keys {
    /// Returns the test keys with these numbers.
    pub(crate) fn numbered(numbers: &[u8]) -> Self {
        Self::new(numbers.iter().map(|number| Key::derived_from(&[*number]))).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generated(seed: u64) -> String {
        let mut random = fastrand::Rng::with_seed(seed);
        Key::text_of(&std::array::from_fn(|_| random.u8(..)))
    }

    fn read(content: &str) -> Result<Vec<Fingerprint>, String> {
        Key::all_in(content.as_bytes()).and_then(Keys::new).map(|keys| keys.fingerprints())
    }

    #[test]
    fn a_key_is_the_same_with_blanks_or_a_mark_around_it() {
        let key = generated(1);
        for content in [format!("\n {key}\t\n\n"), format!("\u{feff}{key}\r\n")] {
            assert_eq!(read(&content), Ok(read(&key).unwrap()));
        }
        assert_ne!(read(&generated(2)), read(&key));
    }

    #[test]
    fn a_generated_key_may_follow_another_on_a_line_of_its_own() {
        let (new, third) = (generated(2), generated(3));
        for old in [generated(1), "3f9c0a71e25b48d6b1470ce89a3d52f6".into()] {
            let both = [read(&old).unwrap(), read(&new).unwrap()].concat();
            assert_eq!(read(&format!("{old}\r\n\r\n{new}\r\n")), Ok(both));
            assert!(read(&format!("{old}{new}\n")).unwrap_err().contains("on one line"));
            assert!(read(&format!("{old}\n{new}\n{third}")).unwrap_err().contains("at most 2"));
        }
        assert_eq!(read(&format!("{new}\n{new}")), read(&new));
        assert!(read(&format!("\n# the studio\n{new}")).unwrap_err().starts_with("line 2: "));
        assert_eq!(read(" \n"), Err("there is no key".into()));
    }
}
