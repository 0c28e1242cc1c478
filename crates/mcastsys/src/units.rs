//! Parsers for flags that carry a unit.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

const MAX_SECONDS: f64 = 30.0 * 86_400.0;

fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let text = text.trim().to_lowercase();
    // From the end, since a number may have an exponent.
    let (number, unit) = text.split_at(text.rfind(|c: char| c.is_ascii_digit() || c == '.')? + 1);
    let (_, factor) = units.iter().find(|(name, _)| *name == unit.trim())?;
    Some(number.parse::<f64>().ok().filter(|value| value.is_sign_positive())? * factor)
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let units =
        [("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("h", 3600.0)];
    match quantity(text, &units) {
        Some(seconds) if seconds <= MAX_SECONDS => Ok(Duration::from_secs_f64(seconds)),
        Some(_) => Err("the longest time allowed is 30 days".into()),
        None => Err("expected a time with its unit (us, ms, s, min or h), such as 500ms".into()),
    }
}

/// Parses a time that may be negative, and returns nanoseconds.
pub fn offset_ns(text: &str) -> Result<i64, String> {
    let size = duration(text.trim().trim_start_matches(['-', '+']))?.as_nanos() as i64;
    Ok(if text.trim().starts_with('-') { -size } else { size })
}

pub fn time_in(
    range: RangeInclusive<Duration>,
) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| match duration(text)? {
        time if range.contains(&time) => Ok(time),
        _ => Err(format!("expected a time from {:?} to {:?}", range.start(), range.end())),
    }
}

/// Takes "Mbps" as it is rightly spelt. tc reads "mbps" as megabytes, and "MBps" means them.
pub fn bits_per_second(text: &str) -> Result<f64, String> {
    let units = [("bit", 1.0), ("kbit", 1e3), ("mbit", 1e6), ("gbit", 1e9)];
    let text = text.trim();
    let stem = text.strip_suffix("bps").or(text.strip_suffix("b/s"));
    let rate = match stem.filter(|stem| !stem.ends_with(['m', 'g'])) {
        Some(stem) => quantity(&format!("{stem}bit"), &units),
        None => quantity(text.trim_end_matches("/s"), &units),
    };
    rate.filter(|bps| (8.0..=1e12).contains(bps))
        .ok_or("expected a rate from 8bit to 1000gbit with its unit (bit, kbit, mbit, gbit), such as 25mbit or 25Mbps".into())
}

pub fn bytes(text: &str) -> Result<u64, String> {
    let units = [
        ("b", 1.0),
        ("kb", 1e3),
        ("mb", 1e6),
        ("gb", 1e9),
        ("tb", 1e12),
        ("kib", 1024.0),
        ("mib", 1024f64.powi(2)),
        ("gib", 1024f64.powi(3)),
        ("tib", 1024f64.powi(4)),
    ];
    let size = quantity(text, &units).or_else(|| quantity(&format!("{text}b"), &units[..1]));
    let size = size.filter(|size| (1.0..=1e15).contains(size)).map(|size| size.round() as u64);
    size.ok_or("expected a number of bytes, such as 1400, 64KiB or 1GB".into())
}

pub fn endpoint(text: &str) -> Result<SocketAddr, String> {
    match text.parse::<SocketAddr>() {
        Ok(address) if address.port() != 0 => Ok(address),
        Ok(_) => Err("the port must be 1 to 65535".into()),
        Err(_) => Err("expected ADDRESS:PORT, such as 224.1.2.3:5000 or [ff0e::1]:5000".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_rates_and_offsets() {
        assert_eq!(["1400", "64KiB", "1.5 MB"].map(bytes), [Ok(1400), Ok(65_536), Ok(1_500_000)]);
        assert_eq!(["25mbit", "2.5 Gbit/s"].map(bits_per_second), [Ok(25e6), Ok(2.5e9)]);
        assert_eq!(["100Mbps", "64 kb/s"].map(bits_per_second), [Ok(1e8), Ok(64e3)]);
        assert_eq!(duration("1e-03ms"), Ok(Duration::from_micros(1)));
        assert_eq!(offset_ns("-1.5ms"), Ok(-1_500_000));
        assert!(["0", "64k", "", "-1"].iter().all(|bad| bytes(bad).is_err()));
        assert!(
            ["25", "25mbps", "25MBps", "25MB/s", "0bit"]
                .iter()
                .all(|bad| bits_per_second(bad).is_err())
        );
    }

    #[test]
    fn durations_need_a_unit_and_a_sane_size() {
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("250 MS"), Ok(Duration::from_millis(250)));
        for bad in ["5", "", "s", "-1s", "1e400s", "nans", "9999999999999999999999h", "1,5s"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}
