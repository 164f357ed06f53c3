//! One node's sandboxes: finds the back ends that work here, and gives each job to one of them.
//! There is no way to run a job outside a sandbox.

mod discovery;
mod persistent;
mod running;

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use protocol::advert::Abilities;
use protocol::image::Platform;
use protocol::job::{Backend, Ending, Isolation, UserChange};
use protocol::resources::Resources;
use protocol::units::Bytes;
use tokio::sync::{OnceCell, watch};
use tokio_util::sync::CancellationToken;

use crate::cleanup::Ran;
use crate::engine::{Client, Engine, EngineError};
use crate::image::{Bounds, Image, Images, Root, Stores};
use crate::native::{self, Builtin, Site, Vm};
use crate::pool::{Control, Pool};
use crate::process::Purpose;
use crate::results::{self, DiskLimits, Inputs};
use crate::step::{Step, blocking};
use crate::unavailable::BuiltinUnavailable;
use crate::{BackendChoice, DeferredCleanup, HostState, Io, Job, Options, Report};

/// Runs jobs. Clones share everything.
///
/// Its large futures are boxed, so that they are compiled in this crate and not in the caller's.
#[derive(Clone)]
pub struct Sandbox(Arc<Inner>);

struct Inner {
    stores: Stores,
    options: Options,
    builtin: Option<Builtin>,
    engine: OnceLock<Arc<Engine>>,
    site: Arc<Site>,
    pool: Arc<Pool>,
    vm: OnceCell<Option<Vm>>,
    abilities: watch::Sender<Abilities>,
}

