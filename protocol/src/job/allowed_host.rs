//! The hosts that a job with no network may reach through its proxy.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::hint::{Notice, Param};

/// What stands before and after the host in the note about a refused connection.
const REFUSAL: [&str; 2] = ["a connection to ", " was refused, because it is not an allowed host"];

/// `HOST[:PORT]`, where the host is a name, `*.` and a name, or an address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct AllowedHost {
    host: Host,
    /// Unstated: any port.
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Host {
    /// In lower case, with no final dot.
    Name(String),
    /// Every name under this one, but not this one itself.
    Under(String),
    Address(IpAddr),
}

/// Why text does not name a host.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not HOST or HOST:PORT, such as example.org, *.example.org or 10.0.0.5:8080")]
pub struct AllowedHostError(String);

impl AllowedHost {
    /// The most that one job may list.
    pub const MAX: usize = 100;
    const MAX_NAME_BYTES: usize = 253;

    /// Whether this lets a job ask for the host called `name`.
    pub fn allows_name(&self, name: &str, port: u16) -> bool {
        let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
        let is_host = match &self.host {
            Host::Name(listed) => name == *listed,
            Host::Under(parent) => name.strip_suffix(parent).is_some_and(|it| it.ends_with('.')),
            Host::Address(_) => false,
        };
        is_host && self.allows_port(port)
    }

    /// Whether this lists `address` literally. Only then may a job reach a private one.
    pub fn allows_address(&self, address: IpAddr, port: u16) -> bool {
        self.host == Host::Address(address.to_canonical()) && self.allows_port(port)
    }

    fn allows_port(&self, port: u16) -> bool {
        self.port.is_none_or(|listed| listed == port)
    }

    fn parse(text: &str) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, Some(port.parse().ok().filter(|port| *port != 0)?))
            }
            _ => (text, None),
        };
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let host = match (bracketed, host.parse::<IpAddr>()) {
            (Some(inner), _) => Host::Address(inner.parse::<Ipv6Addr>().ok()?.to_canonical()),
            (None, Ok(address)) => Host::Address(address.to_canonical()),
            (None, Err(_)) => match host.strip_prefix("*.") {
                Some(parent) => Host::Under(Self::name(parent)?),
                None => Host::Name(Self::name(host)?),
            },
        };
        Some(Self { host, port })
    }

    fn name(text: &str) -> Option<String> {
        let text = text.strip_suffix('.').unwrap_or(text);
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_allowed);
        (text.len() <= Self::MAX_NAME_BYTES && text.split('.').all(is_label))
            .then(|| text.to_ascii_lowercase())
    }
}

impl FromStr for AllowedHost {
    type Err = AllowedHostError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text.trim()).ok_or_else(|| AllowedHostError(text.into()))
    }
}

impl TryFrom<String> for AllowedHost {
    type Error = AllowedHostError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<AllowedHost> for String {
    fn from(host: AllowedHost) -> Self {
        host.to_string()
    }
}

impl fmt::Display for AllowedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Name(name) => write!(f, "{name}"),
            Host::Under(parent) => write!(f, "*.{parent}"),
            Host::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Host::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl AllowedHost {
    /// A worker's note that its proxy refused `target`.
    pub fn refusal(target: &str) -> String {
        REFUSAL.join(target)
    }

    /// Any note of a worker's, with a hint if it is a [`Self::refusal`].
    pub fn explain(note: String) -> Notice {
        let target = note.strip_prefix(REFUSAL[0]).and_then(|rest| rest.strip_suffix(REFUSAL[1]));
        let target = target.and_then(|target| target.parse::<Self>().ok());
        let hint = target.map(|target| {
            crate::hint!["to allow it, add ", Param::AllowHost, format!(" {target}")]
        });
        Notice::new(note, hint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_note_about_a_refused_host_gets_a_hint() {
        let hint = crate::hint!["to allow it, add ", Param::AllowHost, " a.org:443"];
        assert_eq!(AllowedHost::explain(AllowedHost::refusal("a.org:443")).hint, Some(hint));
        assert_eq!(AllowedHost::explain(AllowedHost::refusal("a; rm b")).hint, None);
        assert_eq!(AllowedHost::explain("it is late".into()), Notice::from("it is late"));
    }

    fn host(text: &str) -> AllowedHost {
        text.parse().unwrap()
    }

    #[test]
    fn a_name_allows_only_itself_and_a_wildcard_only_what_is_under_it() {
        assert!(host("Example.org.").allows_name("EXAMPLE.org", 22));
        assert!(!host("example.org").allows_name("a.example.org", 443));
        assert!(!host("example.org:443").allows_name("example.org", 80));
        assert!(host("*.example.org").allows_name("a.b.example.org.", 443));
        for other in ["example.org", "badexample.org", "a.example.org.test"] {
            assert!(!host("*.example.org").allows_name(other, 443), "{other}");
        }
    }

    #[test]
    fn an_address_is_the_same_however_it_is_written() {
        let address = |text: &str| text.parse().unwrap();
        assert!(host("10.0.0.5:80").allows_address(address("::ffff:10.0.0.5"), 80));
        assert!(host("::1").allows_address(address("::1"), 9));
        assert!(!host("localhost").allows_address(address("127.0.0.1"), 80));
        assert_eq!(host("[0:0::1]:80").to_string(), "[::1]:80");
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "*", "a..b", "a:0", "a:http", "https://a.org", "a.org/x", "a.*.org", "[a]"]
        {
            assert!(text.parse::<AllowedHost>().is_err(), "{text}");
        }
    }
}
