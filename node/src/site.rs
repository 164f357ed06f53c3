//! The node's place on loopback: its port, its token, and the URLs that follow from them.
//!
//! Nothing listens until a URL is first needed. From then on the port opens at each start, since a
//! client or a browser has that URL. [`crate::web`] serves what arrives.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::{fs, io};

use data_encoding::HEXLOWER;
use parking_lot::Mutex;
use protocol::ids::JobId;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::api::{self, ErrorKind};
use crate::home::Home;
use crate::{durable, random};

/// A cheap handle to the site, open or not.
#[derive(Clone)]
pub struct Site(Arc<Shared>);

struct Shared {
    home: Home,
    /// The setting `http.listen`.
    stated: Option<SocketAddr>,
    open: Mutex<Option<(Address, Option<TcpListener>)>>,
    opened: Notify,
}

/// Where the site is, and the secrets that let a caller in. It is the home's `web.json`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// On loopback.
    pub socket: SocketAddr,
    /// Gives all that MCP can do.
    pub token: String,
    /// Gives all that the dashboard can do. That is more than an assistant may, so it does not
    /// follow from the token.
    #[serde(default)]
    pub dashboard_key: String,
}

impl Site {
    /// A site that is not open yet.
    pub fn new(home: Home, stated: Option<SocketAddr>) -> Self {
        Self(Arc::new(Shared { home, stated, open: Mutex::default(), opened: Notify::new() }))
    }

    /// Whether the person has stated an address, or a URL was given out.
    pub fn is_expected(&self) -> bool {
        self.0.stated.is_some() || self.0.home.web().exists()
    }

    /// Opens it, unless it is open. Blocks.
    pub fn open(&self) -> Result<Address, api::Error> {
        let mut open = self.0.open.lock();
        if let Some((address, _)) = &*open {
            return Ok(address.clone());
        }
        let (address, listener) = self.bind().map_err(|error| {
            let place = self.0.stated.map_or("loopback".into(), |stated| stated.to_string());
            ErrorKind::Node.because(format_args!(
                "cannot serve HTTP on {place}: {error}; mend that, or name another address with \
                 `pitchin config set http.listen 127.0.0.1:PORT`"
            ))
        })?;
        *open = Some((address.clone(), Some(listener)));
        self.0.opened.notify_one();
        Ok(address)
    }

    /// Resolves once it is open, for the one caller that serves it.
    pub async fn opened(&self) -> (Address, TcpListener) {
        loop {
            self.0.opened.notified().await;
            if let Some((address, listener)) = &mut *self.0.open.lock()
                && let Some(listener) = listener.take()
            {
                return (address.clone(), listener);
            }
        }
    }

    fn bind(&self) -> io::Result<(Address, TcpListener)> {
        let file = self.0.home.web();
        let last: Option<Address> =
            fs::read(&file).ok().and_then(|it| serde_json::from_slice(&it).ok());
        let last = last.filter(|last| last.socket.ip().is_loopback() && last.token.len() >= 32);
        let (listener, kept) = match (self.0.stated, &last) {
            (Some(stated), last) => (TcpListener::bind(stated)?, last.as_ref()),
            (None, Some(last)) if let Ok(listener) = TcpListener::bind(last.socket) => {
                (listener, Some(last))
            }
            // Whatever has taken the old port may be sent the old secrets.
            (None, _) => (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, None),
        };
        listener.set_nonblocking(true)?;
        let token = kept.map(|kept| kept.token.clone());
        let key = kept.map(|kept| kept.dashboard_key.clone()).filter(|key| key.len() >= 32);
        let address = Address {
            socket: listener.local_addr()?,
            token: token.unwrap_or_else(|| HEXLOWER.encode(&random::bytes::<32>())),
            dashboard_key: key.unwrap_or_else(|| HEXLOWER.encode(&random::bytes::<16>())),
        };
        if last.as_ref() != Some(&address) {
            durable::write(&file, &serde_json::to_vec(&address)?)?;
        }
        Ok((address, listener))
    }
}

impl Address {
    /// The URL of `path`, which starts with a slash.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.socket)
    }

    /// The dashboard. Its key is in the path, since a cookie would go to every port of loopback.
    pub fn dashboard_url(&self) -> String {
        self.url(&format!("/dashboard/{}/", self.dashboard_key))
    }

    /// The page of a batch's results. With `/POSITION` it is an item's, and with `.csv` the CSV.
    pub fn results_url(&self, batch: JobId) -> String {
        self.url(&format!("/results/{}/{batch}", self.results_key(batch)))
    }

    /// Lets a browser read one batch's results, and nothing else.
    pub fn results_key(&self, batch: JobId) -> String {
        let material = format!("{} {batch}", self.token);
        HEXLOWER.encode(&blake3::derive_key("pitchin results page", material.as_bytes())[..16])
    }
}