impl Sandbox {
    /// Removes what an earlier run of this node left, and tries each back end by running
    /// something in it. A computer on which none works opens too; its abilities say why.
    pub fn open(options: Options) -> BoxFuture<'static, io::Result<Self>> {
        Box::pin(Self::start(options))
    }

    async fn start(options: Options) -> io::Result<Self> {
        let (site, stores) = {
            let options = options.clone();
            blocking(move || {
                let site = Site::open(&options)?;
                let stores = Stores::open(&site.state).map_err(io::Error::other)?;
                stores.set_bounds(Bounds { reserve: options.disk_reserve, ..Bounds::default() });
                Ok((Arc::new(site), stores))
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
            builtin_gpus: false,
            single_user: None,
            no_images: None,
        };
        let builtin = match options.backend {
            BackendChoice::Engine => Err(BuiltinUnavailable::Off),
            BackendChoice::Auto | BackendChoice::Builtin => Builtin::probe(site.clone()).await,
        };
        match &builtin {
            Ok(builtin) => {
                abilities.backends.push(Backend::Builtin);
                abilities.host_image = builtin.host_image;
                abilities.single_user = crate::system::id_range().err().map(ToString::to_string);
                abilities.no_images = builtin.no_images.as_ref().map(ToString::to_string);
                abilities.gpus = builtin.gpus;
                abilities.builtin_gpus = builtin.gpus > 0;
                abilities.hard_limits.clone_from(&builtin.hard_limits);
            }
            Err(why) => abilities.missing.push((Backend::Builtin, why.to_string())),
        }
        let abilities = watch::Sender::new(abilities);
        let (builtin, engine, vm) = (builtin.ok(), OnceLock::new(), OnceCell::new());
        let pool = Arc::default();
        let sandbox =
            Self(Arc::new(Inner { stores, options, builtin, engine, site, pool, vm, abilities }));
        let background = sandbox.clone();
        tokio::spawn(async move { background.vm().await.is_some() });
        sandbox.look_for_engine().await;
        Ok(sandbox)
    }

    /// Comes after the last job, and ends the slots that wait for another. If the node's range of ids
    /// has been taken away or moved, this is the last moment at which the files of those ids can be
    /// deleted without root.
    pub async fn close(&self) {
        self.0.site.close().await;
        let stores = self.0.stores.clone();
        let discard = move || crate::system::is_range_revoked().then(|| stores.discard_unpacked());
        tokio::task::spawn_blocking(discard).await.ok();
    }

    /// The engine that holds the user's own images, whether or not it runs jobs.
    pub async fn engine_client(&self) -> Result<Client, EngineError> {
        Client::find(&self.0.options.engine.addresses).await
    }

    /// Removes the engine's copies of images that are no longer in the store.
    pub async fn prune_engine(&self) {
        if let Some(engine) = self.0.engine.get() {
            // What stays is tried again before the next image is loaded.
            engine.prune().await.ok();
        }
    }

    /// What the back ends have been seen to do. One that is still being tried is in neither
    /// `backends` nor `missing`.
    pub fn abilities(&self) -> watch::Receiver<Abilities> {
        self.0.abilities.subscribe()
    }

    /// Whether an own job can change user here. If only an engine would let it, this waits for the
    /// trial that may be under way.
    pub async fn has_many_users(&self) -> bool {
        has_many_users_once_tried(self.abilities()).await
    }

    /// Sets the cores, memory and disk that all jobs together may use, running ones included.
    pub fn set_capacity(&self, capacity: Resources) {
        self.0.pool.set_capacity(capacity);
        self.0.site.set_capacity(&capacity);
    }

    /// Surveys the `host` image, which looks at every file of the system folders. Blocks.
    pub fn host_state(&self) -> io::Result<HostState> {
        self.0.site.host_state()
    }

    /// The memory that the running jobs held when they were last measured, without cached files.
    pub fn memory_in_use(&self) -> Bytes {
        self.0.pool.memory_in_use()
    }

    /// How many jobs have run in a slot that an earlier job left for them.
    pub fn slot_reuses(&self) -> u64 {
        self.0.site.slot_reuses()
    }

    /// The owner's images.
    pub fn images(&self) -> &Images {
        self.0.stores.own()
    }

    /// Those, and the images of members' jobs.
    pub fn stores(&self) -> &Stores {
        &self.0.stores
    }

    /// Runs `job` on `root` to its end, or until `cancel` and then its grace period. Dropping the
    /// future kills the job at once, and then nothing waits for the clean-up.
    pub fn run<'a>(
        &'a self,
        job: &'a Job,
        root: &'a Root,
        io: Io,
        cancel: CancellationToken,
    ) -> BoxFuture<'a, (Report, DeferredCleanup)> {
        Box::pin(self.run_job(job, root, io, cancel))
    }

    async fn run_job(
        &self,
        job: &Job,
        root: &Root,
        io: Io,
        cancel: CancellationToken,
    ) -> (Report, DeferredCleanup) {
        let (folder, work, is_workspace) = (job.folder.clone(), job.work(), job.mode.workspace);
        let ready = blocking(move || match is_workspace {
            true => make_work(&folder, &work).step("make /work"),
            false => make_out(&folder, &work).step("make /work/out"),
        });
        let mut control = self.0.pool.add(job, &cancel);
        control.allow_entry(job);
        let mut ran = match ready.await {
            Ok(()) => self.dispatch(job, root, io, &control).await,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let advice = "an input is named `out`, which is the folder for results; send it under \
             another name";
                Report::unstarted(Ending::Input(advice.into()), None).into()
            }
            Err(error) => Report::unstarted(Ending::Fault(error.to_string()), None).into(),
        };
        control.conclude(&mut ran.report);
        ran.leaving((!job.mode.persistent).then(|| job.scratch()))
    }

    async fn dispatch(&self, job: &Job, root: &Root, io: Io, control: &Control) -> Ran {
        if job.isolation == Isolation::Vm {
            let report = match control.stop.run_until_cancelled(self.vm()).await {
                Some(Some(vm)) => vm.run(job, root, io, control).await,
                Some(None) => self.refuse(Backend::Vm),
                None => Report::unstarted(Ending::Cancelled, None),
            };
            let work = job.work();
            tokio::task::spawn_blocking(move || reopen_results(&work)).await.ok();
            return report.into();
        }
        match (self.backend_for(job, root, control).await, self.builtin_for(root)) {
            (Ok(Backend::Builtin), Some(builtin)) if job.mode.workspace => {
                builtin.run(job, root, io, control).await
            }
            (Ok(Backend::Builtin), Some(builtin)) => {
                let reserve = self.0.options.disk_reserve;
                with_results(job, reserve, builtin.run(job, root, io, control)).await
            }
            (Ok(Backend::Builtin), None) => self.refuse(Backend::Builtin).into(),
            (Ok(_), _) => self.in_engine(job, root, Purpose::Job, io, control).await,
            (Err(error), _) => Report::unstarted(Ending::Fault(error.to_string()), None).into(),
        }
    }

    /// The back end for a job in a container.
    async fn backend_for(&self, job: &Job, root: &Root, control: &Control) -> io::Result<Backend> {
        if job.mode.persistent
            && let Some(backend) = persistent::backend_of(&job.folder).await?
        {
            return Ok(backend);
        }
        let is_builtin =
            self.builtin_for(root).is_some_and(|it| job.gpus.is_empty() || it.gpus > 0)
                && !self.needs_engines_users(job, root, Purpose::Job, control).await;
        let backend = if is_builtin { Backend::Builtin } else { Backend::Engine };
        if job.mode.persistent && (is_builtin || self.engine(control).await.is_some()) {
            persistent::assign(&job.folder, backend).await?;
        }
        Ok(backend)
    }

    /// The built-in back end, if it can run a job on `root`.
    fn builtin_for(&self, root: &Root) -> Option<&Builtin> {
        self.0.builtin.as_ref().filter(|it| matches!(root, Root::Host) || it.no_images.is_none())
    }

    /// Whether `job` may change user, which only the engine would let it. A member's job stays in
    /// the built-in sandbox, since an engine's root is usually the host's.
    async fn needs_engines_users(
        &self,
        job: &Job,
        root: &Root,
        purpose: Purpose,
        control: &Control,
    ) -> bool {
        let Root::Image(image) = root else { return false };
        let user = purpose.user(job).unwrap_or(&image.config().user);
        let starts_as_root = matches!(user.split(':').next(), Some("" | "0" | "root"));
        let may_change_user = match UserChange::of(&job.command) {
            UserChange::Likely => true,
            UserChange::Possible => starts_as_root,
            UserChange::Unlikely => purpose == Purpose::Setup,
        };
        let has_one_user = self.0.abilities.borrow().single_user.is_some();
        may_change_user
            && has_one_user
            && !job.lent
            // An engine keeps no caches, and a job with a writable mount has one user there too.
            && job.attached.iter().all(|folder| !folder.writable)
            && self.engine(control).await.is_some_and(|it| job.gpus.is_empty() || it.gpus() > 0)
    }

    /// Runs a set-up step, and says whether it had only one user. If it succeeds, it leaves
    /// [`Job::layer`].
    pub(crate) async fn make_layer(
        &self,
        step: &Job,
        base: &Image,
        io: Io,
        cancel: &CancellationToken,
    ) -> (Ending, bool) {
        let (root, mut control) = (Root::Image(base.clone()), self.0.pool.add(step, cancel));
        if step.proxy.is_some() {
            control.allow_entry(step);
        }
        let prefers_engine = self.needs_engines_users(step, &root, Purpose::Setup, &control).await;
        let builtin = self.builtin_for(&root).filter(|_| !prefers_engine);
        let single_user = builtin.is_some() && self.0.abilities.borrow().single_user.is_some();
        let mut report = match builtin {
            Some(builtin) => builtin.set_up(step, &root, io, &control).await,
            None => self.in_engine(step, &root, Purpose::Setup, io, &control).await.finish().await,
        };
        control.conclude(&mut report);
        (report.ending, single_user)
    }

    async fn in_engine(
        &self,
        job: &Job,
        root: &Root,
        purpose: Purpose,
        io: Io,
        control: &Control,
    ) -> Ran {
        let refusal = match (self.engine(control).await, root) {
            _ if control.stop.is_cancelled() => Report::unstarted(Ending::Cancelled, None),
            (Some(engine), _) if !job.gpus.is_empty() && engine.gpus() == 0 => {
                let why = "Docker or Podman, through which this job must run, passes no GPU here";
                Report::unstarted(Ending::Fault(why.into()), None)
            }
            (Some(engine), Root::Image(image)) => {
                return engine.run(job, image, purpose, io, control).await;
            }
            (Some(_), Root::Host) => {
                let advice = "Docker and Podman, through which this job must run, have no `host` \
                              image; name an image";
                Report::unstarted(Ending::Image(advice.into()), None)
            }
            (None, _) if job.gpus.is_empty() && self.0.options.backend != BackendChoice::Engine => {
                self.refuse(Backend::Builtin)
            }
            (None, _) => self.refuse(Backend::Engine),
        };
        refusal.into()
    }

    /// The report of a job that needs a back end which is missing.
    fn refuse(&self, needed: Backend) -> Report {
        let abilities = self.0.abilities.borrow();
        let why = abilities.why_no_images(needed).unwrap_or("it is not ready");
        Report::unstarted(Ending::Fault(format!("no {needed} sandbox here: {why}")), None)
    }
}

