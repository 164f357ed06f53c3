//! Finds the workspace of a project folder, or makes it.
//!
//! A project stays on the computer that it last used, until the person names another. Its
//! workspaces on other computers, or with other images, remain as caches.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use api::jobs::Submit;
use api::{Error, ErrorKind, Updates};
use protocol::codec;
use protocol::hint;
use protocol::hint::{Notice, Param};
use protocol::ids::{Blake3, ComputerId};
use protocol::image::ImageRef;
use protocol::job::JobSpec;
use protocol::placement::strongest_first;
use protocol::workspace::wire::Request;
use protocol::workspace::{Kind, Settings, WorkspaceSpec};

use super::client::RequestError;
use super::create::creating_job;
use super::directory::Listed;
use super::projects::Record;
use super::{Exclusive, WorkspaceService, name};
use crate::health::warn;

/// How long a node that has just started waits for a stronger computer than the next one.
const AWAIT_STRONGER: Duration = Duration::from_secs(5);

/// The workspace that a project asks for.
pub(super) struct Wanted {
    job: Submit,
    key: Blake3,
    kind: Kind,
    /// The name of the project's folder.
    stem: String,
    settings: Settings,
    image: ImageRef,
}

impl Wanted {
    /// Each computer's workspace for the project needs a name of its own.
    fn on(&self, computer: ComputerId) -> WorkspaceSpec {
        let Blake3([a, b, c, ..]) = Blake3::of(&codec::encode(&(self.key, computer)));
        let name = name::from_stem(&self.stem, [a, b, c]);
        WorkspaceSpec { name, kind: self.kind.clone(), idle: self.settings.idle }
    }

    fn spec_on(&self, computer: ComputerId) -> JobSpec {
        let bare = JobSpec::new(self.image.clone(), Vec::new());
        self.settings.clone().apply_to(JobSpec { workspace: Some(self.on(computer)), ..bare })
    }
}

impl WorkspaceService {
    pub(super) async fn wanted_by(
        &self,
        root: &Path,
        idle: Option<Duration>,
        job: Submit,
        updates: &Updates,
    ) -> Result<Wanted, Error> {
        let (path, mut job) = (content::workspace::path_inside(root)?, creating_job(job)?);
        self.jobs.expand_image(&mut job);
        let image = self.jobs.resolve_image(job.image.as_deref(), updates).await?;
        let me = self.daemon.get().mesh.me();
        let install = job.install.as_ref().map(|install| &install.command);
        let fixed = (me, &path, &image, &job.setup, &job.setup_files, &job.launch.user, install);
        let key = Blake3::of(&codec::encode(&fixed));
        let stem = root.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (kind, settings) = (Kind::Project { path, key }, settings_of(&job, idle));
        let wanted = Wanted { job, key, kind, stem, settings, image };
        wanted.spec_on(me).check().map_err(|error| ErrorKind::Usage.caused_by(error))?;
        Ok(wanted)
    }

    /// The workspace that the project used last, if it is known to be as wanted. Its computer is
    /// not asked, so it may have been deleted since.
    pub(super) async fn recall_project(&self, wanted: &Wanted) -> Result<Option<Listed>, Error> {
        let _lock = self.lock(Exclusive::Open(wanted.key)).await;
        let Some(last) = self.records_of(wanted.key).await?.into_iter().next() else {
            return Ok(None);
        };
        let is_in_place = match &wanted.job.terms.on {
            Some(name) => self.jobs.computer_named(name)? == last.computer,
            None => self.daemon.get().mesh.trusts(last.computer),
        };
        let is_as_wanted = is_in_place && last.settings == Some(hash(&wanted.settings));
        let listed = self.directory.get(last.id).filter(|it| it.computer == last.computer);
        Ok(listed.filter(|it| is_as_wanted && it.summary.kind == wanted.kind))
    }

