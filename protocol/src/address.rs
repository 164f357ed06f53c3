//! The addresses at which a computer can be dialled, and which of them to remember.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::ids::ComputerId;

/// The most addresses that are kept, sent or dialled for one computer.
pub const MAX_ADDRESSES: usize = 8;

/// A TCP address of a computer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Address {
    Ip(SocketAddr),
    /// `HOST:PORT`, resolved at each dial. Text of another form is skipped, which leaves room for
    /// new kinds of address.
    Named(String),
    /// Through another computer.
    Relayed {
        relay: ComputerId,
        /// The relay's `HOST:PORT`.
        at: String,
    },
}

impl Address {
    const MAX_NAMED_BYTES: usize = 100;

    /// Reads `HOST:PORT`, or a bare host, which gets `port`.
    pub fn parse(text: &str, port: u16) -> Option<Self> {
        let address = match (text.parse(), text.parse()) {
            (Ok(socket), _) => Self::Ip(socket),
            (_, Ok(ip)) => Self::Ip(SocketAddr::new(ip, port)),
            _ if text.contains(':') => Self::Named(text.to_owned()),
            _ => Self::Named(format!("{text}:{port}")),
        };
        address.can_be_dialled().then_some(address)
    }

    /// The address through `relay`, which listens at the direct address `at`.
    pub fn relayed(relay: ComputerId, at: &Self) -> Self {
        Self::Relayed { relay, at: at.to_string() }
    }

    pub fn is_relayed(&self) -> bool {
        matches!(self, Self::Relayed { .. })
    }

    /// The relay that this leads through, and its direct address.
    pub fn relay(&self) -> Option<(ComputerId, Self)> {
        let Self::Relayed { relay, at } = self else { return None };
        Some((*relay, Self::parse(at, 0).filter(|_| at.len() <= Self::MAX_NAMED_BYTES)?))
    }

    /// Whether this names one port of one computer.
    pub fn can_be_dialled(&self) -> bool {
        match self {
            Self::Ip(socket) => {
                let ip = socket.ip();
                // A link-local address is meaningless without a scope id, which only the dialler
                // knows.
                let scoped = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
                socket.port() != 0 && !ip.is_unspecified() && !ip.is_multicast() && !scoped
            }
            Self::Named(text) => text.split_once(':').is_some_and(|(host, port)| {
                text.len() <= Self::MAX_NAMED_BYTES
                    && !host.is_empty()
                    && host
                        .bytes()
                        .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
                    && port.parse::<u16>().is_ok_and(|port| port != 0)
            }),
            Self::Relayed { .. } => self.relay().is_some(),
        }
    }

    /// The scope in which this address can work.
    pub fn reach(&self) -> Reach {
        let private = match self {
            Self::Ip(socket) if socket.ip().is_loopback() => return Reach::Computer,
            Self::Ip(SocketAddr::V4(socket)) => {
                let ip = *socket.ip();
                ip.is_private() || ip.is_link_local() || is_shared(ip.into())
            }
            Self::Ip(SocketAddr::V6(socket)) => socket.ip().is_unique_local(),
            Self::Named(text) => !text.contains('.') || text.contains(".local:"),
            Self::Relayed { .. } => {
                return self.relay().map_or(Reach::Computer, |(_, at)| at.reach());
            }
        };
        if private { Reach::Lan } else { Reach::Internet }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(socket) => socket.fmt(f),
            Self::Named(text) => f.pad(&crate::text::printable(text)),
            Self::Relayed { at, .. } => write!(f, "the relay at {}", crate::text::printable(at)),
        }
    }
}

/// The scope in which an address can work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    /// Only from the same computer.
    Computer,
    /// From the same LAN or VPN.
    Lan,
    /// From anywhere, if no firewall is in the way.
    Internet,
}

/// The addresses of each own peer, the most reliable first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressBook(BTreeMap<ComputerId, Vec<Address>>);

impl AddressBook {
    /// Where to dial `computer`.
    pub fn of(&self, computer: ComputerId) -> &[Address] {
        self.0.get(&computer).map_or(&[], Vec::as_slice)
    }

