//! Who may ask, and for how much.

use crate::control::{Proposal, Way};
use crate::datagram::endpoint::Endpoint;
use crate::datagram::packet::MAX_COUNT;
use crate::stats::INTERVALS;
use clap::value_parser;
use ipnet::IpNet;
use mcastsys::units;
use std::net::IpAddr;
use std::time::Duration;

fn network(text: &str) -> Result<IpNet, String> {
    let found = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    found.or(Err("expected an address, or a network such as 192.0.2.0/24".into()))
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// Serve only clients in these networks, such as 192.0.2.0/24 [default: all]
    #[arg(long, value_name = "NETWORK", value_delimiter = ',', value_parser = network)]
    allow: Vec<IpNet>,
    /// The longest test
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = units::duration)]
    pub max_duration: Duration,
    /// TCP connections at once
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub max_connections: u32,
    /// Tests of UDP, echo and media at once
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u32).range(..=4096))]
    max_sessions: u32,
    /// Packets in one such test. Each that is received takes 24 bytes of disk
    #[arg(long, value_name = "N", default_value_t = 20_000_000, value_parser = value_parser!(u32).range(1..=MAX_COUNT as i64))]
    max_packets: u32,
    /// The fastest media stream
    #[arg(long, value_name = "RATE", default_value = "1gbit", value_parser = units::bits_per_second)]
    max_rate: f64,
    /// Groups that one test may have it join
    #[arg(long, value_name = "N", default_value_t = 1024)]
    max_groups: u32,
}

fn within<T: PartialOrd + std::fmt::Display>(
    asked: T,
    limit: T,
    unit: &str,
    flag: &str,
) -> Result<(), String> {
    if asked <= limit {
        Ok(())
    } else {
        Err(format!("{asked} {unit} is past its limit of {limit} (--{flag})"))
    }
}

impl Limits {
    /// Checks a proposal against the limits, given the connections and sessions that are running.
    pub fn check(
        &self,
        proposal: &Proposal,
        client: IpAddr,
        connections: usize,
        sessions: u32,
    ) -> Result<(), String> {
        if !self.allow.is_empty() && !self.allow.iter().any(|network| network.contains(&client)) {
            return Err(format!("{client} is not among the clients that it serves (--allow)"));
        }
        let lasts =
            |seconds: f64| within(seconds, self.max_duration.as_secs_f64(), "s", "max-duration");
        let require = |is_sound: bool| {
            is_sound.then_some(()).ok_or("the proposal makes no sense".to_string())
        };
        within(connections + 1, self.max_connections as usize, "connections", "max-connections")?;
        if !matches!(proposal, Proposal::Tcp(_)) {
            within(sessions + 1, self.max_sessions, "tests at once", "max-sessions")?;
        }
        match proposal {
            Proposal::Echo => Ok(()),
            Proposal::Tcp(terms) => {
                require(terms.is_sound())?;
                lasts(
                    terms
                        .duration
                        .filter(|_| terms.transfer.is_none())
                        .unwrap_or_default()
                        .as_secs_f64(),
                )
            }
            Proposal::Udp(terms) => {
                let (groups, reading) = (terms.analysis.groups, terms.analysis.reading);
                require(
                    terms.duration_s >= 0.0
                        && reading.interval.is_none_or(|interval| INTERVALS.contains(&interval)),
                )?;
                match terms.way {
                    Way::Group { first, .. } => {
                        within(groups, self.max_groups, "groups", "max-groups")?;
                        require(
                            first.ip().is_multicast()
                                && Endpoint::Ip(first).check_groups(groups).is_ok(),
                        )?;
                    }
                    _ if groups != 1 => return Err("--groups needs a --group".into()),
                    _ => {}
                }
                within(terms.count, self.max_packets, "packets", "max-packets")?;
                lasts(terms.duration_s.max(reading.wait.as_secs_f64()))
            }
            Proposal::Media(terms) => {
                let shape = terms.shape()?;
                within(terms.bit_rate, self.max_rate, "bit/s", "max-rate")?;
                within(shape.frames * shape.pieces, self.max_packets, "packets", "max-packets")?;
                lasts(f64::from(terms.frames) / terms.frame_rate)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;

    #[derive(Parser)]
    struct Cli {
        #[command(flatten)]
        limits: Limits,
    }

    const PROPOSALS: [&str; 3] = [
        r#"{"tcp":{"pattern":"pull","transfer":5,"block":[1,9],"verify":true,"rate_bps":80,"window":9,"duration":{"secs":1,"nanos":0},"timeout":{"secs":9,"nanos":0},"gap":{"secs":1,"nanos":0}}}"#,
        r#"{"udp":{"stream":1,"count":9,"duration_s":1,"way":{"group":{"first":"239.1.1.1:5","source":null}},"analysis":{"reading":{"wait":{"secs":2,"nanos":0},"interval":{"secs":1,"nanos":0}},"groups":2},"acks":true,"gro":false}}"#,
        r#"{"media":{"bit_rate":800000,"frame_rate":50,"frames":9,"datagram_bytes":1400}}"#,
    ];

    #[test]
    fn no_number_in_a_proposal_upsets_the_check_or_slips_past_a_limit() {
        let numbers = [
            "0",
            "1",
            "-1",
            "0.001",
            "1e-300",
            "1e300",
            "65536",
            "4294967295",
            "18446744073709551615",
            "null",
        ];
        let (limits, mut random, mut admitted) =
            (Cli::parse_from(["server"]).limits, fastrand::Rng::with_seed(1), 0);
        for _ in 0..100_000 {
            let mut text = random.choice(PROPOSALS).unwrap().to_string();
            for _ in 0..random.u8(..4) {
                let from = random.usize(..text.len());
                if let Some(start) =
                    text[from..].find(|c: char| c.is_ascii_digit()).map(|offset| offset + from)
                {
                    let end = start + text[start..].find(|c: char| !c.is_ascii_digit()).unwrap();
                    text.replace_range(start..end, random.choice(numbers).unwrap());
                }
            }
            let Ok(proposal) = serde_json::from_str(&text) else { continue };
            if limits.check(&proposal, [127, 0, 0, 1].into(), 0, 0).is_ok() {
                admitted += 1;
                match proposal {
                    Proposal::Udp(terms) => {
                        assert!(
                            terms.count <= 20_000_000
                                && (1..=1024).contains(&terms.analysis.groups)
                        )
                    }
                    Proposal::Media(terms) => assert!(
                        terms.bit_rate <= 1e9
                            && f64::from(terms.frames) / terms.frame_rate <= 3600.0
                    ),
                    Proposal::Tcp(terms) => {
                        assert!(terms.block.0 > 0 && terms.gap > Duration::ZERO)
                    }
                    Proposal::Echo => {}
                }
            }
        }
        assert!((20_000..90_000).contains(&admitted), "{admitted}");
    }
}
