//! The notes that neighbours exchange for NAT traversal, and the addresses that follow from them.
//!
//! A neighbour is a connected, trusted computer: an own peer, or a proven member of a community.
//! Its notes are only hints, because every dial authenticates the computer that answers.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::address::{self, Address, MAX_ADDRESSES, Reach};
use crate::ids::ComputerId;

/// The most relays that a computer names among its addresses.
pub const MAX_RELAYS: usize = 2;

/// The most addresses of other interfaces that come before that of an overlay network.
const MAX_BEFORE_OVERLAY: usize = 3;

/// The most computers that one [`Note`] can vouch for.
pub const MAX_VOUCHED: usize = 128;

crate::messages! {
    /// A message on a stream of notes.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum NoteMessage {
        /// Replaces the previous note.
        0x0181 => Note(Note),
    }
}

/// What one end of a connection tells the other about addresses and relaying.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// Where the receiver's packets come from. `None` through a relay.
    pub seen_at: Option<IpAddr>,
    /// Where the sender can be dialled.
    pub addresses: Vec<Address>,
    /// Those of the addresses that are known to work from outside the sender's network.
    pub public: Vec<Address>,
    /// Whether the sender will relay for the receiver.
    pub relays: bool,
    /// Computers that the sender trusts and that reach it through the receiver. The receiver is
    /// asked to exempt them from the rate limit on strangers.
    pub vouched: Vec<ComputerId>,
}

impl Note {
    /// Room for the largest honest note.
    pub const MAX_BYTES: usize = 16 << 10;

    /// Removes whatever an honest sender would not have included.
    pub fn checked(mut self) -> Self {
        self.addresses = address::distinct(&self.addresses);
        self.public = address::distinct(self.public.iter().filter(|it| !it.is_relayed()));
        self.vouched.truncate(MAX_VOUCHED);
        self
    }

    /// The receiver's external address, if the sender at `remote` is outside the receiver's
    /// network. Only such a neighbour can test whether the receiver can be dialled from outside.
    pub fn outside_view(&self, remote: IpAddr, listening: &[SocketAddr]) -> Option<IpAddr> {
        let seen = self.seen_at.filter(|&seen| address::site(seen) != address::site(remote))?;
        let translated = !listening.iter().any(|socket| socket.ip() == seen);
        (translated || Address::Ip((seen, 1).into()).reach() == Reach::Internet).then_some(seen)
    }

    /// Where others can find the sender as a relay. `dialled` is an address at which the receiver
    /// has reached it from outside its network.
    pub fn relay_at(&self, dialled: Option<SocketAddr>) -> Option<Address> {
        let all = self.public.iter().cloned().chain(dialled.map(Address::Ip));
        all.rev().max_by_key(Address::reach).filter(|_| self.relays)
    }
}

