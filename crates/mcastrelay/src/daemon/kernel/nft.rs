//! The part of nftables' netlink language that the kernel path speaks.
//!
//! The crates for it need libnftnl or clang, or lack named counters, `dup` and `fwd`. The numbers
//! are those of linux/netfilter/nf_tables.h.

use ipnet::IpNet;
use mcastrelay::packets::octets;
use mcastsys::netlink::{self, Attribute, Message, Netlink, bytes, find, nested, text};
use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NlasIterator};
use nix::libc;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

const SUBSYSTEM: u16 = libc::NFNL_SUBSYS_NFTABLES as u16;
const NFT_MSG_NEWOBJ: i32 = 18;
const NFT_MSG_GETOBJ: i32 = 19;
const NFT_MSG_DELOBJ: i32 = 20;
const NF_NETDEV_EGRESS: i32 = 1;
const NFT_TABLE_F_OWNER: u32 = 2;
const NFT_OBJECT_COUNTER: u32 = 1;
/// The first of the registers of 4 bytes. A longer value runs on into the next ones.
const REGISTER: u32 = libc::NFT_REG32_00 as u32;

fn number(kind: u16, value: u32) -> Attribute {
    bytes(kind, value.to_be_bytes())
}

fn data(kind: u16, value: &[u8]) -> Attribute {
    nested(kind, &[bytes(1, value)])
}

/// Some bytes of a packet.
#[derive(Clone, Copy)]
pub struct Field {
    base: i32,
    offset: u32,
    length: u32,
}

impl Field {
    pub const fn ethernet(offset: u32, length: u32) -> Self {
        Self { base: libc::NFT_PAYLOAD_LL_HEADER, offset, length }
    }

    pub const fn ip(offset: u32, length: u32) -> Self {
        Self { base: libc::NFT_PAYLOAD_NETWORK_HEADER, offset, length }
    }

    pub const fn transport(offset: u32, length: u32) -> Self {
        Self { base: libc::NFT_PAYLOAD_TRANSPORT_HEADER, offset, length }
    }

    pub const fn source(is_ipv4: bool) -> Self {
        if is_ipv4 { Self::ip(12, 4) } else { Self::ip(8, 16) }
    }

    pub const fn destination(is_ipv4: bool) -> Self {
        if is_ipv4 { Self::ip(16, 4) } else { Self::ip(24, 16) }
    }
}

fn verdict(code: i32, chain: Option<&str>) -> Attribute {
    let parts = [Some(number(1, code as u32)), chain.map(|chain| text(2, chain))];
    nested(2, &parts.into_iter().flatten().collect::<Vec<_>>())
}

/// Steps that work on one value. A test that fails, or a field that is missing, ends the rule.
#[derive(Default, Clone)]
pub struct Rule(Vec<Attribute>);

pub fn rule() -> Rule {
    Rule::default()
}

impl Rule {
    fn step(mut self, name: &str, attributes: &[Attribute]) -> Self {
        self.0.push(nested(1, &[text(1, name), nested(2, attributes)]));
        self
    }

    pub fn then(mut self, rest: &Rule) -> Self {
        self.0.extend_from_slice(&rest.0);
        self
    }

    fn payload(self, register: Attribute, Field { base, offset, length }: Field) -> Self {
        self.step(
            "payload",
            &[register, number(2, base as u32), number(3, offset), number(4, length)],
        )
    }

    pub fn load(self, field: Field) -> Self {
        self.payload(number(1, REGISTER), field)
    }

    /// Makes the value those two fields, one after the other.
    pub fn load_both(self, first: Field, second: Field) -> Self {
        self.load(first).payload(number(1, REGISTER + first.length / 4), second)
    }

    pub fn store(self, field: Field) -> Self {
        self.payload(number(5, REGISTER), field)
    }

    /// Loads a fact about the packet, by its `NFT_META_` key.
    pub fn meta(self, key: i32) -> Self {
        self.step("meta", &[number(1, REGISTER), number(2, key as u32)])
    }

