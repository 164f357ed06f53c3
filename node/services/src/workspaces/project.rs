//! Finds the workspace of a project folder, or makes it.
//!
//! A project stays on the computer that it last used, until the person names another. Its
//! workspaces on other computers, or with other images, remain as caches.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use api::jobs::Submit;
use api::workspaces::{OpenProject, Workspace};
use api::{Error, ErrorKind, Updates};
use protocol::codec;
use protocol::hint;
use protocol::hint::{Notice, Param};
use protocol::ids::{Blake3, ComputerId};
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

impl WorkspaceService {
    pub(crate) async fn open_project(
        &self,
        call: OpenProject,
        updates: &Updates,
    ) -> Result<Workspace, Error> {
        let root = Path::new(&call.root);
        let (path, mut job) = (content::workspace::path_inside(root)?, creating_job(call.job)?);
        self.jobs.expand_image(&mut job);
        let image = self.jobs.resolve_image(job.image.as_deref(), updates).await?;
        let me = self.daemon.get().mesh.me();
        let install = job.install.as_ref().map(|install| &install.command);
        let fixed = (me, &path, &image, &job.setup, &job.setup_files, &job.launch.user, install);
        let key = Blake3::of(&codec::encode(&fixed));
        let kind = Kind::Project { path, key };
        let stem = root.file_name().unwrap_or_default().to_string_lossy();
        // Each computer's workspace for the project needs a name of its own.
        let on = |computer: ComputerId| {
            let Blake3([a, b, c, ..]) = Blake3::of(&codec::encode(&(key, computer)));
            let name = name::from_stem(&stem, [a, b, c]);
            Some(WorkspaceSpec { name, kind: kind.clone(), idle: call.idle })
        };
        let settings = settings_of(&job, call.idle);
        let bare = JobSpec { workspace: on(me), ..JobSpec::new(image, Vec::new()) };
        let spec = settings.clone().apply_to(bare);
        spec.check().map_err(|error| ErrorKind::Usage.caused_by(error))?;

        let lock = Arc::new(self.lock(Exclusive::Open(key)).await);
        let (mut records, computers) = (self.projects.all(&self.home).await?, self.own_computers());
        records.retain(|record| record.key == key && computers.contains(&record.computer));
        let chosen = match (&job.terms.on, records.first()) {
            (Some(name), _) => Some(self.jobs.computer_named(name)?),
            (None, Some(record)) => Some(record.computer),
            (None, None) => self.strongest_online(&spec, updates).await,
        };
        // If no computer seems able, the job is left to placement, which gives each one's reason.
        let computer = chosen.unwrap_or(me);
        let summaries = self.list_on(computer).await.map_err(|error| match error {
            RequestError::Offline if job.terms.on.is_none() => self.project_is_offline(computer),
            error => self.explain(computer, error),
        })?;

        if let Some(summary) = summaries.into_iter().find(|summary| summary.kind == kind) {
            let known = records.iter().find(|record| record.id == summary.id);
            let record = Record { id: summary.id, key, computer, settings: None };
            self.configure(known.copied().unwrap_or(record), settings, updates).await?;
            return Ok(self.describe(Listed { computer, summary }));
        }
        let mut draft = self.jobs.draft(Submit { workspace: on(computer), ..job }, updates).await?;
        draft.request.on = chosen;
        let listed = self.create(draft, Arc::clone(&lock), updates).await?;
        let (id, settings) = (listed.summary.id, Some(hash(&settings)));
        let record = Record { id, key, computer: listed.computer, settings };
        self.projects.remember(&self.home, record).await?;
        Ok(self.describe(listed))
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

    /// The strongest own computer that is online and could run `spec`. If only offline ones could,
    /// it is the strongest of those.
    async fn strongest_online(&self, spec: &JobSpec, updates: &Updates) -> Option<ComputerId> {
        let daemon = self.daemon.get();
        let ranked = daemon.submitting.inspect(|machine, _| {
            let own = machine.fleet().iter().filter(|(_, computer)| computer.lender.is_none());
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
