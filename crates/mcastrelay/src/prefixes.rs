//! Ranges of groups, as flags give them.

use ipnet::IpNet;
use mcastrelay::Limit;
use mcastsys::units;
use std::net::IpAddr;

/// Parses a range of groups, or a single one.
pub fn prefix(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let prefix = parsed.or(Err("expected a prefix such as 239.0.0.0/8 or ff0e::/16"))?;
    if !prefix.network().is_multicast() || !prefix.broadcast().is_multicast() {
        return Err("it must be multicast: within 224.0.0.0/4 or ff00::/8".into());
    }
    if prefix != prefix.trunc() {
        return Err(format!("it has bits beyond its length. Did you mean {}?", prefix.trunc()));
    }
    Ok(prefix)
}

pub fn limit(text: &str) -> Result<Limit, String> {
    let (groups, rate) =
        text.split_once('=').ok_or("expected PREFIX=RATE, such as 239.1.0.0/16=20mbit")?;
    Ok(Limit { prefix: prefix(groups)?, bits_per_second: units::bits_per_second(rate)? as u64 })
}