    /// Every computer's addresses.
    pub fn entries(&self) -> impl Iterator<Item = (ComputerId, Vec<Address>)> {
        self.0.iter().map(|(&computer, addresses)| (computer, addresses.clone()))
    }

    /// Puts first the addresses that `computer` gave for itself, or that a dial has confirmed.
    /// Older ones stay while there is room, because a laptop returns to the same networks.
    pub fn confirm(&mut self, computer: ComputerId, addresses: &[Address]) {
        self.0.insert(computer, distinct(addresses.iter().chain(self.of(computer))));
    }

    /// Adds second-hand addresses. They can displace only the less reliable half of the list.
    pub fn hint(&mut self, computer: ComputerId, addresses: &[Address]) {
        let known = self.of(computer);
        let (trusted, rest) = known.split_at(known.len().min(MAX_ADDRESSES / 2));
        let news = addresses.iter().filter(|address| !known.contains(address));
        self.0.insert(computer, distinct(trusted.iter().chain(news).chain(rest)));
    }

    /// Forgets the computers that are not wanted.
    pub fn retain(&mut self, wanted: impl Fn(ComputerId) -> bool) {
        self.0.retain(|&computer, _| wanted(computer));
    }
}

/// Whether `ip` is in 100.64.0.0/10, which carrier-grade NAT and overlay networks use.
pub fn is_shared(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V4(ip) if matches!(ip.octets(), [100, 64..128, ..]))
}

/// Groups the addresses of one site: a public IPv6 address maps to its /64, and any other to
/// itself.
pub fn site(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V6(v6) if Address::Ip((ip, 1).into()).reach() == Reach::Internet => {
            Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into()
        }
        _ => ip,
    }
}

/// The first [`MAX_ADDRESSES`] distinct addresses that can be dialled.
pub fn distinct<'a>(addresses: impl IntoIterator<Item = &'a Address>) -> Vec<Address> {
    let mut kept = Vec::new();
    for address in addresses {
        if kept.len() < MAX_ADDRESSES && address.can_be_dialled() && !kept.contains(address) {
            kept.push(address.clone());
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_says_how_far_it_reaches() {
        for (text, reach) in [
            ("127.0.0.1", Some(Reach::Computer)),
            ("192.168.1.4:9", Some(Reach::Lan)),
            ("100.100.1.4", Some(Reach::Lan)),
            ("[fd00::1]:9", Some(Reach::Lan)),
            ("desk.local", Some(Reach::Lan)),
            ("203.0.113.7", Some(Reach::Internet)),
            ("desk.example.org:9", Some(Reach::Internet)),
            ("0.0.0.0", None),
            ("fe80::1", None),
            ("desk:0", None),
            ("two words", None),
        ] {
            assert_eq!(Address::parse(text, 7).map(|address| address.reach()), reach, "{text}");
        }
    }

    #[test]
    fn a_relay_is_one_hop_at_an_address_that_can_be_dialled() {
        let (relay, at) = (ComputerId([1; 32]), Address::parse("2001:db8::1", 7).unwrap());
        let relayed = Address::relayed(relay, &at);
        assert_eq!((relayed.relay(), relayed.reach()), (Some((relay, at)), Reach::Internet));
        assert!(!Address::relayed(relay, &relayed).can_be_dialled());
        assert!(!Address::Relayed { relay, at: "desk".into() }.can_be_dialled());
    }

    #[test]
    fn hearsay_cannot_push_out_what_a_computer_said_of_itself() {
        let at = |port| Address::Ip(SocketAddr::from(([10, 0, 0, 1], port)));
        let (mut book, desk) = (AddressBook::default(), ComputerId([1; 32]));
        book.confirm(desk, &[at(1)]);
        (2..100).for_each(|port| book.hint(desk, &[at(port)]));
        assert_eq!(book.of(desk).len(), MAX_ADDRESSES);
        assert_eq!(book.of(desk)[0], at(1));
        assert!(book.of(desk).contains(&at(99)));
    }
}