async fn has_many_users_once_tried(mut abilities: watch::Receiver<Abilities>) -> bool {
    let is_known = |it: &Abilities| it.has_many_users() || !it.is_trying(Backend::Engine);
    abilities.wait_for(is_known).await.is_ok_and(|it| it.has_many_users())
}

/// Makes a workspace's `work` if it has no inputs. The mode of that folder is the workspace's own.
fn make_work(folder: &Path, work: &Path) -> io::Result<()> {
    std::fs::create_dir_all(work)?;
    set_mode(folder, 0o700)
}

/// Makes `out` in `work`. Whichever user a job becomes, it can enter the one and write to the other.
/// Their `folder` keeps the host's users out.
fn make_out(folder: &Path, work: &Path) -> io::Result<()> {
    let out = work.join("out");
    std::fs::create_dir_all(&out)?;
    for (path, mode) in [(folder, 0o700), (work, 0o755), (&out, 0o777)] {
        set_mode(path, mode)?;
    }
    Ok(())
}

/// An input named `out` can be a link, which is left as it is.
#[cfg(unix)]
fn set_mode(folder: &Path, mode: u32) -> io::Result<()> {
    if folder.is_symlink() {
        return Ok(());
    }
    std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(mode))
}

#[cfg(not(unix))]
fn set_mode(_: &Path, _: u32) -> io::Result<()> {
    Ok(())
}

