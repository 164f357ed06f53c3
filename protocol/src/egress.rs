//! Where a job's proxy may connect to.
//!
//! A request is judged twice: its host before that is resolved, so that an unlisted name causes no
//! DNS query, and then each address before that is dialled.

use std::net::{IpAddr, SocketAddr};

use crate::job::AllowedHost;
use crate::web::{self, Closed};

/// Whether a job may ask for `host`, which is a name or an address without brackets.
pub fn is_listed(hosts: &[AllowedHost], host: &str, port: u16) -> bool {
    match host.parse::<IpAddr>() {
        Ok(address) => hosts.iter().any(|listed| listed.allows_address(address, port)),
        Err(_) => hosts.iter().any(|listed| listed.allows_name(host, port)),
    }
}

/// Whether a listed host may be dialled at `address`, on a worker that has the addresses `own`.
pub fn judge(hosts: &[AllowedHost], own: &[IpAddr], address: SocketAddr) -> Result<(), Closed> {
    if hosts.iter().any(|listed| listed.allows_address(address.ip(), address.port())) {
        Ok(())
    } else if own.contains(&address.ip().to_canonical()) {
        Err(Closed::Loopback)
    } else {
        web::judge(&[], "", address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts() -> [AllowedHost; 3] {
        ["*.example.org", "10.0.0.5:80", "11.0.0.1:80"].map(|host| host.parse().unwrap())
    }

    #[test]
    fn an_address_is_listed_only_literally() {
        assert!(is_listed(&hosts(), "a.example.org", 22) && is_listed(&hosts(), "10.0.0.5", 80));
        for (host, port) in [("10.0.0.5", 81), ("11.0.0.2", 80), ("10.5", 80), ("example.com", 80)]
        {
            assert!(!is_listed(&hosts(), host, port), "{host}:{port}");
        }
    }

    #[test]
    fn a_name_leads_only_to_public_or_listed_addresses() {
        let own = ["11.0.0.1".parse().unwrap()];
        let cases = [
            ("11.0.0.2:443 10.0.0.5:80 11.0.0.1:80", Ok(())),
            ("10.0.0.5:81 [fd00::1]:80", Err(Closed::Private)),
            ("127.0.0.1:80 0.0.0.0:80 11.0.0.1:22 [::ffff:11.0.0.1]:22", Err(Closed::Loopback)),
            ("[fe80::1]:80", Err(Closed::LinkLocal)),
        ];
        for (addresses, expected) in cases {
            for address in addresses.split(' ') {
                assert_eq!(judge(&hosts(), &own, address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
