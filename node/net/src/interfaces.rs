//! The addresses behind a listener on all interfaces.
//!
//! libp2p says when they change, but on Linux it reports the far end of a point-to-point interface
//! as this computer's address. So they are read from the system.

use std::net::{IpAddr, SocketAddr};

#[derive(Default)]
pub(super) struct Interfaces {
    /// The listeners whose address is unspecified.
    pub wildcards: Vec<SocketAddr>,
    /// Sorted.
    pub listening: Vec<SocketAddr>,
    /// The addresses of point-to-point interfaces, such as WireGuard's.
    pub tunnels: Vec<IpAddr>,
}

impl Interfaces {
    /// `reported` is where libp2p says that it listens.
    pub fn refresh(&mut self, reported: Vec<SocketAddr>) {
        self.listening = reported;
        if !self.wildcards.is_empty()
            && let Ok(own) = if_addrs::get_if_addrs()
        {
            self.tunnels = own.iter().filter(|it| it.is_p2p()).map(|it| it.ip()).collect();
            for wildcard in &self.wildcards {
                let is_covered = |ip: &IpAddr| ip.is_ipv4() == wildcard.is_ipv4();
                // The system's list leaves out link-local addresses.
                self.listening.retain(|it| !is_covered(&it.ip()) || is_link_local(it.ip()));
                let covered = own.iter().map(|it| it.ip()).filter(is_covered);
                self.listening.extend(covered.map(|ip| SocketAddr::new(ip, wildcard.port())));
            }
        }
        self.listening.sort();
        self.listening.dedup();
    }
}

fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}
