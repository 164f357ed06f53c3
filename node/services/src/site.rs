//! The node's place on loopback: its port, its token, and the URLs that follow from them.
//!
//! Nothing listens until a URL is first needed. From then on the port opens at each start, since a
//! client or a browser has that URL. The `http` crate serves what arrives.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::{fs, io};

use api::ErrorKind;
use api::site::Address;
use data_encoding::HEXLOWER;
use os::{durable, random};
use parking_lot::Mutex;
use protocol::hint;
use protocol::hint::Action;
use store::home::Home;
use tokio::sync::Notify;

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
            ErrorKind::Node
                .because(format_args!("cannot serve HTTP on {place}: {error}"))
                .with_hint(hint![
                    "fix that, or name another address with ",
                    Action::Set.on("http.listen 127.0.0.1:PORT")
                ])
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
        let api_token = kept.map(|kept| kept.api_token.clone()).filter(|token| token.len() >= 32);
        let address = Address {
            socket: listener.local_addr()?,
            token: token.unwrap_or_else(|| HEXLOWER.encode(&random::bytes::<32>())),
            dashboard_key: key.unwrap_or_else(|| HEXLOWER.encode(&random::bytes::<16>())),
            api_token: api_token.unwrap_or_else(|| HEXLOWER.encode(&random::bytes::<32>())),
        };
        if last.as_ref() != Some(&address) {
            durable::write(&file, &serde_json::to_vec(&address)?)?;
        }
        Ok((address, listener))
    }
}
