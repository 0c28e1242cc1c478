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

/// Returns a line without the blanks around it, and without an editor's UTF-8 mark.
fn trimmed(line: &[u8]) -> &[u8] {
    let line = line.trim_ascii();
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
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

    /// Returns the key of a line, or its two if `keygen` has appended one where no line had ended.
    fn all_on(line: &[u8]) -> Result<Vec<Self>, String> {
        let (start, end) = line.split_at(line.len().saturating_sub(GENERATED_LENGTH));
        if !start.is_empty() && is_generated(end) {
            if strength::check(trimmed(start)).is_ok() {
                return Ok(vec![Self::derived_from(trimmed(start)), Self::derived_from(end)]);
            }
            // Whoever knows the key that it ends in could guess this one.
            if BASE64.decode(line).is_err() {
                return Err("something stands before the key. A comment begins with #".into());
            }
        }
        strength::check(line)?;
        Ok(vec![Self::derived_from(line)])
    }

    /// Returns the line that stands for these random bytes in a key file.
    pub fn text_of(random: &[u8; KEY_BYTES]) -> String {
        BASE64.encode(random)
    }

    /// Returns a file's keys: one on each line of text but comments, or else its raw bytes.
    pub fn all_in(content: &[u8]) -> Result<Vec<Self>, String> {
        if content.starts_with(b"\xff\xfe") || content.starts_with(b"\xfe\xff") {
            return Err("this is UTF-16. Save it as UTF-8".into());
        }
        if std::str::from_utf8(content).is_err() {
            return Self::all_on(trimmed(content));
        }
        let lines = content.split(|byte| b"\r\n".contains(byte)).map(trimmed);
        let lines: Vec<_> = lines.filter(|line| !line.is_empty() && line[0] != b'#').collect();
        let mut keys = Vec::new();
        for (line, number) in lines.iter().zip(1..) {
            keys.extend(Self::all_on(line).map_err(|problem| match lines.len() {
                1 => problem,
                count => format!("each line is a key, and in key {number} of {count}, {problem}"),
            })?);
        }
        Ok(keys)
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
    fn an_appended_key_leaves_the_one_before_as_it_was() {
        let read = |parts: &[&[u8]]| {
            Key::all_in(&parts.concat()).and_then(Keys::new).map(|keys| keys.fingerprints())
        };
        let mut random = fastrand::Rng::with_seed(1);
        let raw: Vec<_> = (0..48).map(|_| random.u8(..)).collect();
        let (hex, long, new) = (HEXLOWER.encode(&raw[..16]), BASE64.encode(&raw), generated(2));
        for old in [generated(1).as_bytes(), hex.as_bytes(), long.as_bytes(), &raw] {
            let both = [read(&[old]).unwrap(), read(&[new.as_bytes()]).unwrap()].concat();
            for between in ["", "\n", "\r\n\r\n", "\r"] {
                assert_eq!(
                    read(&[old, between.as_bytes(), new.as_bytes(), b"\n"]),
                    Ok(both.clone())
                );
            }
        }
        let both = [read(&[hex.as_bytes()]).unwrap(), read(&[long.as_bytes()]).unwrap()].concat();
        assert_eq!(read(&[format!("{hex}\n\u{feff}{long}").as_bytes()]), Ok(both));
    }

    #[test]
    fn a_key_that_is_commented_out_is_no_key() {
        let [old, new, third] = [1, 2, 3].map(generated);
        for comment in ["#", "# ", "# the studio\n#"] {
            assert_eq!(read(&format!("{comment}{old}\n{new}")), Ok(read(&new).unwrap()));
        }
        assert_eq!(read(&format!("{new}\n{new}")), read(&new));
        for (content, words) in [
            (format!("//{old}\n{new}"), "key 1 of 2, something stands before"),
            (format!("{old}\nstudio"), "key 2 of 2, the key is too weak"),
            (format!("{old}\n{new}\n{third}"), "at most 2"),
            (" \n".into(), "there is no key"),
        ] {
            assert!(read(&content).unwrap_err().contains(words), "{words}");
        }
        assert!(Key::all_in(b"\xff\xfea\0").is_err_and(|problem| problem.contains("UTF-16")));
    }
}
