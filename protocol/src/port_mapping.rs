//! Port mapping: which protocol to try on the router, when to ask it again, and whether its answer
//! is of any use.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use crate::address::{Address, Reach};
use crate::time::Backoff;

/// The lease that is asked for. A mapping outlives a node that crashes by at most this long.
pub const LEASE: Duration = Duration::from_hours(1);

/// A router that restarts forgets its mappings, so even a long lease is renewed this often.
const LONGEST_WAIT: Duration = Duration::from_mins(10);

/// The delays between requests that give no usable mapping.
pub const RETRY: Backoff = Backoff { first: Duration::from_secs(2), max: LONGEST_WAIT };

/// A protocol by which a router is asked to forward a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Pcp,
    NatPmp,
    Upnp,
}

impl Method {
    /// The order in which to try them: the one that made the `current` mapping, which renews it,
    /// and then the quickest first.
    pub fn order(current: Option<Self>) -> [Self; 3] {
        let mut all = [Self::Pcp, Self::NatPmp, Self::Upnp];
        all.sort_by_key(|&method| Some(method) != current);
        all
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pcp => "PCP",
            Self::NatPmp => "NAT-PMP",
            Self::Upnp => "UPnP",
        })
    }
}

/// What has come of asking the router.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Status {
    /// The router is not asked.
    #[default]
    Off,
    /// It has not answered yet.
    Asking,
    /// This computer does not listen on a private IPv4 network that has a default gateway.
    NoRouter,
    /// It refused each protocol, or did not answer.
    Refused,
    /// Its own external address is not public, as with two routers in a row or carrier-grade NAT.
    DoubleNat,
    /// It forwards `external` to this computer.
    Mapped { method: Method, external: SocketAddr },
}

impl Status {
    /// Judges the address that a router has granted.
    pub fn granted(method: Method, external: SocketAddr) -> Self {
        let address = Address::Ip(external);
        if address.can_be_dialled() && address.reach() == Reach::Internet {
            Self::Mapped { method, external }
        } else {
            Self::DoubleNat
        }
    }

    /// The address to give out.
    pub fn external(self) -> Option<SocketAddr> {
        match self {
            Self::Mapped { external, .. } => Some(external),
            _ => None,
        }
    }
}

/// How long to wait before renewing a `lease` that the router has just granted.
pub fn renew_after(lease: Duration) -> Duration {
    (lease / 2).clamp(Duration::from_secs(1), LONGEST_WAIT)
}

#[cfg(test)]
mod tests {
    use super::Method::{NatPmp, Pcp, Upnp};
    use super::*;

    #[test]
    fn a_mapping_is_renewed_by_the_protocol_that_made_it() {
        assert_eq!(Method::order(None), [Pcp, NatPmp, Upnp]);
        assert_eq!(Method::order(Some(Upnp)), [Upnp, Pcp, NatPmp]);
    }

    #[test]
    fn a_router_can_neither_make_a_node_spin_nor_silence_it() {
        let wait = |lease| renew_after(Duration::from_secs(lease)).as_secs();
        assert_eq!([0, 120, 3600, u32::MAX.into()].map(wait), [1, 60, 600, 600]);
    }

    #[test]
    fn only_a_public_address_is_given_out() {
        let external = |text: &str| Status::granted(Pcp, text.parse().unwrap()).external();
        assert_eq!(external("203.0.113.7:4100"), "203.0.113.7:4100".parse().ok());
        for useless in ["192.168.0.2:9", "100.64.0.2:9", "127.0.0.1:9", "0.0.0.0:9"] {
            assert_eq!(external(useless), None, "{useless}");
        }
    }
}
