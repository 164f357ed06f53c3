//! The SSRF guard: which addresses a web task may dial.
//!
//! Whoever writes a page or a prompt chooses the URL, so only the public internet is allowed. The
//! user's own computer and networks are blocked, unless the setting `web.allow` names them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;

/// Why an address is not on the public internet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Closed {
    /// Loopback, or unspecified, which systems dial as loopback.
    #[error("an address of this computer itself")]
    Loopback,
    /// A home, office or carrier's network.
    #[error("a private address")]
    Private,
    /// Link-local, where clouds keep a machine's credentials.
    #[error("a link-local address")]
    LinkLocal,
    /// Multicast, reserved, for documentation, or a tunnel that could end anywhere.
    #[error("a special-purpose address")]
    Special,
}

/// One item of `web.allow`: a name, an address or a network, at any port or at one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Exception {
    target: Target,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Target {
    /// Any address that this name resolves to.
    Name(String),
    Network(IpNet),
}

/// Text that is not an [`Exception`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a host or a network; write it like nas.local, 127.0.0.1:8000 or 10.0.0.0/8")]
pub struct ParseExceptionError(String);

/// Whether `address` may be dialled, for a URL whose host is `host`.
pub fn judge(exceptions: &[Exception], host: &str, address: SocketAddr) -> Result<(), Closed> {
    let ip = address.ip().to_canonical();
    let covers = |exception: &Exception| {
        exception.port.is_none_or(|port| port == address.port())
            && match &exception.target {
                Target::Name(name) => name.eq_ignore_ascii_case(host.trim_end_matches('.')),
                Target::Network(network) => network.contains(&ip),
            }
    };
    closed(ip).filter(|_| !exceptions.iter().any(covers)).map_or(Ok(()), Err)
}

fn closed(ip: IpAddr) -> Option<Closed> {
    match ip {
        IpAddr::V4(ip) => match ip.octets() {
            [0 | 127, ..] => Some(Closed::Loopback),
            [10, ..] | [100, 64..=127, ..] | [172, 16..=31, ..] | [192, 168, ..] => {
                Some(Closed::Private)
            }
            // The second looks public, but is Azure's host service.
            [169, 254, ..] | [168, 63, 129, 16] => Some(Closed::LinkLocal),
            [192, 0, 0 | 2, _] | [192, 88, 99, _] | [198, 18 | 19, ..] => Some(Closed::Special),
            [198, 51, 100, _] | [203, 0, 113, _] | [224..=255, ..] => Some(Closed::Special),
            _ => None,
        },
        IpAddr::V6(ip) => match ip.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Some(Closed::Loopback),
            // NAT64, which translates to the IPv4 address in the last 32 bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => closed(Ipv4Addr::from(ip.to_bits() as u32).into()),
            [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] => Some(Closed::Private),
            [0xfe80..=0xfebf, ..] => Some(Closed::LinkLocal),
            [0x2001, ..=0x1ff | 0xdb8, ..] | [0x2002, ..] | [0x3fff, ..=0xfff, ..] => {
                Some(Closed::Special)
            }
            [0x2000..=0x3fff, ..] => None,
            _ => Some(Closed::Special),
        },
    }
}

impl Exception {
    /// The one port that it allows, or `None` for all.
    pub fn port(&self) -> Option<u16> {
        self.port
    }
}

impl FromStr for Exception {
    type Err = ParseExceptionError;

    fn from_str(text: &str) -> Result<Self, ParseExceptionError> {
        let with_port = || {
            let (host, port) = text.rsplit_once(':')?;
            let port = port.parse().ok().filter(|&port| port != 0 && !host.contains('/'))?;
            Some(Self { target: Target::parse(host)?, port: Some(port) })
        };
        let whole = Target::parse(text).map(|target| Self { target, port: None });
        whole.or_else(with_port).ok_or_else(|| ParseExceptionError(text.into()))
    }
}

