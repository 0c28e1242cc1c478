//! Refuses keys that could be guessed offline, where one recorded datagram tests each guess.
//!
//! No program can see how a key was chosen. This one estimates how many bits it would take to
//! describe the key. It gives no credit for repeats and runs, and none for text that reads like words.

use data_encoding::{BASE64, HEXLOWER_PERMISSIVE};

/// Sixteen random bytes pass, with room for what looks like a pattern by chance.
const MIN_BITS: f64 = 96.0;
const MIN_BYTES: usize = 16;
const KEYBOARD: &[u8] = b"qwertyuiopasdfghjklzxcvbnm";
/// About how many of a thousand letters of English are a, b, c and so on.
const LETTERS: [u8; 26] = [
    80, 15, 30, 40, 125, 22, 20, 50, 72, 2, 7, 42, 25, 70, 75, 20, 1, 62, 65, 90, 28, 10, 18, 2,
    18, 1,
];
/// Small letters, capitals, digits and the usual signs.
const KIND_SIZES: [f64; 4] = [26.0, 26.0, 10.0, 8.0];
/// In what people type: the chance of each of those kinds, after one of each.
const NEXT_KIND: [[f64; 4]; 4] = [
    [0.76, 0.12, 0.04, 0.08],
    [0.55, 0.37, 0.03, 0.05],
    [0.10, 0.08, 0.72, 0.10],
    [0.45, 0.35, 0.17, 0.03],
];

/// Says whether the byte at `place` goes on with a repeat, or with a run such as "1234" or "asdf".
fn is_predictable(bytes: &[u8], place: usize) -> bool {
    let Some(last_three @ [first, second, third]) = bytes.get(place.saturating_sub(2)..=place)
    else {
        return false;
    };
    let has_them = |bytes: &[u8]| bytes.windows(3).any(|three| three == last_three);
    second.wrapping_sub(*first) == third.wrapping_sub(*second)
        || has_them(&bytes[..place])
        || has_them(KEYBOARD)
}

fn unpredictable_count(bytes: &[u8]) -> f64 {
    (0..bytes.len()).filter(|place| !is_predictable(bytes, *place)).count() as f64
}

fn kind_of(character: u8) -> usize {
    let tests = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
    tests.iter().position(|test| test(&character)).unwrap_or(3)
}

/// Returns the bits that text takes to describe for someone who expects words.
fn bits_as_words(text: &[u8]) -> f64 {
    let (mut bits, mut before) = (0.0, 3);
    let is_all_capitals = !text.iter().any(u8::is_ascii_lowercase);
    let text = if is_all_capitals { text.to_ascii_lowercase() } else { text.into() };
    let has_kind = |kind: &usize| text.iter().any(|character| kind_of(*character) == *kind);
    for &character in &text {
        let kind = kind_of(character);
        let within_kind = match character.to_ascii_lowercase() {
            letter @ b'a'..=b'z' => f64::from(LETTERS[usize::from(letter - b'a')]) / 1000.0,
            _ => 1.0 / KIND_SIZES[kind],
        };
        // Only the kinds that the text has are expected, as they are of a random one.
        let chance_of_any: f64 = (0..4).filter(has_kind).map(|any| NEXT_KIND[before][any]).sum();
        bits -= (NEXT_KIND[before][kind] / chance_of_any * within_kind).log2();
        before = kind;
    }
    bits
}

fn bits_of_text(text: &[u8]) -> f64 {
    let is_used = |kind: &usize| text.iter().any(|character| kind_of(*character) == *kind);
    let bits_each = (0..4).filter(is_used).map(|kind| KIND_SIZES[kind]).sum::<f64>().log2();
    // A saying and a row of random words look alike, so neither counts.
    let is_words = !text.iter().all(u8::is_ascii_graphic)
        || bits_as_words(text) < bits_each * text.len() as f64;
    if is_words { 0.0 } else { bits_each * unpredictable_count(text) }
}

fn is_text(bytes: &[u8]) -> bool {
    std::str::from_utf8(bytes)
        .is_ok_and(|text| text.chars().all(|c| !c.is_control() || c.is_whitespace()))
}

