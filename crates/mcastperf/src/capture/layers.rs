//! The headers around an IP packet: tags, labels and tunnels.

use std::fmt;
use std::net::IpAddr;

/// What follows a header is named by its EtherType. This one stands for both versions of IP.
pub const IP: u16 = 0x0800;
pub const ETHERNET: u16 = 0x6558;
const IPV6: u16 = 0x86dd;
const VLAN_TAGS: [u16; 5] = [0x8100, 0x88a8, 0x9100, 0x9200, 0x9300];
const PPPOE: u16 = 0x8864;
pub const MPLS: u16 = 0x8847;
const MPLS_MULTICAST: u16 = 0x8848;
const BACKBONE_TAG: u16 = 0x88e7;
const MACSEC: u16 = 0x88e5;
/// Up to here, the field is a length.
const LONGEST_LLC: u16 = 1500;
/// ARP, wake-on-LAN, stream reservation, RARP, flow control, LACP, PPPoE's discovery, EAPOL, LLDP,
/// VLAN and MAC registration, PTP, CFM and loop tests.
const CONTROL_TYPES: [u16; 14] = [
    0x0806, 0x0842, 0x22ea, 0x8035, 0x8808, 0x8809, 0x8863, 0x888e, 0x88cc, 0x88f5, 0x88f6, 0x88f7,
    0x8902, 0x9000,
];
const ENTROPY_LABEL_FOLLOWS: u32 = 7;
const MAX_LAYERS: usize = 24;

/// One of the things that a packet was inside.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    /// The file's interface, where the frames name one of their own.
    Capture(u32),
    Vlan(u16),
    Backbone(u32),
    Pppoe(u16),
    Mpls(u32),
    Tunnel {
        kind: Tunnel,
        source: IpAddr,
        destination: IpAddr,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tunnel {
    Ip,
    Gre {
        key: Option<u32>,
    },
    /// Type I has no session.
    Erspan(Option<Mirrored>),
    Vxlan(u32),
    Geneve(u32),
    PimRegister,
}

/// Where ERSPAN says that a frame was seen. Type II names a port, and type III a direction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mirrored {
    pub session: u16,
    pub vlan: u16,
    pub port: u32,
    pub is_egress: bool,
}

/// Why a frame gives no UDP datagram.
#[derive(Clone, Copy)]
pub enum Skip {
    /// It is known to hold none, as ARP and TCP are.
    NoUdp,
    BadHeaders,
    Unread(Unread),
}

/// What may hide UDP, and cannot be opened.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unread {
    EtherType(u16),
    IpProtocol(u8),
    Named(&'static str),
}

/// What a frame's headers have shown so far, the outermost first.
#[derive(Default)]
pub struct Path {
    pub layers: Vec<Layer>,
    /// A mix of the link addresses that it came from, if there are any.
    pub sender: Option<u64>,
    /// The sum of the TTLs of its labels and tunnels.
    pub outer_ttl: u16,
}

pub fn split<const N: usize>(bytes: &[u8]) -> Result<(&[u8; N], &[u8]), Skip> {
    bytes.split_first_chunk().ok_or(Skip::BadHeaders)
}

pub fn after(count: usize, bytes: &[u8]) -> Result<&[u8], Skip> {
    bytes.get(count..).ok_or(Skip::BadHeaders)
}

fn typed(bytes: &[u8]) -> Result<(u16, &[u8]), Skip> {
    split(bytes).map(|(kind, rest)| (u16::from_be_bytes(*kind), rest))
}

impl Path {
    pub fn clear(&mut self) {
        self.layers.clear();
        (self.sender, self.outer_ttl) = (None, 0);
    }

    pub fn enter(&mut self, layer: Layer, ttl: u8) -> Result<(), Skip> {
        if self.layers.len() == MAX_LAYERS {
            return Err(Skip::Unread(Unread::Named("too many nested headers")));
        }
        self.layers.push(layer);
        self.outer_ttl += u16::from(ttl);
        Ok(())
    }

    pub fn note_sender(&mut self, address: &[u8]) {
        let mut word = [0; 8];
        word[..6].copy_from_slice(&address[..6]);
        self.sender = Some(self.sender.unwrap_or(0).rotate_left(7) ^ u64::from_le_bytes(word));
    }

