//! One mapping in a router, by PCP, NAT-PMP or UPnP. In each, a repeated request is a renewal.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::time::Duration;

use crab_nat::InternetProtocol::Tcp;
use crab_nat::{PortMapping, PortMappingOptions, PortMappingType, TimeoutConfig, natpmp, pcp};
use futures::FutureExt;
use igd_next::PortMappingProtocol::TCP;
use igd_next::aio::Gateway;
use igd_next::aio::tokio::{Tokio, search_gateway};
use igd_next::{AddPortError, SearchOptions};
use protocol::port_mapping::{LEASE, Method};
use tokio::time::timeout;

type Failure = Box<dyn Error + Send + Sync>;

const LEASE_SECONDS: u32 = LEASE.as_secs() as u32;

/// What a router's list of mappings shows.
const DESCRIPTION: &str = "pitchin";

/// 1.75 s in all. The RFCs wait much longer, but a silent router must not hold up the next
/// protocol.
const RETRIES: TimeoutConfig = TimeoutConfig {
    initial_timeout: Duration::from_millis(250),
    max_retries: 2,
    max_retry_timeout: None,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// The longest that a router can delay a stop.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// The way to a router.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Route {
    pub gateway: Ipv4Addr,
    /// Where this computer listens on the router's network.
    pub internal: SocketAddr,
}

impl Route {
    fn port(self) -> Result<NonZeroU16, Failure> {
        Ok(self.internal.port().try_into()?)
    }

    /// A PCP server lets only the holder of a mapping's nonce change it. This one is the same after
    /// a crash, and differs between routes.
    fn nonce(self, secret: &[u8; 32]) -> pcp::Nonce {
        let hash = blake3::keyed_hash(secret, format!("{self:?}").as_bytes());
        let (words, _) = hash.as_bytes().as_chunks::<4>();
        std::array::from_fn(|index| u32::from_le_bytes(words[index]))
    }
}

pub(super) struct Lease {
    pub method: Method,
    pub external: SocketAddr,
    /// The router may grant less or more than was asked for.
    pub duration: Duration,
    handle: Handle,
}

/// What is needed to release a mapping.
enum Handle {
    Datagram(PortMapping),
    Upnp(Gateway<Tokio>),
}

impl Lease {
    /// Asks for the external `port`. The router may choose another.
    pub async fn request(
        method: Method,
        route: Route,
        port: u16,
        secret: &[u8; 32],
    ) -> Result<Self, Failure> {
        let options = PortMappingOptions {
            external_port: NonZeroU16::new(port),
            lifetime_seconds: Some(LEASE_SECONDS),
            timeout_config: Some(RETRIES),
        };
        let request = match method {
            Method::Pcp => by_pcp(route, route.nonce(secret), options).boxed(),
            Method::NatPmp => by_nat_pmp(route, options).boxed(),
            Method::Upnp => by_upnp(route, port).boxed(),
        };
        timeout(REQUEST_TIMEOUT, request).await?
    }

    pub async fn release(self) {
        let port = self.external.port();
        let release = async move {
            match self.handle {
                Handle::Datagram(mapping) => mapping.try_drop().await.is_ok(),
                Handle::Upnp(gateway) => gateway.remove_port(TCP, port).await.is_ok(),
            }
        };
        if !timeout(RELEASE_TIMEOUT, release.boxed()).await.unwrap_or(false) {
            tracing::info!(port, "the router did not release the mapping, which will expire");
        }
    }

    fn from_datagram(method: Method, external: SocketAddr, mapping: PortMapping) -> Self {
        let duration = Duration::from_secs(mapping.lifetime().into());
        Self { method, external, duration, handle: Handle::Datagram(mapping) }
    }
}

async fn by_pcp(
    route: Route,
    nonce: pcp::Nonce,
    options: PortMappingOptions,
) -> Result<Lease, Failure> {
    let port = route.port()?;
    let request = pcp::BaseMapRequest::new(route.gateway.into(), route.internal.ip(), Tcp, port);
    let mapping = pcp::port_mapping(request, Some(nonce), None, options).await?;
    let PortMappingType::Pcp { external_ip, .. } = mapping.mapping_type() else {
        return Err("the answer has no external address".into());
    };
    let external = SocketAddr::new(external_ip, mapping.external_port().get());
    Ok(Lease::from_datagram(Method::Pcp, external, mapping))
}

async fn by_nat_pmp(route: Route, options: PortMappingOptions) -> Result<Lease, Failure> {
    let port = route.port()?;
    // This changes nothing in the router, which answers it quickly if at all.
    let quick = TimeoutConfig { max_retries: 1, ..RETRIES };
    let ip = natpmp::external_address(route.gateway.into(), Some(quick)).await?;
    let mapping = natpmp::port_mapping(route.gateway.into(), Tcp, port, options).await?;
    let external = SocketAddr::from((ip, mapping.external_port().get()));
    Ok(Lease::from_datagram(Method::NatPmp, external, mapping))
}

/// A router that grants only permanent mappings is not used, since a crash would leave one behind.
async fn by_upnp(Route { internal, .. }: Route, port: u16) -> Result<Lease, Failure> {
    let bind_addr = SocketAddr::new(internal.ip(), 0);
    let gateway = search_gateway(SearchOptions { bind_addr, ..SearchOptions::default() }).await?;
    let ip = gateway.get_external_ip().await?;
    let added = gateway.add_port(TCP, port, internal, LEASE_SECONDS, DESCRIPTION).await;
    let port = match added {
        Ok(()) => port,
        Err(AddPortError::PortInUse) => {
            gateway.add_any_port(TCP, internal, LEASE_SECONDS, DESCRIPTION).await?
        }
        Err(error) => return Err(error.into()),
    };
    let external = SocketAddr::new(ip, port);
    Ok(Lease { method: Method::Upnp, external, duration: LEASE, handle: Handle::Upnp(gateway) })
}