    /// Finds the workspace and gives it the wanted settings, or makes it.
    pub(super) async fn open_project(
        &self,
        wanted: Wanted,
        updates: &Updates,
    ) -> Result<Listed, Error> {
        let (me, key) = (self.daemon.get().mesh.me(), wanted.key);
        let lock = Arc::new(self.lock(Exclusive::Open(key)).await);
        let records = self.records_of(key).await?;
        // A limited computer gets the project only while it is named.
        let last = records.iter().find(|record| self.daemon.get().mesh.trusts(record.computer));
        let chosen = match (&wanted.job.terms.on, last) {
            (Some(name), _) => Some(self.jobs.computer_named(name)?),
            (None, Some(record)) => Some(record.computer),
            (None, None) => self.strongest_online(&wanted.spec_on(me), updates).await,
        };
        // If no computer seems able, the job is left to placement, which gives each one's reason.
        let computer = chosen.unwrap_or(me);
        let workspace = Some(wanted.on(computer));
        let Wanted { job, kind, settings, .. } = wanted;
        let summaries = self.list_on(computer).await.map_err(|error| match error {
            RequestError::Offline if job.terms.on.is_none() => self.project_is_offline(computer),
            error => self.explain(computer, error),
        })?;

        if let Some(summary) = summaries.into_iter().find(|summary| summary.kind == kind) {
            let known = records.iter().find(|record| record.id == summary.id);
            let record = Record { id: summary.id, key, computer, settings: None };
            self.configure(known.copied().unwrap_or(record), settings, updates).await?;
            return Ok(Listed { computer, summary });
        }
        let mut draft = self.jobs.draft(Submit { workspace, ..job }, updates).await?;
        draft.request.on = chosen;
        let listed = self.create(draft, Arc::clone(&lock), updates).await?;
        let (id, settings) = (listed.summary.id, Some(hash(&settings)));
        let record = Record { id, key, computer: listed.computer, settings };
        self.projects.remember(&self.home, record).await?;
        Ok(listed)
    }

    /// The records of the project's workspaces on own computers, the last used first.
    async fn records_of(&self, key: Blake3) -> Result<Vec<Record>, Error> {
        let (mut records, computers) = (self.projects.all(&self.home).await?, self.own_computers());
        records.retain(|record| record.key == key && computers.contains(&record.computer));
        Ok(records)
    }

    /// Gives the workspace `settings` unless it has them, and records it as the one in use.
    async fn configure(
        &self,
        record: Record,
        settings: Settings,
        updates: &Updates,
    ) -> Result<(), Error> {
        let wanted = Record { settings: Some(hash(&settings)), ..record };
        if record != wanted {
            // If this is cut off, the worker may have either the old settings or the new ones.
            self.projects.remember(&self.home, Record { settings: None, ..record }).await?;
            let request = Request::Configure((record.id, Box::new(settings)));
            let configured = self.request(record.computer, request, updates).await;
            configured.map_err(|error| self.explain(record.computer, error))?;
        }
        self.projects.remember(&self.home, wanted).await
    }

    /// The strongest full computer that is online and could run `spec`. If only offline ones could,
    /// it is the strongest of those.
    async fn strongest_online(&self, spec: &JobSpec, updates: &Updates) -> Option<ComputerId> {
        let daemon = self.daemon.get();
        let ranked = daemon.submitting.inspect(|machine, _| {
            let own = machine
                .fleet()
                .iter()
                .filter(|(id, _)| **id == daemon.mesh.me() || daemon.mesh.is_full_peer(**id));
            let profiles = own.filter_map(|(id, computer)| Some((*id, computer.profile.as_ref()?)));
            strongest_first(spec, daemon.mesh.me(), profiles)
        });
        let strongest = *ranked.first()?;
        for computer in ranked {
            if !self.reach(computer, AWAIT_STRONGER).await {
                continue;
            }
            if computer != strongest {
                let (offline, chosen) = (self.name_of(strongest), self.name_of(computer));
                let text = format!(
                    "{offline} is offline, so this project's workspace is made on {chosen}"
                );
                let hint = hint!["to move it later, name another computer with ", Param::On];
                warn(updates, [Notice::new(text, hint)]).await;
            }
            return Some(computer);
        }
        Some(strongest)
    }

    fn project_is_offline(&self, computer: ComputerId) -> Error {
        let name = self.name_of(computer);
        ErrorKind::Conflict
            .because(format_args!("{name}, the computer for this project's workspace, is offline"))
            .with_hint(hint!["start pitchin there, or name another computer with ", Param::On])
    }
}

fn settings_of(job: &Submit, idle: Option<Duration>) -> Settings {
    Settings {
        env: job.env.clone(),
        wants: job.terms.wants,
        network: job.network,
        allow_hosts: job.allow_hosts.clone(),
        mounts: job.mounts.clone(),
        idle,
    }
}

/// The home keeps only this of the settings, since a variable may hold a secret.
fn hash(settings: &Settings) -> Blake3 {
    Blake3::of(&codec::encode(settings))
}