impl Target {
    fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let single = bare.parse().map(|ip: IpAddr| IpNet::from(ip.to_canonical()));
        if let Ok(network) = single.or_else(|_| text.parse()) {
            return Some(Self::Network(network.trunc()));
        }
        let name = text.trim_end_matches('.').to_ascii_lowercase();
        let in_label = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        let sound = name.len() <= 253
            && name.split('.').all(|label| !label.is_empty() && label.bytes().all(in_label))
            // A URL reads a host that ends in a number as an address.
            && name.rsplit('.').next().is_some_and(|last| last.parse::<u64>().is_err());
        sound.then_some(Self::Name(name))
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.target, self.port) {
            (Target::Name(name), None) => write!(f, "{name}"),
            (Target::Name(name), Some(port)) => write!(f, "{name}:{port}"),
            (Target::Network(one), Some(port)) => SocketAddr::new(one.addr(), port).fmt(f),
            (Target::Network(one), None) if *one == one.addr().into() => one.addr().fmt(f),
            (Target::Network(network), None) => network.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn verdict(allowed: &str, host: &str, ip: &str, port: u16) -> Result<(), Closed> {
        let allowed: Vec<_> = allowed.split_whitespace().map(|e| e.parse().unwrap()).collect();
        judge(&allowed, host, SocketAddr::new(ip.parse().unwrap(), port))
    }

    #[test]
    fn only_the_public_internet_is_open() {
        let cases = [
            (Err(Closed::Loopback), "127.0.0.1 127.255.0.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1"),
            (Err(Closed::Private), "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.1"),
            (Err(Closed::Private), "fc00::1 fdff::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1"),
            (Err(Closed::LinkLocal), "169.254.169.254 168.63.129.16 fe80::1 febf::1"),
            (Err(Closed::Special), "192.0.0.8 192.0.2.1 198.19.0.1 203.0.113.1 255.255.255.255"),
            (Err(Closed::Special), "224.0.0.251 ff02::1 2001::1 2001:db8::1 2002:7f00:1::1"),
            (Err(Closed::Special), "::127.0.0.1 ::ffff:0:7f00:1 64:ff9b:1::1 100::1 3fff::1"),
            (Ok(()), "9.255.255.255 11.0.0.0 100.128.0.0 172.15.255.255 172.32.0.0 223.1.1.1"),
            (Ok(()), "2001:200::1 2a00::1 ::ffff:11.0.0.0 64:ff9b::11.0.0.0"),
        ];
        for (expected, addresses) in cases {
            for ip in addresses.split(' ') {
                assert_eq!(verdict("", "example.org", ip, 80), expected, "{ip}");
            }
        }
    }

    #[test]
    fn an_exception_opens_only_what_it_names() {
        let open = |host, ip, port| {
            verdict("NAS.local 127.0.0.1:8000 10.1.0.0/16 [::1]:81", host, ip, port).is_ok()
        };
        assert!(open("nas.local.", "192.168.0.2", 443) && !open("a.nas.local", "192.168.0.2", 443));
        assert!(open("a", "127.0.0.1", 8000) && open("a", "::ffff:127.0.0.1", 8000));
        assert!(!open("a", "127.0.0.1", 8001) && !open("a", "127.0.0.2", 8000));
        assert!(open("a", "10.1.255.1", 1) && !open("a", "10.2.0.1", 1));
        assert!(open("a", "::1", 81) && !open("a", "::1", 80));
    }

    #[test]
    fn an_exception_reads_back_as_it_is_shown() {
        for text in ["nas", "nas.local:81", "10.0.0.1", "10.0.0.0/8", "::1", "[::1]:81", "fd00::/8"]
        {
            assert_eq!(text.parse::<Exception>().unwrap().to_string(), text);
        }
        for text in ["", "*", "http://nas", "nas:0", "10.0.0", "10.0.0.0/33", "10.0.0.0/8:80"] {
            assert!(text.parse::<Exception>().is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn an_ipv4_address_is_judged_alike_inside_an_ipv6_one(ip: u32) {
            let ip = Ipv4Addr::from(ip);
            let [plain, mapped, translated] =
                ["", "::ffff:", "64:ff9b::"].map(|form| verdict("", "a", &format!("{form}{ip}"), 80));
            prop_assert_eq!((mapped, translated), (plain, plain));
        }
    }
}