    pub fn constant(self, value: &[u8]) -> Self {
        self.step("immediate", &[number(1, REGISTER), data(2, value)])
    }

    pub fn set_mark(self, mark: u32) -> Self {
        let key = number(2, libc::NFT_META_MARK as u32);
        self.constant(&mark.to_ne_bytes()).step("meta", &[key, number(3, REGISTER)])
    }

    /// Keeps the bits of `mask`, and then flips those of `flip`.
    pub fn bits(self, mask: &[u8], flip: &[u8]) -> Self {
        let (from, to, length) = (number(1, REGISTER), number(2, REGISTER), mask.len() as u32);
        self.step("bitwise", &[from, to, number(3, length), data(4, mask), data(5, flip)])
    }

    fn compare(self, operator: i32, value: &[u8]) -> Self {
        self.step("cmp", &[number(1, REGISTER), number(2, operator as u32), data(3, value)])
    }

    pub fn equals(self, value: &[u8]) -> Self {
        self.compare(libc::NFT_CMP_EQ, value)
    }

    pub fn differs_from(self, value: &[u8]) -> Self {
        self.compare(libc::NFT_CMP_NEQ, value)
    }

    pub fn within(self, range: RangeInclusive<u8>) -> Self {
        self.compare(libc::NFT_CMP_GTE, &[*range.start()])
            .compare(libc::NFT_CMP_LTE, &[*range.end()])
    }

    /// Passes if the packet's destination is in that range.
    pub fn goes_to(self, prefix: IpNet) -> Self {
        let mask = octets(prefix.netmask());
        let masked = self
            .load(Field::destination(prefix.addr().is_ipv4()))
            .bits(&mask, &vec![0; mask.len()]);
        masked.equals(&octets(prefix.addr()))
    }

    pub fn longer_than(self, length: u32) -> Self {
        let to_big_endian = [(1, REGISTER), (2, REGISTER), (3, 1), (4, 4), (5, 4)];
        self.meta(libc::NFT_META_LEN)
            .step("byteorder", &to_big_endian.map(|(kind, value)| number(kind, value)))
            .compare(libc::NFT_CMP_GT, &length.to_be_bytes())
    }

    pub fn not_in(self, set: &str) -> Self {
        let inverted = number(5, libc::NFT_LOOKUP_F_INV as u32);
        self.step("lookup", &[text(1, set), number(2, REGISTER), inverted])
    }

    /// Goes to the chain that the map has for the value, if it has one.
    pub fn go_by(self, map: &str) -> Self {
        let into_verdict = number(3, libc::NFT_REG_VERDICT as u32);
        self.step("lookup", &[text(1, map), number(2, REGISTER), into_verdict])
    }

    pub fn count(self, counter: &str) -> Self {
        self.step("objref", &[number(1, NFT_OBJECT_COUNTER), text(2, counter)])
    }

    /// Counts under the value, in a [`Set::Tally`]. If that is full, it ends the rule.
    pub fn count_in(self, tally: &str) -> Self {
        let counter = nested(7, &[text(1, "counter"), nested(2, &[])]);
        let adding = number(3, libc::NFT_DYNSET_OP_ADD as u32);
        self.step("dynset", &[text(1, tally), adding, number(4, REGISTER), counter])
    }

    pub fn copy_to(self, device: u32) -> Self {
        self.constant(&device.to_ne_bytes()).step("dup", &[number(2, REGISTER)])
    }

    /// Sends the packet itself, which ends its way through the rules.
    pub fn send_to(self, device: u32) -> Self {
        self.constant(&device.to_ne_bytes()).step("fwd", &[number(1, REGISTER)])
    }

    fn decide(self, verdict: Attribute) -> Self {
        self.step("immediate", &[number(1, libc::NFT_REG_VERDICT as u32), nested(2, &[verdict])])
    }

    pub fn go_to(self, chain: &str) -> Self {
        self.decide(verdict(libc::NFT_GOTO, Some(chain)))
    }

