//! One node's sandboxes: finds the back ends that work here, and gives each job to one of them.
//! There is no way to run a job outside a sandbox.

use std::io;
use std::sync::Arc;

use protocol::advert::Abilities;
use protocol::image::Platform;
use protocol::job::{Backend, Ending, Isolation};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::image::{Bounds, Images, Root};
use crate::linux::builtin::Builtin;
use crate::linux::{self, Site};
use crate::step::{Step, blocking};
use crate::{BackendChoice, Io, Job, Options, Report, remove_folder};

/// Runs jobs. Clones share everything.
#[derive(Clone)]
pub struct Sandbox(Arc<Inner>);

struct Inner {
    images: Images,
    builtin: Option<Builtin>,
    abilities: watch::Sender<Abilities>,
}

impl Sandbox {
    /// Sweeps away what an earlier run of this node left, and tries each back end by running
    /// something in it. A computer on which none works opens too; its abilities say why.
    pub async fn open(options: Options) -> io::Result<Self> {
        let (site, images) = {
            let options = options.clone();
            blocking(move || {
                let site = Site::open(&options)?;
                let images = Images::open(&site.state.join("images")).map_err(io::Error::other)?;
                images.set_bounds(Bounds { reserve: options.disk_reserve, ..Bounds::default() });
                Ok((Arc::new(site), images))
            })
            .await?
        };
        let mut abilities = Abilities {
            platform: Platform::native(),
            backends: Vec::new(),
            missing: Vec::new(),
            host_image: false,
            hard_limits: Vec::new(),
            gpus: 0,
        };
        let builtin = match options.backend {
            BackendChoice::Engine => Err("sandbox.backend is set to \"engine\"".to_owned()),
            BackendChoice::Auto | BackendChoice::Builtin => Builtin::probe(site.clone()).await,
        };
        match &builtin {
            Ok(builtin) => {
                abilities.backends.push(Backend::Builtin);
                abilities.host_image = builtin.host_image;
                abilities.hard_limits.clone_from(&builtin.hard_limits);
            }
            Err(why) => abilities.missing.push((Backend::Builtin, why.clone())),
        }
        for backend in [Backend::Engine, Backend::Vm] {
            abilities.missing.push((backend, "this build of pitchin does not have it".into()));
        }
        let abilities = watch::Sender::new(abilities);
        Ok(Self(Arc::new(Inner { images, builtin: builtin.ok(), abilities })))
    }

    /// What the back ends have been seen to do. One that is still being tried is in neither
    /// `backends` nor `missing`.
    pub fn abilities(&self) -> watch::Receiver<Abilities> {
        self.0.abilities.subscribe()
    }

    /// The images that this node holds.
    pub fn images(&self) -> &Images {
        &self.0.images
    }

    /// Runs `job` on `root` to its end, or until `cancel`. Dropping the future ends the job too,
    /// but then nothing waits for the clean-up.
    pub async fn run(&self, job: &Job, root: &Root, io: Io, cancel: CancellationToken) -> Report {
        let (work, scratch) = (job.work(), job.scratch());
        let ready =
            blocking(move || std::fs::create_dir_all(work.join("out")).step("make /work/out"));
        let report = match ready.await {
            Ok(()) => self.dispatch(job, root, io, &cancel).await,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let advice = "an input is named `out`, which is the folder for results; \
                              send it under another name with --file out:NAME";
                Report::unstarted(Ending::Input(advice.into()), None)
            }
            Err(error) => Report::unstarted(Ending::Fault(error.to_string()), None),
        };
        let work = job.work();
        let tidied = blocking(move || linux::reopen_results(&work).and(remove_folder(&scratch)));
        if let Err(error) = tidied.await {
            tracing::warn!(attempt = job.name, kind = ?error.kind(), "could not tidy after a job");
        }
        report
    }

    async fn dispatch(&self, job: &Job, root: &Root, io: Io, cancel: &CancellationToken) -> Report {
        match (job.isolation, &self.0.builtin) {
            (Isolation::Vm, _) => self.refuse(Backend::Vm),
            (Isolation::Container, Some(builtin)) if job.gpus.is_empty() => {
                builtin.run(job, root, io, cancel).await
            }
            (Isolation::Container, Some(_)) => self.refuse(Backend::Engine),
            (Isolation::Container, None) => self.refuse(Backend::Builtin),
        }
    }

    /// The report of a job that needs a back end which is missing.
    fn refuse(&self, needed: Backend) -> Report {
        let abilities = self.0.abilities.borrow();
        let why = abilities.missing.iter().find(|(backend, _)| *backend == needed);
        let why = why.map_or("it is not ready", |(_, why)| why);
        Report::unstarted(Ending::Fault(format!("no {needed} sandbox here: {why}")), None)
    }
}
