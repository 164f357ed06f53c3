//! Keeps this computer's port forwarded by its router, and gives the port back at a stop.

mod lease;

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use os::{blocking, uptime};
use protocol::port_mapping::{Method, RETRY, Status, renew_after};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::lease::{Lease, Route};

/// How often the default gateway is looked up. It can change while the addresses stay the same.
const ROUTE_PERIOD: Duration = Duration::from_secs(10);

/// Debounces a burst of address changes.
const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Mapper {
    listening: watch::Receiver<Vec<SocketAddr>>,
    status: watch::Sender<Status>,
    /// A secret that stays the same across restarts.
    secret: [u8; 32],
    route: Option<Route>,
    lease: Option<Lease>,
    backoff: Duration,
}

impl Mapper {
    pub fn new(
        listening: watch::Receiver<Vec<SocketAddr>>,
        status: watch::Sender<Status>,
        secret: [u8; 32],
    ) -> Self {
        status.send_replace(Status::Asking);
        Self { listening, status, secret, route: None, lease: None, backoff: Duration::ZERO }
    }

    /// Returns after `stop`, once the mapping has been released.
    pub async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(Box::pin(self.keep_mapped())).await;
        self.release().await;
    }

    async fn keep_mapped(&mut self) {
        // This clock counts sleep, as the router's lease does.
        let mut due = uptime();
        sleep(PAUSE).await;
        loop {
            let has_moved = self.follow_route().await;
            if has_moved || uptime() >= due {
                let wait = self.ask().await;
                due = uptime() + wait;
            }
            let wait = due.saturating_sub(uptime()).min(ROUTE_PERIOD);
            match timeout(wait, self.listening.changed()).await {
                // Many networks use the same addresses, so the route alone may not show a move.
                Ok(Ok(())) => {
                    due = uptime();
                    sleep(PAUSE).await;
                }
                Ok(Err(_)) => return,
                Err(_) => {}
            }
        }
    }

    /// Returns whether the way to the router has changed, which ends the current mapping.
    async fn follow_route(&mut self) -> bool {
        let listening = self.listening.borrow_and_update().clone();
        let route = blocking::run(move || find_route(&listening)).await;
        if route == self.route {
            return false;
        }
        self.publish(Status::Asking);
        self.release().await;
        self.route = route;
        self.backoff = Duration::ZERO;
        true
    }

    /// Makes or renews the mapping, and returns how long to wait before asking again.
    async fn ask(&mut self) -> Duration {
        let status = match self.route {
            Some(route) => self.request(route).await,
            None => Status::NoRouter,
        };
        self.publish(status);
        if status == Status::DoubleNat {
            self.release().await;
        }
        if let (Status::Mapped { .. }, Some(lease)) = (status, &self.lease) {
            self.backoff = Duration::ZERO;
            return renew_after(lease.duration);
        }
        self.backoff = RETRY.after(self.backoff);
        self.backoff
    }

    /// After a failure the last lease is kept, since the router may still hold it.
    async fn request(&mut self, route: Route) -> Status {
        let current = self.lease.as_ref().map(|lease| lease.method);
        let port = self.lease.as_ref().map_or(route.internal.port(), |it| it.external.port());
        for method in Method::order(current) {
            match Lease::request(method, route, port, &self.secret).await {
                Ok(lease) => return Status::granted(method, self.lease.insert(lease).external),
                Err(error) => tracing::debug!(%method, %error, "the router mapped no port"),
            }
        }
        Status::Refused
    }

    async fn release(&mut self) {
        let (Some(lease), Some(route)) = (self.lease.take(), self.route) else { return };
        // On another network the request would reach a different router. The lease expires.
        if self.listening.borrow().contains(&route.internal) {
            lease.release().await;
        }
    }

    fn publish(&self, status: Status) {
        if self.status.send_replace(status) != status {
            tracing::info!(?status, "the port mapping has changed");
        }
    }
}

/// The default gateway, and the private address that faces it, if that is listened on.
fn find_route(listening: &[SocketAddr]) -> Option<Route> {
    let gateway = os::gateway::default_gateway()?;
    // Connecting a UDP socket sends nothing.
    let probe = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    probe.connect((gateway, crab_nat::GATEWAY_PORT)).ok()?;
    let SocketAddr::V4(from) = probe.local_addr().ok()? else { return None };
    let internal = listening.iter().copied().find(|socket| socket.ip() == *from.ip())?;
    from.ip().is_private().then_some(Route { gateway, internal })
}
