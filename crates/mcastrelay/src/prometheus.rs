//! A status in Prometheus's text format.
//!
//! Labels need no escaping: names and addresses cannot hold a quote, a backslash or a line end.

use crate::status::Tally;
use crate::{Datapath, GroupTraffic, Loss, Neighbour, Status};
use std::fmt::Write;

#[derive(Default)]
struct Page(String);

impl Page {
    /// Adds a family of samples, each with its labels. A name that ends in `_total` is a counter's.
    fn add(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ =
            writeln!(self.0, "# HELP mcastrelay_{name} {help}\n# TYPE mcastrelay_{name} {kind}");
        for (labels, value) in samples {
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            let _ = writeln!(self.0, "mcastrelay_{name}{labels} {value}");
        }
    }

    fn add_one(&mut self, name: &str, help: &str, value: u64) {
        self.add(name, help, [(String::new(), value as f64)]);
    }
}

fn labels(tunnel: &Neighbour) -> String {
    format!(r#"peer="{}",address="{}""#, tunnel.name, tunnel.address)
}

fn add_relay(page: &mut Page, status: &Status) {
    let counters = &status.counters;
    let stands_by = status.lan.as_ref().is_some_and(|lan| !lan.is_forwarder);
    let about = format!(r#"name="{}",version="{}""#, status.name, env!("CARGO_PKG_VERSION"));
    page.add("info", "The relay's name and version.", [(about, 1.0)]);
    for (name, help, value) in [
        ("healthy", "Whether it has no problem.", status.problem.is_none().into()),
        ("stable", "Whether its neighbourhood is at rest.", status.stable.into()),
        ("warnings", "What is amiss, but stops no stream.", status.warnings.len() as u64),
        ("standing_by", "Whether another relay forwards for its LAN.", stands_by.into()),
        ("children", "Peers below it.", status.children.len() as u64),
        ("neighbour_changes_total", "Neighbours that came or went.", status.changes),
        ("originated_packets_total", "Packets that entered the overlay here.", counters.originated),
        ("delivered_packets_total", "Packets that left the overlay here.", counters.delivered),
        ("forwarded_packets_total", "Copies put into tunnels.", counters.forwarded),
        ("data_sent_bytes_total", "UDP payload of data, resent or not.", counters.data_sent.bytes),
        ("control_sent_bytes_total", "UDP payload of control.", counters.control_sent.bytes),
        ("resent_datagrams_total", "Datagrams sent again.", counters.resent.datagrams),
        ("recovered_datagrams_total", "Datagrams that came when resent.", counters.recovered),
        ("refused_resends_total", "Requests beyond the share.", counters.resends_refused),
    ] {
        page.add_one(name, help, value);
    }
    let drops = status.drops.iter();
    let drops = drops.map(|(reason, count)| (format!(r#"reason="{reason}""#), *count as f64));
    page.add("drops_total", "What was not passed on.", drops);
}

fn add_tunnels(page: &mut Page, status: &Status) {
    let mut add = |name, help, value: fn(&Neighbour) -> Option<f64>| {
        let samples =
            status.neighbours().filter_map(|tunnel| Some((labels(tunnel), value(tunnel)?)));
        page.add(name, help, samples);
    };
    add("tunnel_round_trip_seconds", "The round trip of the latest beats.", |tunnel| {
        Some(f64::from(tunnel.round_trip_us) / 1e6)
    });
    add("tunnel_silent_seconds", "The time since the neighbour was heard.", |tunnel| {
        Some(tunnel.silent_ms as f64 / 1e3)
    });
    add("tunnel_mtu_bytes", "The longest IP packet known to pass.", |tunnel| {
        tunnel.mtu.map(Into::into)
    });
    add("tunnel_key_renewals_total", "How often its keys were renewed.", |tunnel| {
        Some(tunnel.key_renewals as f64)
    });
    add("tunnel_in_kernel", "Whether the kernel copies its packets.", |tunnel| {
        Some(u8::from(tunnel.datapath == Datapath::Kernel).into())
    });
    let mut add = |name, help, count: fn(Loss) -> u64| {
        let ways = status.neighbours().flat_map(|tunnel| {
            [("in", Some(tunnel.inbound)), ("out", tunnel.outbound)].map(|(way, loss)| {
                Some((format!(r#"{},direction="{way}""#, labels(tunnel)), count(loss?) as f64))
            })
        });
        page.add(name, help, ways.flatten());
    };
    add("tunnel_received_datagrams_total", "Datagrams that arrived.", |loss| loss.received);
    // A counter must never fall, and this does when a datagram was only overtaken.
    add("tunnel_missing_datagrams", "Datagrams that have not arrived.", |loss| loss.lost);
    add("tunnel_expected_datagrams_total", "Datagrams up to the last that arrived.", |loss| {
        loss.received.saturating_add(loss.lost)
    });
}

fn add_groups(page: &mut Page, status: &Status) {
    let mut add = |name, help, count: fn(&GroupTraffic) -> u64| {
        let each = status.groups.iter();
        page.add(
            name,
            help,
            each.map(|traffic| (format!(r#"group="{}""#, traffic.group), count(traffic) as f64)),
        );
    };
    add("group_packets_total", "Packets of a group that came to this relay.", |traffic| {
        traffic.packets
    });
    add("group_bytes_total", "Their bytes, with IP headers.", |traffic| traffic.bytes);
}

fn add_limits(page: &mut Page, status: &Status) {
    let mut add = |name, help, count: fn(Tally) -> u64| {
        let outcomes = status.limits.iter().flat_map(|limit| {
            [("passed", limit.passed), ("dropped", limit.dropped)].map(|(outcome, tally)| {
                (format!(r#"prefix="{}",outcome="{outcome}""#, limit.prefix), count(tally) as f64)
            })
        });
        page.add(name, help, outcomes);
    };
    add("limit_packets_total", "Packets that a limit has judged.", |tally| tally.packets);
    add("limit_bytes_total", "Their bytes, with IP headers.", |tally| tally.bytes);
}

pub fn exposition(status: &Status) -> String {
    let mut page = Page::default();
    add_relay(&mut page, status);
    add_tunnels(&mut page, status);
    add_groups(&mut page, status);
    add_limits(&mut page, status);
    page.0
}
