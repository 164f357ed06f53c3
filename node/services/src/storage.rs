//! Measures what the home uses, and keeps all its caches together within the setting `cache.total`.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use api::node::{DiskUse, GetDiskUse};
use api::{Error, ErrorKind, Updates};
use os::blocking;
use parking_lot::Mutex;
use protocol::eviction;
use protocol::units::Bytes;
use sandbox::image::Images;
use tokio::time::sleep;

use crate::daemon::{CurrentDaemon, Dependencies};

const CHECK_EVERY: Duration = Duration::from_secs(5);
/// A walk of the hand-overs' folders is followed by a rest that is this many times as long.
const REST_PER_WALK: u32 = 200;

/// A cheap handle to all that holds content in the home.
#[derive(Clone)]
pub(crate) struct Storage {
    deps: Dependencies,
    daemon: CurrentDaemon,
    measured: Arc<Mutex<Measured>>,
}

/// The sizes that no index knows, as they were last measured in the background.
#[derive(Clone, Copy, Default)]
struct Measured {
    logs: Option<Bytes>,
    handovers: Option<Bytes>,
}

impl Storage {
    pub fn new(deps: Dependencies, daemon: CurrentDaemon) -> Self {
        Self { deps, daemon, measured: Arc::default() }
    }

    pub async fn disk_use(&self, _: GetDiskUse, _: &Updates) -> Result<DiskUse, Error> {
        let storage = self.clone();
        blocking::run(move || storage.measure()).await.map_err(|cause| {
            ErrorKind::Node.because(format_args!("cannot measure the home's disk use: {cause}"))
        })
    }

    /// Notes the size of the history's logs.
    pub fn set_logs_size(&self, size: Bytes) {
        self.measured.lock().logs = Some(size);
    }

    /// Runs until it is dropped.
    pub async fn run(&self) {
        tokio::join!(self.keep_within_budget(), self.keep_measuring_handovers());
    }

    async fn keep_within_budget(&self) {
        loop {
            sleep(CHECK_EVERY).await;
            let storage = self.clone();
            if let Err(error) = blocking::run(move || storage.evict()).await {
                tracing::warn!(kind = ?error.kind(), "the caches may be over their budget");
            }
        }
    }

    async fn keep_measuring_handovers(&self) {
        loop {
            let (home, started) = (self.deps.home.clone(), Instant::now());
            let walk = move || [home.held(), home.handed()].map(|it| os::disk::size_of_tree(&it));
            let size = blocking::run(walk).await.into_iter().sum();
            self.measured.lock().handovers = Some(size);
            sleep((started.elapsed() * REST_PER_WALK).max(CHECK_EVERY)).await;
        }
    }

    /// Reads the indexes, and walks no tree. Blocks.
    fn measure(&self) -> io::Result<DiskUse> {
        let Measured { logs, handovers } = *self.measured.lock();
        let sizes = self.cache_sizes()?;
        let [kept_inputs, cached_results, cache_folders, cached_images, workspaces] = sizes;
        Ok(DiskUse {
            stored_files_bytes: self.deps.files.size()?.0,
            imported_images_bytes: self.deps.sandbox.images().imported_size().0,
            logs_bytes: logs.map(|size| size.0),
            handovers_bytes: handovers.map(|size| size.0),
            kept_inputs_bytes: kept_inputs.0,
            cached_results_bytes: cached_results.0,
            cache_folders_bytes: cache_folders.0,
            cached_images_bytes: cached_images.0,
            cached_workspaces_bytes: workspaces.0,
            cache_budget_bytes: self.budget(sizes.into_iter().sum()).0,
        })
    }

    fn cache_sizes(&self) -> io::Result<[Bytes; 5]> {
        Ok([
            self.daemon.get().input_cache().size()?,
            self.deps.results.size()?,
            self.deps.caches.candidates().iter().map(|it| it.usage.size).sum(),
            self.image_stores().into_iter().map(Images::cache_size).sum(),
            self.daemon.get().cached_workspaces().iter().map(|it| it.usage.size).sum(),
        ])
    }

    fn budget(&self, cached: Bytes) -> Bytes {
        let stated = self.deps.settings.read().cache.total;
        stated.unwrap_or_else(|| match os::disk::free_space(self.deps.home.path()) {
            Ok(space) if space.total > Bytes::ZERO => {
                eviction::default_budget(cached, space.available)
            }
            // Some network file systems give no size at all.
            _ => Bytes(u64::MAX),
        })
    }

    /// Evicts the least recently used of all that can be fetched or made again. Blocks.
    fn evict(&self) -> io::Result<()> {
        let Dependencies { results, caches, .. } = &self.deps;
        results.trim()?;
        let cached = self.cache_sizes()?.into_iter().sum();
        let budget = self.budget(cached);
        if cached <= budget {
            return Ok(());
        }
        let daemon = self.daemon.get();
        let (inputs, [own, public]) = (daemon.input_cache(), self.image_stores());
        let workspaces = daemon.cached_workspaces().iter().map(|it| it.with_key(())).collect();
        let folders = caches.candidates().iter().map(|it| it.with_key(())).collect();
        let all: [(_, &dyn Fn(Bytes) -> io::Result<()>); 6] = [
            (inputs.candidates()?, &|size| inputs.shrink_to(size)),
            (results.candidates()?, &|size| results.shrink_to(size)),
            (folders, &|size| {
                caches.shrink_to(size);
                Ok(())
            }),
            (own.candidates(), &|size| own.shrink_to(size).map_err(io::Error::other)),
            (public.candidates(), &|size| public.shrink_to(size).map_err(io::Error::other)),
            (workspaces, &|size| {
                daemon.shrink_workspaces_to(size);
                Ok(())
            }),
        ];
        let (candidates, shrinkers): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        let limits = eviction::divide(budget, &candidates).into_iter().zip(shrinkers);
        // One cache's failure must not keep the others over the budget.
        let shrunk: Vec<_> = limits.filter_map(|(limit, shrink_to)| limit.map(shrink_to)).collect();
        shrunk.into_iter().collect()
    }

    /// A store for one member's job is deleted when that job ends, so it is not among them.
    fn image_stores(&self) -> [&Images; 2] {
        let stores = self.deps.sandbox.stores();
        [stores.own(), stores.public()]
    }
}