    pub fn discard(self) -> Self {
        self.decide(verdict(libc::NF_DROP, None))
    }
}

/// Where a chain gets its packets.
pub enum Hook<'a> {
    Ingress(&'a str),
    Egress(&'a str),
    Input,
}

pub enum Set {
    Plain,
    /// Each key leads to a chain.
    Map,
    /// Packets add the keys, each with a counter.
    Tally,
}

#[derive(Default, Clone, Copy)]
pub struct Count {
    pub packets: u64,
    pub bytes: u64,
}

impl Count {
    fn parse(attributes: &[u8]) -> Option<Self> {
        let value = |kind| Some(u64::from_be_bytes(*find(attributes, kind)?.first_chunk()?));
        Some(Self { bytes: value(1)?, packets: value(2)? })
    }
}

impl std::ops::AddAssign for Count {
    fn add_assign(&mut self, more: Self) {
        self.packets += more.packets;
        self.bytes += more.bytes;
    }
}

/// A table that nobody else can change, and that Linux removes when its socket closes.
///
/// Changes gather until `commit`, and packets then see all of them at once.
pub struct Table {
    netlink: Netlink,
    family: u8,
    name: String,
    changes: Vec<u8>,
}

impl Table {
    /// `family` is an `NFPROTO_` number.
    pub fn new(netlink: Netlink, family: i32, name: &str) -> Self {
        let mut table = Self { netlink, family: family as u8, name: name.into(), changes: vec![] };
        table.add(libc::NFT_MSG_NEWTABLE, vec![number(2, NFT_TABLE_F_OWNER)]);
        table
    }

    fn message(&self, kind: i32, mut attributes: Vec<Attribute>) -> Message {
        attributes.insert(0, text(1, &self.name));
        let header = vec![self.family, 0, 0, 0];
        Message { kind: SUBSYSTEM << 8 | kind as u16, header, attributes }
    }

    fn change(&mut self, kind: i32, flags: u16, attributes: Vec<Attribute>) {
        let message = self.message(kind, attributes);
        netlink::append(&mut self.changes, message, flags);
    }

    fn add(&mut self, kind: i32, attributes: Vec<Attribute>) {
        self.change(kind, NLM_F_CREATE | NLM_F_EXCL, attributes);
    }

    pub fn add_chain(&mut self, name: &str, hook: Option<Hook>) {
        let mut attributes = vec![text(3, name)];
        if let Some(hook) = hook {
            let (place, device) = match hook {
                Hook::Ingress(device) => (libc::NF_NETDEV_INGRESS, Some(device)),
                Hook::Egress(device) => (NF_NETDEV_EGRESS, Some(device)),
                Hook::Input => (libc::NF_INET_LOCAL_IN, None),
            };
            // Late, so that what the host's own firewall drops is not copied.
            let mut hook = vec![number(1, place as u32), number(2, 10_000)];
            hook.extend(device.map(|device| text(3, device)));
            attributes.extend([nested(4, &hook), text(7, "filter")]);
        }
        self.add(libc::NFT_MSG_NEWCHAIN, attributes);
    }

    pub fn empty_chain(&mut self, name: &str) {
        self.change(libc::NFT_MSG_DELRULE, 0, vec![text(2, name)]);
    }

    pub fn delete_chain(&mut self, name: &str) {
        self.empty_chain(name);
        self.change(libc::NFT_MSG_DELCHAIN, 0, vec![text(3, name)]);
    }

    pub fn add_rule(&mut self, chain: &str, rule: Rule) {
        let attributes = vec![text(2, chain), nested(4, &rule.0)];
        self.change(libc::NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, attributes);
    }

    /// `key_type` only tells `nft list` how to print the keys. A set of known size is the quickest.
    pub fn add_set(&mut self, name: &str, key_type: u32, key_bytes: u32, most: u32, kind: Set) {
        let mut attributes = vec![text(2, name), number(4, key_type), number(5, key_bytes)];
        attributes.extend([nested(9, &[number(1, most)]), number(10, 0)]);
        attributes.extend(match kind {
            Set::Plain => vec![],
            Set::Map => {
                vec![number(3, libc::NFT_SET_MAP as u32), number(6, libc::NFT_DATA_VERDICT)]
            }
            Set::Tally => vec![number(3, libc::NFT_SET_EVAL as u32)],
        });
        self.add(libc::NFT_MSG_NEWSET, attributes);
    }

    pub fn add_element(&mut self, set: &str, key: &[u8], chain: Option<&str>) {
        let mut element = vec![data(1, key)];
        element.extend(chain.map(|chain| nested(2, &[verdict(libc::NFT_GOTO, Some(chain))])));
        self.add(libc::NFT_MSG_NEWSETELEM, vec![text(2, set), nested(3, &[nested(1, &element)])]);
    }

    pub fn delete_element(&mut self, set: &str, key: &[u8]) {
        let elements = nested(3, &[nested(1, &[data(1, key)])]);
        self.change(libc::NFT_MSG_DELSETELEM, 0, vec![text(2, set), elements]);
    }

    pub fn add_counter(&mut self, name: &str) {
        self.add(
            NFT_MSG_NEWOBJ,
            vec![text(2, name), number(3, NFT_OBJECT_COUNTER), nested(4, &[])],
        );
    }

    pub fn delete_counter(&mut self, name: &str) {
        self.change(NFT_MSG_DELOBJ, 0, vec![text(2, name), number(3, NFT_OBJECT_COUNTER)]);
    }

    /// Gives `take` one counter, or all.
    pub fn read_counters(
        &self,
        only: Option<&str>,
        mut take: impl FnMut(&str, Count),
    ) -> netlink::Result<()> {
        let mut attributes = vec![number(3, NFT_OBJECT_COUNTER)];
        attributes.extend(only.map(|name| text(2, name)));
        let parse = |body: &[u8]| {
            let name = netlink_packet_core::parse_string(find(body.get(4..)?, 2)?).ok()?;
            Some((name, Count::parse(find(body.get(4..)?, 4)?)?))
        };
        let flags = if only.is_some() { 0 } else { NLM_F_DUMP };
        self.netlink.ask(self.message(NFT_MSG_GETOBJ, attributes), flags, |body| {
            if let Some((name, count)) = parse(body) {
                take(&name, count);
            }
        })
    }

    /// Returns the counters of a [`Set::Tally`] whose keys are addresses.
    pub fn read_tally(&self, name: &str) -> netlink::Result<BTreeMap<IpAddr, Count>> {
        let parse = |element: &[u8]| {
            let address = netlink_packet_core::parse_ip(find(find(element, 1)?, 1)?).ok()?;
            Some((address, Count::parse(find(find(element, 7)?, 2)?)?))
        };
        let mut counts = BTreeMap::new();
        let question = self.message(libc::NFT_MSG_GETSETELEM, vec![text(2, name)]);
        self.netlink.ask(question, NLM_F_DUMP, |body| {
            let elements = body.get(4..).and_then(|attributes| find(attributes, 3));
            let elements = NlasIterator::new(elements.unwrap_or_default()).map_while(Result::ok);
            counts.extend(elements.filter_map(|element| parse(element.value())));
        })?;
        Ok(counts)
    }

    pub fn pending_bytes(&self) -> usize {
        self.changes.len()
    }

    pub fn commit(&mut self) -> netlink::Result<()> {
        if self.changes.is_empty() {
            return Ok(());
        }
        let bracket = |kind: i32| Message {
            kind: kind as u16,
            header: [[0, 0], SUBSYSTEM.to_be_bytes()].concat(),
            attributes: Vec::new(),
        };
        let mut batch = Vec::new();
        netlink::append(&mut batch, bracket(libc::NFNL_MSG_BATCH_BEGIN), 0);
        batch.extend(std::mem::take(&mut self.changes));
        netlink::append(&mut batch, bracket(libc::NFNL_MSG_BATCH_END), 0);
        self.netlink.exchange(&batch, |_| {})
    }
}
