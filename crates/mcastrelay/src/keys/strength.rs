//! Refuses keys that could be guessed offline, where one recorded datagram tests each guess.
//!
//! No program can see how a key was chosen. This one estimates how many bits it would take to
//! describe the key, and gives no credit for repeats and runs, and little for the letters of words.

use data_encoding::{BASE64, HEXLOWER_PERMISSIVE};

/// Sixteen random bytes pass, with room for what looks like a pattern by chance.
const MIN_BITS: f64 = 96.0;
/// About what a letter adds to a word of a natural language.
const BITS_WITHIN_A_WORD: f64 = 1.5;
const BITS_OF_A_DIGIT: f64 = 3.3;
const BITS_OF_A_CHARACTER: f64 = 6.0;

/// Says whether the symbol at `place` goes on with a run such as "1234", or with a repeat.
fn is_predictable(symbols: &[i64], place: usize) -> bool {
    let Some(last_three @ [first, second, third]) = symbols.get(place.saturating_sub(2)..=place)
    else {
        return false;
    };
    let is_run = second - first == third - second;
    is_run || symbols[..place].windows(3).any(|earlier| earlier == last_three)
}

/// Adds up the bits of the symbols that are not predictable.
fn sum_bits(symbols: &[i64], bits_at: impl Fn(usize) -> f64) -> f64 {
    (0..symbols.len()).filter(|place| !is_predictable(symbols, *place)).map(bits_at).sum()
}

fn bits_of_text(text: &str) -> f64 {
    // A saying and a row of random words look alike.
    if text.contains([' ', '\t']) {
        return 0.0;
    }
    let characters: Vec<char> = text.chars().filter(|c| !c.is_whitespace()).collect();
    let symbols: Vec<_> = characters.iter().map(|c| i64::from(u32::from(*c))).collect();
    sum_bits(&symbols, |place| {
        let (before, character) = (characters[..place].last(), characters[place]);
        let is_within_word = character.is_alphabetic()
            && before.is_some_and(|before| {
                before.is_alphabetic() && !(before.is_lowercase() && character.is_uppercase())
            });
        match character {
            _ if is_within_word => BITS_WITHIN_A_WORD,
            '0'..='9' => BITS_OF_A_DIGIT,
            '-' | '_' | '.' | ',' => BITS_WITHIN_A_WORD,
            _ => BITS_OF_A_CHARACTER,
        }
    })
}

/// Returns the bytes that text in hexadecimal, or in base64 with its padding, stands for.
fn decoded(text: &str) -> Option<Vec<u8>> {
    let joined: Vec<u8> = text.bytes().filter(|byte| !b"\r\n".contains(byte)).collect();
    let base64 = || BASE64.decode(&joined).ok().filter(|_| joined.ends_with(b"="));
    HEXLOWER_PERMISSIVE.decode(&joined).ok().or_else(base64)
}

/// Returns the bytes as text, if they are that. UTF-16 has zeroes between Latin letters.
fn as_text(bytes: &[u8]) -> Option<String> {
    let without_zeroes = bytes.iter().copied().filter(|byte| *byte != 0).collect();
    let text = String::from_utf8(without_zeroes).ok()?;
    text.chars().all(|c| !c.is_control() || c.is_whitespace()).then_some(text)
}

fn bits(secret: &[u8]) -> f64 {
    let secret = secret.strip_prefix(b"\xff\xfe").unwrap_or(secret);
    let Some(text) = as_text(secret) else {
        let symbols: Vec<_> = secret.iter().copied().map(i64::from).collect();
        return sum_bits(&symbols, |_| 8.0);
    };
    let text = text.trim();
    if text.is_empty() {
        return 0.0;
    }
    let is_decimal = text.bytes().all(|byte| byte.is_ascii_digit());
    match decoded(text) {
        Some(bytes) if is_decimal => bits(&bytes).min(bits_of_text(text)),
        Some(bytes) => bits(&bytes),
        // Base64 needs no padding for a multiple of three bytes, and may then still hide text.
        None => match BASE64.decode(text.as_bytes()) {
            Ok(bytes) => bits(&bytes).min(bits_of_text(text)),
            Err(_) => bits_of_text(text),
        },
    }
}

pub fn check(secret: &[u8]) -> Result<(), String> {
    match bits(secret) >= MIN_BITS {
        true => Ok(()),
        false => Err("the key is too weak: it is short, has a pattern or is made of words, \
                      so it could be guessed from one recorded datagram"
            .into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_people_type_is_refused_in_any_encoding() {
        let typed = [
            "passwordpassword",
            "passwordpasswordpasswordpasswordpasswordpassword",
            "correct horse battery staple",
            "correcthorsebatterystaple",
            "correct-horse-battery-staple-2027",
            "It was the best of times, it was the worst of times, it was the age of wisdom",
            "MySuperSecretRelayKey2027!",
            "Tr0ub4dor&3Tr0ub4dor&3Tr0ub4dor&3",
            "qwertyuiopasdfghjklzxcvbnm123456",
            "0123456789abcdef0123456789abcdef",
            "12345678901234567890123456789012345678901234567890",
            "deadbeefdeadbeefdeadbeefdeadbeefdeadbeefdeadbeefdeadbeefdeadbeef",
            "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ",
            "этооченьсекретныйпароль",
            "x7Kp2Qm9",
            "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0",
        ];
        for text in typed {
            let utf16 = format!("\u{feff}{text}");
            let forms = [
                text.as_bytes().to_vec(),
                BASE64.encode(text.as_bytes()).into(),
                BASE64.encode(format!("{text}\n").as_bytes()).into(),
                HEXLOWER_PERMISSIVE.encode(text.as_bytes()).into(),
            ];
            assert!(forms.iter().all(|form| check(form).is_err()), "{text}");
            let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
            assert!(!text.is_ascii() || check(&utf16).is_err(), "{text}");
        }
        assert!(check(&Vec::from_iter(100..200)).is_err());
    }

    #[test]
    fn random_bytes_pass_as_they_are_in_base64_and_in_hexadecimal() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in [16, 32, 32, 32, 48, 64].repeat(3000) {
            let bytes: Vec<_> = (0..length).map(|_| random.u8(..)).collect();
            let texts = [BASE64.encode(&bytes), HEXLOWER_PERMISSIVE.encode(&bytes)];
            assert!(check(&bytes).is_ok(), "{bytes:?}");
            assert!(texts.iter().all(|text| check(text.as_bytes()).is_ok()), "{texts:?}");
        }
    }

    #[test]
    fn no_bytes_upset_the_estimate() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let alphabet = [&b"0a=\n"[..], b"3Aw=\0 ", b"\xff\xfe\0\xd0\xb0"][random.usize(..3)];
            let pick = |_| *random.choice(alphabet).unwrap();
            let secret: Vec<_> = (0..11).map(pick).collect();
            assert!(check(&secret[..random.usize(..12)]).is_err());
        }
    }
}