/// Awaits `run`, in which `job` works in its own folder on this computer, and gathers its results.
async fn with_results(job: &Job, reserve: Bytes, run: impl Future<Output = Ran>) -> Ran {
    let fault = |error: io::Error| Ending::Fault(error.to_string());
    let work = job.work();
    let inputs = match blocking(move || Inputs::list(&work, false).step("list the inputs")).await {
        Ok(inputs) => inputs,
        Err(error) => return Report::unstarted(fault(error), None).into(),
    };
    let mut ran = run.await;
    let (job, mut report) = (job.clone(), ran.report.clone());
    let gathering = blocking(move || {
        reopen_results(&job.work());
        let disk = DiskLimits { job: job.limits.disk, reserve };
        results::gather(&job.work(), (&job.get, &job.attached), &inputs, disk, &mut report);
        Ok(report)
    });
    match gathering.await {
        Ok(report) => ran.report = report,
        Err(error) => ran.report.ending = fault(error),
    }
    ran
}

fn reopen_results(work: &Path) {
    if let Err(error) = native::reopen_results(work) {
        tracing::warn!(kind = ?error.kind(), "could not open a job's results");
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_a_sandbox_with_one_user_waits_for_the_engines_trial() {
        let ask = |change: fn(&mut Abilities)| {
            let abilities = watch::Sender::new(Abilities {
                platform: Platform::native(),
                backends: vec![Backend::Builtin],
                missing: Vec::new(),
                host_image: true,
                hard_limits: Vec::new(),
                gpus: 0,
                builtin_gpus: false,
                single_user: Some("it has no range of ids".into()),
                no_images: None,
            });
            abilities.send_modify(change);
            has_many_users_once_tried(abilities.subscribe()).now_or_never()
        };
        assert_eq!(ask(|_| ()), None);
        assert_eq!(ask(|it| it.single_user = None), Some(true));
        assert_eq!(ask(|it| it.backends.push(Backend::Engine)), Some(true));
        assert_eq!(ask(|it| it.missing.push((Backend::Engine, "none".into()))), Some(false));
    }
}