/// The addresses that a computer gives out, the most promising first. Loopback is included only if
/// there is nothing else, and room is always left for the relays. `tunnels` are the addresses of
/// its point-to-point interfaces.
pub fn own_addresses(
    public: &[Address],
    listening: &[SocketAddr],
    tunnels: &[IpAddr],
    relayed: &[Address],
) -> Vec<Address> {
    let (mut local, mut outer): (Vec<_>, Vec<_>) =
        listening.iter().copied().partition(|socket| socket.ip().is_loopback());
    outer.retain(|&socket| Address::Ip(socket).can_be_dialled());
    if outer.is_empty() {
        outer.append(&mut local);
    }
    // Container bridges use 172.16/12, and a host can have more of them than a ticket holds.
    let global = |socket: SocketAddr| Address::Ip(socket).reach() == Reach::Internet;
    let first_v6 = outer.iter().copied().find(|&socket| socket.is_ipv6() && global(socket));
    let is_overlay =
        |socket: &SocketAddr| tunnels.contains(&socket.ip()) || address::is_shared(socket.ip());
    outer.sort_by_key(|&socket| match socket {
        // Where both work, the LAN is faster than a tunnel over it.
        _ if is_overlay(&socket) => 2,
        SocketAddr::V4(v4) if matches!(v4.ip().octets(), [172, 16..32, ..]) => 3,
        SocketAddr::V4(_) => 0,
        SocketAddr::V6(_) if Some(socket) == first_v6 => 1,
        SocketAddr::V6(_) => 4,
    });
    if let Some(place) = outer.iter().position(is_overlay) {
        outer[place.min(MAX_BEFORE_OVERLAY)..=place].rotate_right(1);
    }
    let outer: Vec<_> = outer.into_iter().map(Address::Ip).collect();
    let mut all = address::distinct(public.iter().chain(&outer));
    let relayed = &relayed[..relayed.len().min(MAX_RELAYS)];
    all.truncate(MAX_ADDRESSES - relayed.len());
    all.extend_from_slice(relayed);
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::golden::checked_frame;

    fn at(text: &str) -> Address {
        Address::parse(text, 7).unwrap()
    }

    fn socket(ip: &str) -> SocketAddr {
        SocketAddr::new(ip.parse().unwrap(), 7)
    }

    #[test]
    fn container_bridges_crowd_out_neither_ipv6_nor_a_relay() {
        let mut listening: Vec<_> = (17..30).map(|n| socket(&format!("172.{n}.0.1"))).collect();
        listening.extend(["127.0.0.1", "fe80::1", "2001:db8::1", "192.168.1.4"].map(socket));
        let relayed = Address::relayed(ComputerId([1; 32]), &at("203.0.113.7"));
        let all =
            own_addresses(&[at("desk.example")], &listening, &[], std::slice::from_ref(&relayed));
        assert_eq!(all[..3], ["desk.example", "192.168.1.4", "2001:db8::1"].map(at));
        assert_eq!((all.len(), all.last()), (MAX_ADDRESSES, Some(&relayed)));
    }

    #[test]
    fn an_overlay_follows_the_lan_and_is_never_crowded_out() {
        for (overlay, tunnels) in [("100.64.0.2", vec![]), ("172.30.0.2", vec!["172.30.0.2"])] {
            let tunnels: Vec<IpAddr> = tunnels.iter().map(|ip| ip.parse().unwrap()).collect();
            let mut listening = [overlay, "172.17.0.1", "192.168.1.4"].map(socket).to_vec();
            let all = own_addresses(&[], &listening, &tunnels, &[]);
            assert_eq!(all, ["192.168.1.4", overlay, "172.17.0.1"].map(at));

            listening.extend((0..10).map(|n| socket(&format!("10.89.{n}.1"))));
            let all = own_addresses(&[], &listening, &tunnels, &[]);
            assert_eq!(all[MAX_BEFORE_OVERLAY], at(overlay));
        }
    }

    #[test]
    fn a_neighbour_on_the_same_lan_has_no_view_from_outside() {
        let listening = ["192.168.1.4", "2001:db8:1::4"].map(socket);
        for (seen, remote, outside) in [
            ("192.168.1.4", "192.168.1.5", false),
            ("2001:db8:1::4", "2001:db8:1::5", false),
            ("2001:db8:1::4", "2001:db8:2::5", true),
            ("203.0.113.7", "198.51.100.1", true),
        ] {
            let note = Note { seen_at: seen.parse().ok(), ..Note::default() };
            let view = note.outside_view(remote.parse().unwrap(), &listening);
            assert_eq!(view.is_some(), outside, "{seen} from {remote}");
        }
    }

    #[test]
    fn a_relay_is_named_by_the_address_that_reaches_furthest() {
        let mut note = Note { public: vec![at("desk.local")], ..Note::default() };
        let dialled = Some(socket("203.0.113.7"));
        assert_eq!(note.relay_at(dialled), None);
        note.relays = true;
        assert_eq!(note.relay_at(dialled), Some(at("203.0.113.7")));
        note.public.push(at("desk.example"));
        assert_eq!(note.relay_at(dialled), Some(at("desk.example")));
    }

    #[test]
    fn the_bytes_are_frozen() {
        let note = Note {
            seen_at: "203.0.113.7".parse().ok(),
            addresses: vec![Address::relayed(ComputerId([1; 32]), &at("::1"))],
            public: vec![at("desk.example")],
            relays: true,
            vouched: vec![ComputerId([2; 32])],
        };
        let bytes = checked_frame(&NoteMessage::Note(note)).to_bytes();
        insta::assert_snapshot!(data_encoding::HEXLOWER.encode(&bytes));
    }
}
