//! Forwards ports of this computer's loopback into a workspace or a running job.
//!
//! Connections are served on a thread of their own, because the main one may be stuck writing to a
//! reader that does not read.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use api::ErrorKind;
use api::socket::{CallError, Client};
use api::workspaces::Connect;
use content::project::PortMapping;
use os::frames::Stream;
use protocol::hint;
use protocol::ids::JobId;
use store::home::Home;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::Context;
use crate::output::console::Console;

const MAX_PORTS: usize = 100;
/// Further connections wait until one of these has closed.
const MAX_CONNECTIONS: u32 = 512;
const BUFFER_BYTES: usize = 64 << 10;
/// How often to look for a port that is free on both loopback addresses.
const FREE_PORT_TRIES: usize = 10;
/// How long open connections get to deliver their last bytes once the command has ended.
const DRAIN: Duration = Duration::from_secs(1);
/// The pause after a failed `accept`. With no descriptor to spare, the next would fail at once too.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Local ports that are bound, and not yet served.
#[derive(Debug, Default)]
pub struct Listeners(Vec<Port>);

#[derive(Debug)]
struct Port {
    asked: PortMapping,
    bound: PortMapping,
    sockets: Vec<TcpListener>,
}

/// The connections that are being forwarded.
#[derive(Debug)]
pub struct Forwarding(Arc<Semaphore>);

impl Listeners {
    pub fn bind(mappings: &[PortMapping]) -> Result<Self, api::Error> {
        let mut listeners = Self::default();
        mappings.iter().try_for_each(|&mapping| listeners.add(mapping))?;
        Ok(listeners)
    }

    /// Binds one more port, unless it is bound for the same purpose already.
    pub fn add(&mut self, asked: PortMapping) -> Result<(), api::Error> {
        if self.0.iter().any(|port| port.asked == asked) {
            return Ok(());
        }
        if self.0.len() == MAX_PORTS {
            let message = format!("at most {MAX_PORTS} ports can be forwarded at once");
            return Err(ErrorKind::Usage.because(message));
        }
        let PortMapping { local, remote } = asked;
        let (local, sockets) = bind_loopback(local).map_err(|cause| {
            let why = match cause.kind() {
                io::ErrorKind::AddrInUse => "it is already in use".into(),
                _ => cause.to_string(),
            };
            ErrorKind::Conflict
                .because(format!("cannot listen on port {local} of this computer: {why}"))
                .with_hint(hint![format!(
                    "choose another local port with LOCAL:{remote}, or any free one with 0:{remote}"
                )])
        })?;
        self.0.push(Port { asked, bound: PortMapping { local, remote }, sockets });
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each mapping, with the local port that it got.
    pub fn mappings(&self) -> Vec<PortMapping> {
        self.0.iter().map(|port| port.bound).collect()
    }

    /// Names the ports on stderr. One that was chosen here is named even if that is no terminal.
    pub fn announce(&self, cx: &Context) {
        for Port { asked, bound, .. } in &self.0 {
            let route = describe(*bound);
            if asked.local == 0 {
                cx.warn(format!("forwarding {route}"));
            } else {
                cx.note(format!("Forwarding {route}."));
            }
        }
    }

    /// Forwards each connection to `target`, for the rest of the process.
    pub fn forward(self, cx: &Context, target: JobId) -> Result<Forwarding, api::Error> {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        if !self.is_empty() {
            let route = Route {
                home: cx.home()?.clone(),
                console: cx.console.clone(),
                target,
                permits: permits.clone(),
                last_failure: Mutex::default(),
            };
            self.spawn(Arc::new(route)).map_err(|cause| {
                ErrorKind::Node.because(format!("cannot forward ports: {cause}"))
            })?;
        }
        Ok(Forwarding(permits))
    }

    fn spawn(self, route: Arc<Route>) -> io::Result<()> {
        os::raise_open_files_limit();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        let _inside = handle.enter();
        for Port { bound, sockets, .. } in self.0 {
            for socket in sockets {
                socket.set_nonblocking(true)?;
                let listener = tokio::net::TcpListener::from_std(socket)?;
                handle.spawn(route.clone().accept(listener, bound.remote));
            }
        }
        Ok(())
    }
}

impl Forwarding {
    /// Waits a moment for the open connections, since the process's end would cut them.
    pub async fn drain(self) {
        let _ = timeout(DRAIN, self.0.acquire_many(MAX_CONNECTIONS)).await;
    }
}

/// `127.0.0.1:9000 to port 80`.
pub fn describe(PortMapping { local, remote }: PortMapping) -> String {
    format!("127.0.0.1:{local} to port {remote}")
}

/// Binds `port` on 127.0.0.1, and on ::1 if this computer has that. Returns the port that it got.
fn bind_loopback(port: u16) -> io::Result<(u16, Vec<TcpListener>)> {
    let tries = if port == 0 { FREE_PORT_TRIES } else { 1 };
    for _ in 0..tries {
        let ipv4 = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        let bound = ipv4.local_addr()?.port();
        match TcpListener::bind((Ipv6Addr::LOCALHOST, bound)) {
            Ok(ipv6) => return Ok((bound, vec![ipv4, ipv6])),
            // `localhost` would lead to that other program.
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            Err(_) => return Ok((bound, vec![ipv4])),
        }
    }
    Err(io::ErrorKind::AddrInUse.into())
}

/// The way from a local connection to the target.
struct Route {
    home: Home,
    console: Arc<Console>,
    target: JobId,
    permits: Arc<Semaphore>,
    /// A browser that retries should not fill the terminal with one message.
    last_failure: Mutex<String>,
}

impl Route {
    async fn accept(self: Arc<Self>, listener: tokio::net::TcpListener, port: u16) {
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let Ok(permit) = self.permits.clone().acquire_owned().await else { return };
            let route = self.clone();
            tokio::spawn(async move {
                route.carry(socket, port).await;
                drop(permit);
            });
        }
    }

    async fn carry(&self, mut socket: TcpStream, port: u16) {
        let _ = socket.set_nodelay(true);
        match self.connect(port).await {
            Ok(mut stream) => {
                // Each direction ends by itself. A reset from either end closes both.
                let size = BUFFER_BYTES;
                let _ = copy_bidirectional_with_sizes(&mut socket, &mut stream, size, size).await;
            }
            Err(error) => self.report(format!("A connection to port {port} failed: {error}.")),
        }
    }

    async fn connect(&self, port: u16) -> Result<Stream, CallError> {
        let client = Client::connect(&self.home).await.map_err(CallError::Lost)?;
        let request = Connect { target: self.target.to_string(), port };
        Ok(client.open(request, |_| Ok(())).await?.1)
    }

    fn report(&self, failure: String) {
        let mut last = self.last_failure.lock().unwrap_or_else(PoisonError::into_inner);
        if *last != failure {
            self.console.note(&failure);
            *last = failure;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_free_port_is_chosen_on_loopback_and_a_busy_one_is_refused() {
        let any = PortMapping { local: 0, remote: 80 };
        let listeners = Listeners::bind(&[any, any]).unwrap();
        let [bound] = listeners.mappings()[..] else { panic!("{listeners:?}") };
        for socket in &listeners.0[0].sockets {
            let address = socket.local_addr().unwrap();
            assert!(address.ip().is_loopback() && address.port() == bound.local, "{address}");
        }
        let refusal = Listeners::bind(&[bound]).unwrap_err();
        assert!(refusal.message.contains("already in use"), "{refusal}");
    }
}