/// Returns the bits of a key as it is written, or of what it stands for in hexadecimal or base64.
fn bits(secret: &[u8]) -> f64 {
    if !is_text(secret) {
        return 8.0 * unpredictable_count(secret);
    }
    let text = secret.trim_ascii();
    let digits: Vec<u8> = text.iter().copied().filter(|character| *character != b'-').collect();
    let is_decimal = digits.iter().all(u8::is_ascii_digit);
    match (HEXLOWER_PERMISSIVE.decode(&digits), BASE64.decode(text)) {
        _ if digits.is_empty() => 0.0,
        (Ok(bytes), _) if !is_decimal => bits(&bytes),
        (_, Ok(bytes)) if text.ends_with(b"=") => bits(&bytes),
        // It may be the one, or a word that is so by chance.
        (Ok(bytes), _) | (_, Ok(bytes)) => bits(&bytes).min(bits_of_text(text)),
        _ => bits_of_text(text),
    }
}

/// Says whether bytes are most likely text in another encoding than UTF-8, or with a stray key in it.
fn is_nearly_text(secret: &[u8]) -> bool {
    let printable = secret.iter().filter(|byte| matches!(byte, b' '..=b'~' | 0)).count();
    !is_text(secret) && 4 * printable > 3 * secret.len()
}

pub fn check(secret: &[u8]) -> Result<(), String> {
    match bits(secret) >= MIN_BITS && secret.len() >= MIN_BYTES && !is_nearly_text(secret) {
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
            "MyCompany-Multicast-Relay-Production-Key-2027",
            "ThisIsMyVerySecretKeyForTheRelay1234567890ab",
            "THIS_IS_THE_SHARED_SECRET_OF_ALL_OUR_SITES",
            "DasIstDerGeheimeSchluesselFuerAlleStandorte",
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
            let forms = [
                text.as_bytes().to_vec(),
                BASE64.encode(text.as_bytes()).into(),
                BASE64.encode(format!("{text}\n").as_bytes()).into(),
                HEXLOWER_PERMISSIVE.encode(text.as_bytes()).into(),
            ];
            assert!(forms.iter().all(|form| check(form).is_err()), "{text}");
        }
        let other_encodings: [&[u8]; 3] = [
            b"Gr\xfc\xdfe aus M\xfcnchen an alle",
            b"mypassword123456\x1b[D",
            b"s\0e\0c\0r\0e\0t\0w\0o\0r\0d\0",
        ];
        assert!(other_encodings.iter().all(|bytes| check(bytes).is_err()));
        assert!(check(&Vec::from_iter(100..200)).is_err());
    }

    /// Returns how many of 3,000 keys of that many random bytes are refused in that form.
    fn refused(length: usize, encode: impl Fn(&[u8]) -> Vec<u8>) -> usize {
        let mut random = fastrand::Rng::with_seed(length as u64);
        let mut key = || encode(&(0..length).map(|_| random.u8(..)).collect::<Vec<_>>());
        (0..3000).filter(|_| check(&key()).is_err()).count()
    }

    #[test]
    fn random_bytes_pass_in_hexadecimal_and_in_padded_base64() {
        for length in [16, 20, 32, 64] {
            assert_eq!(refused(length, |bytes| BASE64.encode(bytes).into()), 0);
            assert_eq!(refused(length, |bytes| HEXLOWER_PERMISSIVE.encode(bytes).into()), 0);
        }
    }

    #[test]
    fn other_random_keys_seldom_look_like_words_by_chance() {
        let base64 = |bytes: &[u8]| BASE64.encode(bytes).into();
        let found = [refused(18, base64), refused(24, base64), refused(48, base64)];
        assert!(found[0] < 15 && found[1] < 5 && found[2] == 0, "{found:?}");
        let found = [refused(16, <[u8]>::to_vec), refused(32, <[u8]>::to_vec)];
        assert!(found[0] < 10 && found[1] == 0, "{found:?}");
        // As Ansible makes the key of a run on physical hosts.
        let alphabet: Vec<u8> =
            (b'0'..=b'z').filter(|it| it.is_ascii_alphanumeric()).chain(*b".,:-_").collect();
        let pick = |byte: &u8| alphabet[usize::from(*byte) % alphabet.len()];
        assert_eq!(refused(64, |bytes| bytes.iter().map(pick).collect()), 0);
    }

    #[test]
    fn no_bytes_upset_the_estimate() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let alphabet = [&b"0a=\n"[..], b"3Aw=\0 ", b"\xff\xfe\0\xd0\xb0"][random.usize(..3)];
            let pick = |_| *random.choice(alphabet).unwrap();
            let secret: Vec<_> = (0..40).map(pick).collect();
            assert!(bits(&secret[..random.usize(..40)]) <= 8.0 * 40.0);
        }
    }
}
