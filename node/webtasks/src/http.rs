//! One request at a time, to permitted addresses only.
//!
//! A name is judged inside the resolver, whose answer is the very list that gets dialled, so a name
//! cannot pass with one address and connect to another. Redirects are followed here, not by the
//! client, so each is judged too. No proxy is used, since a proxy would do the dialling.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use os::blocking;
use protocol::web::{self, Exception};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT_ENCODING, LOCATION};
use reqwest::{Client, Response, redirect};
use tokio::sync::Mutex;
use url::{Host, Url};

use super::error::BadUrl;
use super::error::{Cause, Refused};

/// What robots.txt calls us.
pub const AGENT: &str = "pitchin";
pub const MAX_REDIRECTS: usize = 10;
const MAX_URL_BYTES: usize = 2048;
/// How long a server may stay silent.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Http {
    exceptions: Arc<[Exception]>,
    /// A resolver is not told the port, so each port that an exception names has a client of its
    /// own. All other ports share the one under 0.
    clients: Mutex<BTreeMap<u16, Client>>,
}

/// The answer to one request.
pub enum Answer {
    Content(Box<Response>),
    Moved(Url),
}

/// `url` without its fragment, if it may be asked for.
pub fn usable(url: Result<Url, url::ParseError>) -> Result<Url, BadUrl> {
    let mut url = url?;
    url.set_fragment(None);
    if !matches!(url.scheme(), "http" | "https") {
        Err(BadUrl::Scheme)
    } else if !url.username().is_empty() || url.password().is_some() {
        Err(BadUrl::Credentials)
    } else if url.as_str().len() > MAX_URL_BYTES {
        Err(BadUrl::TooLong(MAX_URL_BYTES))
    } else {
        Ok(url)
    }
}

impl Http {
    pub fn new(exceptions: Vec<Exception>) -> Self {
        Self { exceptions: exceptions.into(), clients: Mutex::default() }
    }

    /// The content at `url`, after any redirects.
    pub async fn get(&self, url: &Url) -> Result<Response, Cause> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            match self.ask(&url).await? {
                Answer::Content(response) => return Ok(*response),
                Answer::Moved(next) => url = next,
            }
        }
        Err(Cause::Redirects(MAX_REDIRECTS))
    }

    pub async fn ask(&self, url: &Url) -> Result<Answer, Cause> {
        let port = url.port_or_known_default().unwrap_or(0);
        let named = self.exceptions.iter().any(|exception| exception.port() == Some(port));
        let guard =
            Guard { exceptions: self.exceptions.clone(), port: if named { port } else { 0 } };
        // The client asks no resolver about an address.
        match url.host() {
            Some(Host::Ipv4(ip)) => guard.judge(&ip.to_string(), ip.into())?,
            Some(Host::Ipv6(ip)) => guard.judge(&ip.to_string(), ip.into())?,
            Some(Host::Domain(_)) | None => {}
        }
        let request = self.client(guard).await?.get(url.clone()).header(ACCEPT_ENCODING, "gzip");
        let response = request.send().await?;
        match (response.status().as_u16(), response.headers().get(LOCATION)) {
            (200..=299, _) => Ok(Answer::Content(response.into())),
            (301..=303 | 307 | 308, Some(location)) => {
                let next = url.join(&String::from_utf8_lossy(location.as_bytes()));
                usable(next).map(Answer::Moved).map_err(Cause::BadRedirect)
            }
            _ => Err(Cause::Status(response.status())),
        }
    }

    async fn client(&self, guard: Guard) -> Result<Client, Cause> {
        let (mut clients, port) = (self.clients.lock().await, guard.port);
        if let Some(client) = clients.get(&port) {
            return Ok(client.clone());
        }
        let client = blocking::run(move || build(&guard)).await?;
        Ok(clients.entry(port).or_insert(client).clone())
    }
}

/// Reads the system's certificates, so it blocks.
fn build(guard: &Guard) -> reqwest::Result<Client> {
    sandbox::tls::choose_provider();
    let builder = || {
        Client::builder()
            .user_agent(format!("{AGENT}/{}", env!("CARGO_PKG_VERSION")))
            .no_proxy()
            .redirect(redirect::Policy::none())
            .dns_resolver(guard.clone())
            .connect_timeout(PATIENCE)
            .read_timeout(PATIENCE)
    };
    // A computer with no certificates installed can still speak plain HTTP.
    builder().build().or_else(|_| builder().tls_certs_only([]).build())
}

#[derive(Clone)]
struct Guard {
    exceptions: Arc<[Exception]>,
    port: u16,
}

impl Guard {
    fn judge(&self, host: &str, ip: IpAddr) -> Result<(), Refused> {
        web::judge(&self.exceptions, host, SocketAddr::new(ip, self.port)).map_err(|why| Refused {
            host: host.into(),
            ip,
            why,
        })
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let (mut open, mut refusal) = (Vec::new(), None);
            for address in tokio::net::lookup_host((name.as_str(), 0)).await? {
                match guard.judge(name.as_str(), address.ip()) {
                    Ok(()) => open.push(address),
                    Err(refused) => refusal = refusal.or(Some(refused)),
                }
            }
            match refusal.filter(|_| open.is_empty()) {
                Some(refused) => Err(refused.into()),
                None => Ok(Box::new(open.into_iter()) as Addrs),
            }
        })
    }
}
