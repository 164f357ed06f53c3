//! The node's answers to the calls.

mod assistant;
mod batch;
mod cache;
mod community;
mod confine;
mod credits;
mod describe;
mod doctor;
mod files;
mod follow;
mod history;
mod images;
mod keyring;
mod lending;
mod metrics;
mod mounts;
mod output;
mod problems;
mod reuse;
mod share;
mod status;
mod stop;
mod submit;
mod tasks;
mod via;

use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use sandbox::Sandbox;
use sandbox::image::Bounds;
use tokio_util::sync::CancellationToken;

use super::assistant::{Look, Run, Waited};
use super::{Call, Error, ErrorKind, Updates, batches, jobs, node};
use crate::attached::Caches;
use crate::batches::Batches;
use crate::blocking;
use crate::daemon::{self, Base, Daemon};
use crate::files::{FileError, Files};
use crate::home::Home;
use crate::settings::Settings;
use crate::site::Site;
use crate::store::Store;
use crate::transfer::Kept;
use crate::via::Handovers;

/// A cheap handle to a running node.
#[derive(Clone)]
pub struct Api {
    base: Base,
    daemon: Arc<RwLock<Daemon>>,
    stop: CancellationToken,
    key_turns: Arc<[tokio::sync::Mutex<()>; 16]>,
    seats: assistant::Seats,
    site: Site,
}

/// Sends each call to the method that answers it.
macro_rules! routes {
    ($($call:ty => $method:ident,)+) => {
        impl Api {
            /// Answers the call `name` from what this computer has.
            async fn answer_here(
                &self,
                name: &str,
                request: &[u8],
                updates: Updates,
            ) -> Result<Vec<u8>, Error> {
                $(if name == <$call>::NAME {
                    let request: $call = serde_json::from_slice(request).map_err(mismatch)?;
                    let reply: <$call as Call>::Reply =
                        Box::pin(self.$method(request, &updates)).await?;
                    return serde_json::to_vec(&reply).map_err(mismatch);
                })+
                Err(mismatch(format_args!("it has no call {name:?}")))
            }
        }
    };
}

routes! {
    node::GetStatus => status,
    node::GetMcpUrl => mcp_url,
    node::GetDashboardUrl => dashboard_url,
    node::Reload => reload,
    node::GetWorkload => workload,
    node::GetMetrics => metrics,
    node::Drain => drain,
    node::Stop => stop,
    super::doctor::Examine => examine,
    super::keyring::Pair => pair,
    super::keyring::Join => join,
    super::keyring::List => list_keyring,
    super::keyring::Rename => rename_computer,
    super::keyring::Remove => remove_computer,
    super::keyring::Backup => backup,
    super::keyring::ConfirmBackup => confirm_backup,
    super::keyring::Recover => recover,
    super::community::Create => create_community,
    super::community::Invite => invite,
    super::community::Revoke => revoke,
    super::community::Join => join_community,
    super::community::List => list_communities,
    super::community::ListMembers => list_members,
    super::community::SetLine => set_line,
    super::community::Ban => ban,
    super::community::Leave => leave,
    super::community::FindAccount => find_account,
    super::community::GetLending => lending,
    super::community::SetLending => set_lending,
    super::community::Reclaim => reclaim,
    super::credits::Show => credits,
    super::credits::Give => give,
    super::credits::GetHistory => credit_history,
    super::credits::ListReceipts => list_receipts,
    super::credits::Export => export_receipts,
    jobs::Submit => submit,
    jobs::DryRun => dry_run,
    jobs::Retry => retry,
    jobs::Follow => follow,
    jobs::Cancel => cancel,
    jobs::List => list,
    jobs::Show => show,
    jobs::ListOutputs => list_outputs,
    jobs::ReadOutput => read_output,
    jobs::Save => save,
    jobs::Remove => remove,
    batches::Start => start_batch,
    batches::DryRun => dry_run_batch,
    batches::SearchMount => search_mount,
    batches::Find => find_batch,
    batches::Show => show_batch,
    batches::Follow => follow_batch,
    batches::Cancel => cancel_batch,
    batches::Retry => retry_batch,
    batches::Save => save_batch,
    batches::Remove => remove_batch,
    batches::Render => render_batch,
    super::cache::List => list_caches,
    super::cache::Remove => remove_cache,
    super::images::ImportImage => import_image,
    super::images::PullImage => pull_image,
    super::images::ListImages => list_images,
    super::images::RemoveImage => remove_image,
    super::files::Upload => upload_file,
    super::files::List => list_files,
    super::files::Read => read_file,
    super::files::Save => save_file,
    super::files::Delete => delete_file,
    super::files::GetLimits => file_limits,
    super::tasks::List => list_tasks,
    super::via::Await => await_handover,
    super::via::List => list_handed_over,
    Waited<Run> => run_for_assistant,
    Waited<Look> => look,
    super::assistant::Cancel => cancel_for_assistant,
    super::assistant::Retry => retry_for_assistant,
}