    /// Goes through link headers, from one of that kind, and returns the IP packet inside.
    pub fn reach_ip<'a>(&mut self, mut kind: u16, mut bytes: &'a [u8]) -> Result<&'a [u8], Skip> {
        loop {
            (kind, bytes) = match kind {
                IP | IPV6 => return Ok(bytes),
                ETHERNET => {
                    let (addresses, rest) = split::<12>(bytes)?;
                    self.note_sender(&addresses[6..]);
                    typed(rest)?
                }
                _ if VLAN_TAGS.contains(&kind) => {
                    let (tag, rest) = typed(bytes)?;
                    self.enter(Layer::Vlan(tag & 0x0fff), 0)?;
                    typed(rest)?
                }
                BACKBONE_TAG => {
                    let (tag, rest) = split(bytes)?;
                    self.enter(Layer::Backbone(u32::from_be_bytes(*tag) & 0xff_ffff), 0)?;
                    (ETHERNET, rest)
                }
                PPPOE => {
                    let (&[_, _, high, low, _, _], rest) = split(bytes)?;
                    self.enter(Layer::Pppoe(u16::from_be_bytes([high, low])), 0)?;
                    inside_ppp(rest)?
                }
                MPLS | MPLS_MULTICAST => inside_mpls(self.pass_labels(bytes)?)?,
                MACSEC => inside_macsec(bytes)?,
                0..=LONGEST_LLC => match bytes {
                    [0xaa, 0xaa, 3, 0, 0, 0, rest @ ..] => typed(rest)?,
                    _ => return Err(Skip::NoUdp),
                },
                _ if CONTROL_TYPES.contains(&kind) => return Err(Skip::NoUdp),
                _ => return Err(Skip::Unread(Unread::EtherType(kind))),
            };
        }
    }

    fn pass_labels<'a>(&mut self, mut bytes: &'a [u8]) -> Result<&'a [u8], Skip> {
        let mut is_entropy = false;
        loop {
            let (entry, rest) = split::<4>(bytes)?;
            let (label, is_last) = (u32::from_be_bytes(*entry) >> 12, entry[2] & 1 == 1);
            // An entropy label only spreads the load, and names no path.
            if !is_entropy && label != ENTROPY_LABEL_FOLLOWS {
                self.enter(Layer::Mpls(label), entry[3])?;
            }
            if is_last {
                return Ok(rest);
            }
            (is_entropy, bytes) = (label == ENTROPY_LABEL_FOLLOWS, rest);
        }
    }
}

fn inside_ppp(bytes: &[u8]) -> Result<(u16, &[u8]), Skip> {
    // A protocol's number is odd, and its first byte may be left out if that is 0.
    let (protocol, rest) = match bytes {
        [short, rest @ ..] if short & 1 == 1 => ((*short).into(), rest),
        _ => typed(bytes)?,
    };
    match protocol {
        0x21 | 0x57 => Ok((IP, rest)),
        0x281 | 0x283 => Ok((MPLS, rest)),
        0x8000.. => Err(Skip::NoUdp),
        _ => Err(Skip::Unread(Unread::Named("compressed or multilink PPP"))),
    }
}

/// MPLS does not say what it carries: IP, or Ethernet with or without a control word.
fn inside_mpls(bytes: &[u8]) -> Result<(u16, &[u8]), Skip> {
    let word_at = |start| after(start, bytes).and_then(typed).map(|(word, _)| word);
    let is_ethernet_at = |start: usize| {
        word_at(start + 12).is_ok_and(|kind| {
            [IP, IPV6, PPPOE, MPLS].contains(&kind)
                || VLAN_TAGS.contains(&kind)
                || CONTROL_TYPES.contains(&kind)
        })
    };
    let ip_length = match split::<1>(bytes)?.0 {
        [0x45..=0x4f] => Some(usize::from(word_at(2)?)),
        [0x60..=0x6f] => Some(40 + usize::from(word_at(4)?)),
        _ => None,
    };
    match ip_length {
        Some(length) if length == bytes.len() || !is_ethernet_at(0) => Ok((IP, bytes)),
        None if bytes[0] == 0 && is_ethernet_at(4) => Ok((ETHERNET, &bytes[4..])),
        _ if is_ethernet_at(0) => Ok((ETHERNET, bytes)),
        _ => Err(Skip::Unread(Unread::Named("MPLS with neither IP nor Ethernet"))),
    }
}

fn inside_macsec(bytes: &[u8]) -> Result<(u16, &[u8]), Skip> {
    let (&[flags, ..], rest) = split::<6>(bytes)?;
    let (is_changed, has_channel) = (flags & 0x0c != 0, flags & 0x20 != 0);
    if is_changed {
        return Err(Skip::Unread(Unread::Named("encrypted MACsec")));
    }
    typed(after(if has_channel { 8 } else { 0 }, rest)?)
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Capture(number) => write!(f, "capture interface {number}"),
            Self::Vlan(number) => write!(f, "VLAN {number}"),
            Self::Backbone(number) => write!(f, "I-SID {number}"),
            Self::Pppoe(session) => write!(f, "PPPoE session {session}"),
            Self::Mpls(label) => write!(f, "MPLS label {label}"),
            Self::Tunnel { kind, source, destination } => {
                write!(f, "{kind} from {source} to {destination}")
            }
        }
    }
}

impl fmt::Display for Tunnel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Ip => write!(f, "IP in IP"),
            Self::Gre { key: None } => write!(f, "GRE"),
            Self::Gre { key: Some(key) } => write!(f, "GRE key {key}"),
            Self::Erspan(None) => write!(f, "ERSPAN"),
            Self::Erspan(Some(Mirrored { session, vlan, port, is_egress })) => {
                write!(f, "ERSPAN session {session}")?;
                if vlan > 0 {
                    write!(f, " VLAN {vlan}")?;
                }
                if port > 0 {
                    write!(f, " port {port}")?;
                }
                if is_egress { write!(f, " egress") } else { Ok(()) }
            }
            Self::Vxlan(network) => write!(f, "VXLAN {network}"),
            Self::Geneve(network) => write!(f, "Geneve {network}"),
            Self::PimRegister => write!(f, "PIM register"),
        }
    }
}

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::EtherType(kind) => write!(f, "EtherType {kind:#06x}"),
            Self::IpProtocol(number) => write!(f, "IP protocol {number}"),
            Self::Named(name) => write!(f, "{name}"),
        }
    }
}
