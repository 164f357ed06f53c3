//! Connects to a listed host. The addresses that are judged are the very ones that are dialled, so a
//! name cannot pass with one address and connect to another.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper::{Method, Uri};
use os::blocking;
use protocol::egress;
use protocol::job::AllowedHost;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::problem::Problem;

/// For resolving a name and connecting, together.
const AWAIT_CONNECTION: Duration = Duration::from_secs(30);
/// The head start of each address over the next, as in Happy Eyeballs.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_HOST_BYTES: usize = 254;

/// The host and the port that a request is for.
#[derive(Clone)]
pub struct Target {
    /// An IPv6 address is in brackets.
    host: String,
    port: u16,
}

impl Target {
    /// `None` unless the request is `CONNECT HOST:PORT`, or has an `http://` URI.
    pub fn of(method: &Method, uri: &Uri) -> Option<Self> {
        let port = match (*method == Method::CONNECT, uri.scheme_str()) {
            (true, None) => uri.port_u16()?,
            (false, Some("http")) => uri.port_u16().unwrap_or(80),
            _ => return None,
        };
        let host = uri.host().filter(|host| (1..=MAX_HOST_BYTES).contains(&host.len()))?;
        Some(Self { host: host.into(), port })
    }

    fn bare_host(&self) -> &str {
        self.host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(&self.host)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Where a connection leads, so that it can be judged again when the list of hosts changes.
pub struct Route {
    target: Target,
    address: SocketAddr,
    own: Vec<IpAddr>,
}

impl Route {
    pub fn is_allowed(&self, hosts: &[AllowedHost]) -> bool {
        egress::is_listed(hosts, self.target.bare_host(), self.target.port)
            && egress::judge(hosts, &self.own, self.address).is_ok()
    }
}

pub async fn dial(hosts: &[AllowedHost], target: &Target) -> Result<(TcpStream, Route), Problem> {
    if !egress::is_listed(hosts, target.bare_host(), target.port) {
        return Err(Problem::Unlisted(target.to_string()));
    }
    let unreachable = |cause: io::Error| Problem::Unreachable(target.to_string(), cause);
    let dialling = async {
        let own = blocking::run(own_addresses).await.map_err(unreachable)?;
        let (mut open, mut closed) = (Vec::new(), None);
        for address in lookup_host((target.bare_host(), target.port)).await.map_err(unreachable)? {
            match egress::judge(hosts, &own, address) {
                Ok(()) => open.push(address),
                Err(why) => closed = closed.or(Some((address, why))),
            }
        }
        match closed.filter(|_| open.is_empty()) {
            Some((address, why)) => Err(Problem::Closed(target.to_string(), address, why)),
            None => {
                let (stream, address) = connect(open).await.map_err(unreachable)?;
                Ok((stream, Route { target: target.clone(), address, own }))
            }
        }
    };
    timeout(AWAIT_CONNECTION, dialling).await.unwrap_or_else(|late| Err(unreachable(late.into())))
}

/// Connects to the first of `addresses` that answers.
async fn connect(addresses: Vec<SocketAddr>) -> io::Result<(TcpStream, SocketAddr)> {
    let mut tries = FuturesUnordered::new();
    for (address, position) in addresses.into_iter().zip(0_u32..) {
        tries.push(connect_after(STAGGER * position, address));
    }
    let mut failure = io::Error::other("its name has no address");
    while let Some(tried) = tries.next().await {
        match tried {
            Ok(connected) => return Ok(connected),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

async fn connect_after(
    delay: Duration,
    address: SocketAddr,
) -> io::Result<(TcpStream, SocketAddr)> {
    sleep(delay).await;
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok((stream, address))
}

/// A worker with a public address must not expose its own services through that. Blocks.
fn own_addresses() -> io::Result<Vec<IpAddr>> {
    Ok(if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect())
}