impl Api {
    /// Starts the node on a home whose lock this process holds.
    pub async fn start(home: Home, settings: Settings) -> Result<Self, Error> {
        let options = sandbox::Options {
            state: home.sandbox(),
            backend: settings.sandbox.backend,
            engine: sandbox::engine::EngineOptions {
                addresses: settings
                    .sandbox
                    .engine
                    .clone()
                    .map_or_else(sandbox::engine::usual_addresses, |address| vec![address]),
                runtime: settings.sandbox.runtime.clone(),
                spares: settings.sandbox.spares,
            },
            vm: settings.sandbox.vm,
            disk_reserve: daemon::disk_reserve(&home),
            hidden: vec![home.path().into()],
        };
        let folder = home.store();
        let (sandbox, store) =
            tokio::join!(Sandbox::open(options), blocking::run(move || Store::open(&folder)));
        let store = store.map_err(cannot_start)?;
        let sandbox = sandbox.map_err(cannot_start)?;
        let reserve = daemon::disk_reserve(&home);
        sandbox.stores().set_bounds(Bounds { cache: settings.images.cache, reserve });
        let bounds = crate::files::Bounds::of(&home, reserve);
        let files = Files::open(&home, bounds).map_err(FileError::Io)?;
        let site = Site::new(home.clone(), settings.http_listen);
        let kept = Kept::new(home.kept(), settings.cache.size);
        let (settings, batches) = (RwLock::new(settings).into(), Batches::default());
        let folder = home.caches();
        let caches = blocking::run(move || Caches::open(folder)).await.map_err(cannot_start)?;
        let (handovers, knocks) = Handovers::open(&home, &sandbox).await.map_err(cannot_start)?;
        let base = Base { home, settings, store, files, kept, caches, batches, handovers, sandbox };
        let daemon = Daemon::start(base.clone()).await.map_err(cannot_start)?;
        let api = Self {
            base,
            daemon: RwLock::new(daemon).into(),
            stop: CancellationToken::new(),
            key_turns: Arc::default(),
            seats: assistant::Seats::default(),
            site,
        };
        api.resume_batches().await?;
        api.resume_handovers(knocks);
        Ok(api)
    }

    /// Serves until `stop` resolves or a caller asks the node to stop, then winds down.
    pub async fn run_until(&self, stop: impl Future) -> Result<(), Error> {
        tokio::pin!(stop);
        loop {
            let daemon = self.daemon();
            let outdated = tokio::select! {
                () = daemon.outdated() => true,
                () = self.stop.cancelled() => false,
                _ = &mut stop => false,
            };
            if !outdated {
                daemon.take_leave().await;
            }
            daemon.stop().await;
            if !outdated {
                return Ok(());
            }
            *self.daemon.write() = Daemon::start(self.base.clone()).await.map_err(cannot_start)?;
        }
    }

    /// Answers a face that is in the node's own process.
    pub async fn ask<C: Call>(&self, call: C, updates: Updates) -> Result<C::Reply, Error> {
        let request = serde_json::to_vec(&call).map_err(mismatch)?;
        let reply = Box::pin(self.dispatch(C::NAME, &request, updates)).await?;
        serde_json::from_slice(&reply).map_err(mismatch)
    }

    /// Its place on loopback.
    pub fn site(&self) -> &Site {
        &self.site
    }

    fn daemon(&self) -> Daemon {
        self.daemon.read().clone()
    }

    /// Reads the store, off the threads that run tasks.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.base.store.clone();
        blocking::run(move || read(&store)).await.map_err(|error| ErrorKind::Node.because(error))
    }

    async fn mcp_url(&self, _: node::GetMcpUrl, _: &Updates) -> Result<node::McpUrl, Error> {
        let site = self.site.clone();
        let address = blocking::run(move || site.open()).await?;
        Ok(node::McpUrl { url: address.url("/mcp"), token: address.token })
    }

    async fn dashboard_url(
        &self,
        _: node::GetDashboardUrl,
        _: &Updates,
    ) -> Result<node::DashboardUrl, Error> {
        let site = self.site.clone();
        Ok(node::DashboardUrl { url: blocking::run(move || site.open()).await?.dashboard_url() })
    }

    async fn reload(&self, _: node::Reload, _: &Updates) -> Result<(), Error> {
        let old =
            std::mem::replace(&mut *self.base.settings.write(), Settings::load(&self.base.home)?);
        self.daemon().reload(&old).await;
        Ok(())
    }
}

fn cannot_start(error: io::Error) -> Error {
    ErrorKind::Node.because(error)
}

fn mismatch(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Node.because(format_args!(
        "the node that is running (pitchin {}) does not understand this command: {cause}; \
         restart it with `pitchin down` and try again",
        env!("CARGO_PKG_VERSION")
    ))
}
