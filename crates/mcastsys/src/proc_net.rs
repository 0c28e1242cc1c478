//! The kernel's tables and counters of this network namespace, from /proc/net.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// A table that the kernel lacks, such as those of IPv6, is empty.
fn read(table: &str) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(1 << 13);
    match std::fs::File::open(format!("/proc/net/{table}")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        file => _ = file?.read_to_end(&mut bytes)?,
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.split_whitespace().collect())
}

/// Reads an address that is written as one number.
fn address_of_number(hex: &str) -> Option<IpAddr> {
    match hex.strip_prefix("0x") {
        Some(hex) => Some(Ipv4Addr::from_bits(u32::from_str_radix(hex, 16).ok()?).into()),
        None => Some(Ipv6Addr::from_bits(u128::from_str_radix(hex, 16).ok()?).into()),
    }
}

/// Reads an address that is written as words in this machine's byte order.
fn address_of_words(hex: &str) -> Option<IpAddr> {
    let word = |start| u32::from_str_radix(hex.get(start..start + 8)?, 16).ok();
    let words = (0..hex.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?;
    let bytes: Vec<u8> = words.into_iter().flat_map(u32::to_ne_bytes).collect();
    let ipv4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    ipv4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()
}

/// A group on one interface.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Joined {
    pub sockets: u32,
    /// For each source that a socket has named: how many include it, and how many exclude it.
    pub sources: BTreeMap<IpAddr, (u32, u32)>,
}

/// By group and by the interface's index.
pub type JoinedGroups = BTreeMap<(IpAddr, u32), Joined>;

/// Returns the group, the interface and the number of sockets of each row of `igmp` or `igmp6`.
fn parse_groups(text: &str) -> Vec<(IpAddr, u32, u32)> {
    let mut interface = 0;
    let entry = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        // In IPv4's table, an interface's line is followed by an indented one for each group.
        if line.starts_with('\t') {
            return Some((address_of_words(words[0])?, interface, words.get(1)?.parse().ok()?));
        }
        interface = words.first()?.parse().ok()?;
        let group = words.get(2).filter(|hex| hex.len() == 32)?;
        Some((address_of_number(group)?, interface, words.get(3)?.parse().ok()?))
    };
    text.lines().filter_map(entry).collect()
}

fn add_source(groups: &mut JoinedGroups, row: &[&str]) -> Option<()> {
    let [interface, _, group, source, including, excluding] = row else { return None };
    let joined = groups.get_mut(&(address_of_number(group)?, interface.parse().ok()?))?;
    let counts = (including.parse().ok()?, excluding.parse().ok()?);
    joined.sources.insert(address_of_number(source)?, counts);
    Some(())
}

/// Returns which of these groups the host has joined.
pub fn joined_groups(among: &[IpAddr]) -> io::Result<JoinedGroups> {
    let mut groups = JoinedGroups::new();
    for (is_ipv4, of_groups, of_sources) in
        [(true, "igmp", "mcfilter"), (false, "igmp6", "mcfilter6")]
    {
        if !among.iter().any(|group| group.is_ipv4() == is_ipv4) {
            continue;
        }
        let before = groups.len();
        for (group, interface, sockets) in parse_groups(&read(of_groups)?) {
            if among.contains(&group) {
                groups.insert((group, interface), Joined { sockets, ..Joined::default() });
            }
        }
        if groups.len() > before {
            rows(&read(of_sources)?).for_each(|row| _ = add_source(&mut groups, &row));
        }
    }
    Ok(groups)
}

/// Returns the version of IGMP that the host speaks on an interface, if it has any group there.
pub fn igmp_version(interface: u32) -> Option<u8> {
    let version = |row: Vec<&str>| {
        row.first().filter(|index| index.parse() == Ok(interface))?;
        row.last()?.strip_prefix('V')?.parse().ok()
    };
    rows(&read("igmp").ok()?).find_map(version)
}

/// Returns the local address of each UDP socket that has one.
pub fn udp_sockets() -> io::Result<Vec<SocketAddr>> {
    let local = |row: Vec<&str>| {
        let (address, port) = row.get(1)?.split_once(':')?;
        Some(SocketAddr::new(address_of_words(address)?, u16::from_str_radix(port, 16).ok()?))
    };
    Ok(rows(&(read("udp")? + &read("udp6")?)).filter_map(local).collect())
}

/// Says whether iptables has tables of its old kind, which nftables does not list.
pub fn has_legacy_firewall() -> bool {
    let has_tables = |list| read(list).is_ok_and(|names| !names.is_empty());
    ["ip_tables_names", "ip6_tables_names"].into_iter().any(has_tables)
}

/// Returns a number below /proc/sys/net.
pub fn setting(name: &str) -> Option<u32> {
    std::fs::read_to_string(format!("/proc/sys/net/{name}")).ok()?.trim().parse().ok()
}

/// Returns the protocols' counters by the names that `nstat` gives them, such as `UdpInErrors`.
pub fn counters() -> io::Result<HashMap<String, u64>> {
    let (ipv4, ipv6) = (read("snmp")? + &read("netstat")?, read("snmp6")?);
    let mut found = HashMap::new();
    let mut add = |name, value: &str| found.extend(value.parse().ok().map(|value| (name, value)));
    for pair in rows(&ipv4).collect::<Vec<_>>().chunks_exact(2) {
        for (name, value) in pair[0].iter().zip(&pair[1]).skip(1) {
            add(format!("{}{name}", pair[0][0].trim_end_matches(':')), value);
        }
    }
    for row in rows(&ipv6) {
        if let [name, value] = row[..] {
            add(name.into(), value);
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_read_with_their_interfaces_in_both_families() {
        let hex = format!("{:08X}", u32::from_ne_bytes([239, 1, 1, 3]));
        let text = format!(
            "Idx\tDevice    : Count Querier\tGroup    Users Timer\tReporter\n\
            7\ta-long-name0:     2      V3\n\t\t\t\t{hex}     2 0:00000000\t\t0\n\
            9    eth0            ff0e0000000000000000000000000001     1 00000004 0\n"
        );
        let [ipv4, ipv6] = ["239.1.1.3", "ff0e::1"].map(|text| text.parse().unwrap());
        assert_eq!(parse_groups(&text), [(ipv4, 7, 2), (ipv6, 9, 1)]);
    }
}
