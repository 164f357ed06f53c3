//! Turns `workspace_start` into the job that makes a workspace.
//!
//! The job has no network, mounts or variables of the person's: the call cannot state any, and
//! those in a `pitchin.toml` are left out.

use std::path::Path;

use api::assistant::Waited;
use api::assistant_workspaces::{Start, State, Status};
use api::jobs::{Out, Submit, Terms};
use api::{Error, ErrorKind, Update, Updates, schema};
use content::allowed::Allowed;
use content::project::{FILE_NAME, config_for_assistant};
use os::blocking;
use protocol::hint::Notice;
use protocol::job::Wants;
use protocol::units::Bytes;
use protocol::workspace::MirroredFolder;
use store::home::Home;
use tokio::sync::mpsc;
use tokio::time::timeout_at;

use super::{describe, unmade};
use crate::assistant::{AssistantService, Wait};
use crate::runtimes::packages;

const DEFAULT_IMAGE: &str = "pitchin/python";

/// A workspace that is about to be made.
struct Plan {
    job: Submit,
    folder: Option<MirroredFolder>,
    notes: Vec<Notice>,
}

impl AssistantService {
    pub(crate) async fn start_workspace(
        &self,
        call: Waited<Start>,
        updates: &Updates,
    ) -> Result<State, Error> {
        let (wait, mut start) = (Wait::of(&call, None)?, call.call);
        let (home, wanted) = (self.home.clone(), start.packages.take().unwrap_or_default());
        let Plan { mut job, folder, mut notes } = blocking::run(move || plan(start, &home)).await?;
        packages::add(&mut job, &wanted, &self.jobs.settings.read(), true)?;

        let (warnings, mut warned) = mpsc::channel(1);
        let starting =
            async move { self.workspaces.start_for_assistant(job, folder, &warnings).await };
        let listening = async {
            while let Some(update) = warned.recv().await {
                if let Update::Warning(warning) = update {
                    notes.push(warning);
                }
            }
        };
        let id = tokio::join!(starting, listening).0?;

        let made = timeout_at(wait.end(Bytes::ZERO), self.workspaces.creations.wait(id, updates));
        let Ok(made) = made.await else {
            notes.push("it is still being made; use it now, and the command waits for it".into());
            return Ok(unmade(id, Status::Starting, notes));
        };
        made?;
        Ok(describe(&self.workspaces.find_for_assistant(id).await?, notes))
    }
}

/// Blocks.
fn plan(
    Start { image, folder, cpus, memory_mb, on, .. }: Start,
    home: &Home,
) -> Result<Plan, Error> {
    let cpus = cpus.map(|cpus| cpus.to_string().parse()).transpose();
    let wants = Wants {
        cpus: cpus.map_err(|error| schema::refusal(format_args!("cpus: {error}")))?,
        memory: memory_mb.map(|count| Bytes::mib(count.into())),
        ..Wants::default()
    };
    let terms = Terms { wants, on, ..Terms::default() };
    let job = Submit { image, terms, ..Submit::new(Out::STORE) };
    let mut plan = Plan { job, folder: None, notes: Vec::new() };
    if let Some(folder) = folder {
        plan.add_folder(Path::new(&folder), &Allowed::load(home)?)?;
    }
    plan.job.image.get_or_insert_with(|| DEFAULT_IMAGE.into());
    Ok(plan)
}

impl Plan {
    fn add_folder(&mut self, stated: &Path, allowed: &Allowed) -> Result<(), Error> {
        let place = allowed.check_for_results(stated)?;
        if !place.is_folder() {
            return Err(ErrorKind::Input.because(format_args!("{stated:?} is not a folder")));
        }
        let root = place.path();
        let path = content::workspace::path_inside(root)?;
        self.folder = Some(MirroredFolder { source: root.to_string_lossy().into(), path });

        let (config, withheld) = config_for_assistant(allowed, root)?;
        config.complete(root, &mut self.job)?;
        let mut ignored: Vec<_> = withheld.by_key().into_iter().map(|(key, _)| key).collect();
        ignored.extend(self.job.terms.wants.gpus.take().map(|_| "gpus"));
        if !ignored.is_empty() {
            let keys = ignored.join(", ");
            let text =
                format!("an assistant's workspace does not get these from {FILE_NAME}: {keys}");
            self.notes.push(text.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use content::project::Project;
    use serde_json::json;

    use super::*;

    #[test]
    fn even_a_trusted_project_file_grants_nothing_that_needs_trust() {
        let scratch = tempfile::tempdir().unwrap();
        let (home, root) = (scratch.path().join("home"), scratch.path().join("app"));
        let home = Home::open(&home).unwrap();
        fs::create_dir(&root).unwrap();
        let file = "image = 'debian'\nsetup = 'make'\nallow_hosts = ['example.org']\n";
        fs::write(root.join(FILE_NAME), file).unwrap();
        Project::find(&root, &home).unwrap().trust(&home).unwrap();
        let start = || serde_json::from_value(json!({ "folder": root })).unwrap();
        assert_eq!(plan(start(), &home).err().map(|it| it.code), Some(ErrorKind::NotAllowed));

        Allowed::add(&home, &root).unwrap();
        let Plan { job, notes, .. } = plan(start(), &home).unwrap();
        assert_eq!(job.image.as_deref(), Some("debian"));
        assert!(job.setup.is_none() && job.allow_hosts.is_empty() && !job.network);
        assert!(notes[0].text.ends_with(": setup, allow_hosts"), "{notes:?}");
    }
}
