//! A running node: opens what the home holds, starts the services, and stops them.
//!
//! Its public futures are boxed. An `async fn` is compiled in each crate that polls it, so the
//! binary's crate would compile most of the services a second time.

mod routes;
mod stop;
mod wiring;

use std::io;
use std::sync::Arc;

use api::{Error, ErrorKind, Updates, node};
use content::attached::Caches;
use content::files::{FileError, Files};
use content::results::CachedResults;
use content::transfer::InputCaches;
use futures::future::BoxFuture;
use os::blocking;
use parking_lot::RwLock;
use protocol::job::Backend;
use sandbox::Sandbox;
use sandbox::image::Bounds;
use store::Store;
use store::home::Home;
use store::settings::Settings;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::wiring::Services;
use crate::background::Background;
use crate::batches::OpenBatches;
use crate::custody::Custody;
use crate::daemon::{self, CurrentDaemon, Dependencies};
use crate::health::check_room;
use crate::housekeeping::{self, Housekeeping};
use crate::site::Site;

/// A cheap handle to a running node.
#[derive(Clone)]
pub struct Node {
    services: Arc<Services>,
    daemon: CurrentDaemon,
    site: Site,
    background: Background,
    stop: CancellationToken,
}

impl Node {
    /// Starts the node on a home of the current format that no other node uses.
    pub fn start(home: Home, settings: Settings) -> BoxFuture<'static, Result<Self, Error>> {
        Box::pin(Self::open(home, settings))
    }

    async fn open(home: Home, settings: Settings) -> Result<Self, Error> {
        let folder = home.store();
        let (sandbox, store) = tokio::join!(
            Sandbox::open(sandbox_options(&home, &settings)),
            blocking::run(move || Store::open(&folder))
        );
        let store = store.map_err(cannot_start)?;
        let sandbox = sandbox.map_err(cannot_start)?;
        if sandbox.abilities().borrow().why_no_images(Backend::Builtin).is_some() {
            // If a full disk failed the sandbox's trial, the node would run no job until a restart.
            check_room(&home)?;
        }
        let reserve = daemon::disk_reserve(&home);
        sandbox.stores().set_bounds(Bounds { cache: settings.images.cache, reserve });
        let bounds = content::files::Bounds::of(&home, reserve);
        let files = Files::open(&home, bounds).map_err(FileError::Io)?;
        let site = Site::new(home.clone(), settings.http_listen);
        let kept = InputCaches::new(home.kept(), settings.cache.size);
        let results = CachedResults::new(&home);
        let settings = Arc::new(RwLock::new(settings));
        let folder = home.caches();
        let caches = blocking::run(move || Caches::open(folder)).await.map_err(cannot_start)?;
        let custody = Custody::open(&home, &sandbox).await.map_err(cannot_start)?;
        let (handover_streams, incoming_streams) = mpsc::channel(16);
        let deps = Dependencies {
            home,
            settings,
            store,
            files,
            kept,
            results,
            caches,
            sandbox,
            handover_streams,
        };
        let daemon = CurrentDaemon::start(deps.clone()).await.map_err(cannot_start)?;

        let batches = OpenBatches::default();
        let background = Background::default();
        let services = Services::new(&deps, &daemon, &batches, &custody, &site, &background);
        services.batches.resume_batches().await?;
        services.handovers.resume_handovers(incoming_streams);
        services.workspaces.abandon_unfinished();
        let Dependencies { home, settings, store, files, .. } = deps;
        let (history, storage) = (Arc::clone(&services.history), services.storage.clone());
        let kept = Housekeeping { home, settings, store, files, batches, history, storage };
        background.spawn(housekeeping::run(kept));
        Ok(Self {
            services: services.into(),
            daemon,
            site,
            background,
            stop: CancellationToken::new(),
        })
    }

    /// Serves until `stop` resolves or a caller asks the node to stop, then winds down.
    pub async fn run_until(&self, stop: impl Future) -> Result<(), Error> {
        let stopping = async {
            stop.await;
            self.stop.cancel();
            std::future::pending().await
        };
        tokio::select! {
            served = self.serve() => served,
            never = stopping => never,
        }
    }

    fn serve(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            loop {
                let daemon = self.daemon.get();
                tokio::select! {
                    () = daemon.outdated() => self.daemon.restart().await.map_err(cannot_start)?,
                    () = self.stop.cancelled() => break,
                }
            }
            let daemon = self.daemon.get();
            daemon.shut_down_jobs().await;
            self.background.stop().await;
            daemon.stop().await;
            Ok(())
        })
    }

    /// Its HTTP port on loopback.
    pub fn site(&self) -> &Site {
        &self.site
    }

    async fn status(
        &self,
        call: node::GetStatus,
        updates: &Updates,
    ) -> Result<node::NodeStatus, Error> {
        let Services { status, workspaces, .. } = &*self.services;
        let (status, workspaces) =
            tokio::join!(status.status(call, updates), workspaces.list_for_status());
        Ok(node::NodeStatus { workspaces, ..status? })
    }

    async fn reload(&self, _: node::Reload, _: &Updates) -> Result<(), Error> {
        self.daemon.get().reload().await
    }

    async fn mcp_url(&self, _: node::GetMcpUrl, _: &Updates) -> Result<node::McpUrl, Error> {
        let site = self.site.clone();
        let address = blocking::run(move || site.open()).await?;
        Ok(node::McpUrl { url: address.url("/mcp"), token: address.token })
    }

    async fn api_url(&self, _: node::GetApiUrl, _: &Updates) -> Result<node::ApiUrl, Error> {
        let site = self.site.clone();
        let address = blocking::run(move || site.open()).await?;
        Ok(node::ApiUrl { url: address.url(""), token: address.api_token })
    }

    async fn dashboard_url(
        &self,
        _: node::GetDashboardUrl,
        _: &Updates,
    ) -> Result<node::DashboardUrl, Error> {
        let site = self.site.clone();
        Ok(node::DashboardUrl { url: blocking::run(move || site.open()).await?.dashboard_url() })
    }
}

fn cannot_start(error: io::Error) -> Error {
    ErrorKind::Node.because(error)
}

fn sandbox_options(home: &Home, settings: &Settings) -> sandbox::Options {
    sandbox::Options {
        state: home.sandbox(),
        backend: settings.sandbox.backend,
        engine: sandbox::EngineOptions {
            addresses: settings
                .sandbox
                .engine
                .clone()
                .map_or_else(sandbox::engine::usual_addresses, |address| vec![address]),
            runtime: settings.sandbox.runtime.clone(),
            spares: settings.sandbox.spares,
        },
        vm: settings.sandbox.vm,
        disk_reserve: daemon::disk_reserve(home),
        hidden: vec![home.path().into()],
    }
}
