//! Builds each service from the things that it uses, the lower ones first.

use std::sync::Arc;

use crate::assistant::{AssistantService, workspace};
use crate::background::Background;
use crate::batches::{BatchService, OpenBatches};
use crate::caches::CacheService;
use crate::catalog::Catalog;
use crate::communities::CommunityService;
use crate::custody::Custody;
use crate::daemon::{CurrentDaemon, Dependencies};
use crate::doctor::Doctor;
use crate::files::FileService;
use crate::handovers::HandoverService;
use crate::health::Health;
use crate::here::HereService;
use crate::history::History;
use crate::images::ImageService;
use crate::jobs::JobService;
use crate::keyring::KeyringService;
use crate::privacy::PrivacyService;
use crate::site::Site;
use crate::status::StatusService;
use crate::storage::Storage;
use crate::tasks::TaskService;
use crate::workspaces::WorkspaceService;

/// The services that answer calls.
pub(super) struct Services {
    pub communities: Arc<CommunityService>,
    pub history: Arc<History>,
    pub jobs: Arc<JobService>,
    pub tasks: Arc<TaskService>,
    pub batches: Arc<BatchService>,
    pub catalog: Arc<Catalog>,
    pub handovers: Arc<HandoverService>,
    pub workspaces: WorkspaceService,
    pub assistant: Arc<AssistantService>,
    pub status: Arc<StatusService>,
    pub storage: Storage,
    pub keyring: Arc<KeyringService>,
    pub doctor: Arc<Doctor>,
    pub file_store: Arc<FileService>,
    pub here: Arc<HereService>,
    pub images: Arc<ImageService>,
}

impl Services {
    #[expect(clippy::too_many_lines, reason = "it is a list with no logic, best read in one place")]
    pub fn new(
        deps: &Dependencies,
        daemon: &CurrentDaemon,
        open_batches: &OpenBatches,
        custody: &Custody,
        site: &Site,
        background: &Background,
    ) -> Self {
        let Dependencies { home, settings, store, files, kept, caches, sandbox, .. } = deps;
        let health = Arc::new(Health {
            home: home.clone(),
            settings: settings.clone(),
            store: store.clone(),
            daemon: daemon.clone(),
        });
        let communities = Arc::new(CommunityService {
            home: home.clone(),
            settings: settings.clone(),
            daemon: daemon.clone(),
            health: health.clone(),
        });
        let privacy = Arc::new(PrivacyService {
            settings: settings.clone(),
            daemon: daemon.clone(),
            communities: communities.clone(),
        });
        let history = Arc::new(History {
            home: home.clone(),
            store: store.clone(),
            results: deps.results.clone(),
            files: files.clone(),
            daemon: daemon.clone(),
            health: health.clone(),
            privacy: privacy.clone(),
        });
        let jobs = Arc::new(JobService {
            home: home.clone(),
            settings: settings.clone(),
            store: store.clone(),
            files: files.clone(),
            sandbox: sandbox.clone(),
            custody: custody.clone(),
            daemon: daemon.clone(),
            privacy: privacy.clone(),
            history: history.clone(),
            key_locks: Default::default(),
        });
        let tasks = Arc::new(TaskService {
            home: home.clone(),
            settings: settings.clone(),
            files: files.clone(),
        });
        let batches = Arc::new(BatchService {
            home: home.clone(),
            settings: settings.clone(),
            store: store.clone(),
            files: files.clone(),
            open_batches: open_batches.clone(),
            daemon: daemon.clone(),
            site: site.clone(),
            background: background.clone(),
            health: health.clone(),
            privacy: privacy.clone(),
            history: history.clone(),
            jobs: jobs.clone(),
            tasks: tasks.clone(),
        });
        let catalog = Arc::new(Catalog {
            store: store.clone(),
            files: files.clone(),
            daemon: daemon.clone(),
            health: health.clone(),
            history: history.clone(),
            batches: batches.clone(),
        });
        let kept_data = Arc::new(CacheService {
            kept: kept.clone(),
            caches: caches.clone(),
            daemon: daemon.clone(),
        });
        let handovers = Arc::new(HandoverService {
            home: home.clone(),
            store: store.clone(),
            files: files.clone(),
            sandbox: sandbox.clone(),
            open_batches: open_batches.clone(),
            custody: custody.clone(),
            daemon: daemon.clone(),
            background: background.clone(),
            privacy: privacy.clone(),
            history: history.clone(),
            jobs: jobs.clone(),
            batches: batches.clone(),
            caches: kept_data,
        });
        let workspaces = WorkspaceService {
            home: home.clone(),
            daemon: daemon.clone(),
            background: background.clone(),
            history: history.clone(),
            jobs: jobs.clone(),
            handovers: handovers.clone(),
            directory: Default::default(),
            reports: Default::default(),
            projects: Default::default(),
            merger: Default::default(),
            locks: Default::default(),
            creations: Default::default(),
        };
        let assistant = Arc::new(AssistantService {
            home: home.clone(),
            store: store.clone(),
            daemon: daemon.clone(),
            history: history.clone(),
            jobs: jobs.clone(),
            tasks: tasks.clone(),
            batches: batches.clone(),
            rejoin_keys: Default::default(),
            workspaces: workspaces.clone(),
            commands: workspace::Commands::new(home),
        });
        let status = Arc::new(StatusService {
            home: home.clone(),
            daemon: daemon.clone(),
            health: health.clone(),
            communities: communities.clone(),
        });
        let keyring = Arc::new(KeyringService {
            settings: settings.clone(),
            daemon: daemon.clone(),
            communities: communities.clone(),
            status: status.clone(),
        });
        let doctor = Arc::new(Doctor {
            home: home.clone(),
            settings: settings.clone(),
            sandbox: sandbox.clone(),
            daemon: daemon.clone(),
            site: site.clone(),
            health: health.clone(),
            communities: communities.clone(),
        });
        let file_store = Arc::new(FileService {
            home: home.clone(),
            files: files.clone(),
            status: status.clone(),
        });
        let here = Arc::new(HereService { daemon: daemon.clone() });
        let images = Arc::new(ImageService { sandbox: sandbox.clone() });
        Self {
            communities,
            history,
            jobs,
            tasks,
            batches,
            catalog,
            handovers,
            workspaces,
            assistant,
            status,
            storage: Storage::new(deps.clone(), daemon.clone()),
            keyring,
            doctor,
            file_store,
            here,
            images,
        }
    }
}
