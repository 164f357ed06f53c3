//! A stand-in for the node: a process that opens a [`Sandbox`] and runs jobs on it. It can be any
//! user, and be killed or frozen. It reads [`Order`]s and writes [`Event`]s, a JSON line for each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pitchin_sandbox::image::{Images, Label, Root};
use pitchin_sandbox::{
    BackendChoice, EngineOptions, Io, Job, Mode, Options, Report, Sandbox, SetupStep, VmChoice,
};
use protocol::advert::Abilities;
use protocol::ids::Blake3;
use protocol::job::{Backend, Ending, Isolation, Launch, Limits};
use protocol::resources::Resources;
use protocol::units::{Bytes, Cpus};
use rustix::process::{DumpableBehavior, Gid, Uid};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, DuplexStream};
use tokio_util::sync::CancellationToken;

use crate::visits::{self, Visit, Visited};

/// Holds the [`Setup`] of a process that is to be a node.
pub const VARIABLE: &str = "CONTRACT_NODE";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setup {
    pub home: PathBuf,
    pub user: u32,
    /// Where the range starts that `/etc/subuid` and `/etc/subgid` give to that user.
    pub first_subordinate_id: Option<u32>,
    pub cgroups: Vec<PathBuf>,
    pub backend: Backend,
    pub engine: Option<String>,
    pub disk_reserve: Bytes,
    pub hidden: Vec<PathBuf>,
    /// Holds a kernel for guests, and perhaps QEMU. Without it, virtual machines are off.
    pub guest_parts: Option<PathBuf>,
}

/// A job, as a case describes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Spec {
    pub name: String,
    pub folder: PathBuf,
    /// An archive, or none for the `host` image.
    pub image: Option<PathBuf>,
    pub command: Vec<String>,
    pub launch: Launch,
    pub env: BTreeMap<String, String>,
    pub stdin: Option<PathBuf>,
    pub limits: Limits,
    pub reserved: Resources,
    pub grace: Duration,
    pub get: Vec<String>,
    pub network: bool,
    pub isolation: Isolation,
    pub lent: bool,
    pub attached: Vec<pitchin_sandbox::Attached>,
    /// A set-up step to run on its image first.
    pub setup: Option<String>,
    /// Whether its standard output goes to a sink that stops taking it.
    pub unheard: bool,
    pub mode: Mode,
    pub account: Option<String>,
    /// Whether a trivial job like it runs first, and leaves it a slot.
    pub follows_twin: bool,
    /// Whether it has a [mock proxy](visits::proxy).
    pub proxy: bool,
}

impl Spec {
    /// Whether it is to follow a twin, and can: it fits a kept slot, and starts where `true` would.
    pub fn has_twin(&self) -> bool {
        self.follows_twin
            && !self.network
            && self.mode == Mode::default()
            && self.command.first().is_some_and(|program| program == "sh")
    }
}

/// Generous enough that no case meets a limit by chance.
pub const LIMITS: Limits = Limits {
    cpus: Cpus::cores(1),
    memory: Bytes::mib(256),
    disk: Bytes::mib(256),
    processes: 256,
    timeout: Duration::from_secs(600),
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Run(Box<Spec>),
    /// Starts the second once the first has printed, and cancels the first when the second ends.
    RunPair(Resources, Box<[Spec; 2]>),
    Cancel,
    /// Enters the running job of this name.
    Visit(String, Box<Visit>),
    /// Discards the persistent sandbox of this name and folder.
    Discard(String, PathBuf),
    Remove(PathBuf),
    Close,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Ready(Abilities),
    Started,
    ReusedSlot,
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Ended(Report),
    PairEnded([Ending; 2]),
    Visited(Result<Visited, String>),
    Removed,
    Closed,
}

/// Becomes a node and never returns, if this process was started as one.
pub fn reexec() {
    let Ok(setup) = std::env::var(VARIABLE) else { return };
    let setup: Setup = serde_json::from_str(&setup).unwrap();
    for folder in &setup.cgroups {
        // After a restart, a version 2 cgroup that hands out controllers takes no process itself.
        let join = |file| std::fs::write(folder.join(file), "0");
        join("cgroup.procs").or_else(|_| join("pitchin-node/cgroup.procs")).unwrap();
    }
    let kvm = Path::new("/dev/kvm");
    if setup.guest_parts.is_some() && setup.backend != Backend::Vm && kvm.exists() {
        // This node gets a KVM that opens and does not work, as on some nested hosts.
        crate::keep_mounts_private();
        rustix::mount::mount_bind("/dev/null", kvm).unwrap();
    }
    if setup.backend == Backend::Builtin {
        drop_mounts_of_other_cases(&setup.home);
    }
    if let Some(first) = setup.first_subordinate_id {
        grant_range(&setup, first);
    }
    let (uid, gid) = (Uid::from_raw(setup.user), Gid::from_raw(setup.user));
    rustix::thread::set_thread_groups(&[]).unwrap();
    rustix::thread::set_thread_res_gid(gid, gid, gid).unwrap();
    rustix::thread::set_thread_res_uid(uid, uid, uid).unwrap();
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable).unwrap();
    rustix::process::umask(0o077.into());
    tokio::runtime::Runtime::new().unwrap().block_on(serve(setup));
    std::process::exit(0);
}

/// A slot is not reused once its node's mount table has changed. Other cases would change it, even
/// from another namespace, by removing their mount points.
fn drop_mounts_of_other_cases(home: &Path) {
    crate::keep_mounts_private();
    let own: PathBuf = home.components().take(4).collect();
    for line in std::fs::read_to_string("/proc/self/mounts").unwrap().lines().rev() {
        let place = line.split(' ').nth(1).unwrap().replace("\\040", " ").replace("\\134", "\\");
        if place.starts_with("/var/tmp/") && !Path::new(&place).starts_with(&own) {
            // It may have gone meanwhile.
            rustix::mount::unmount(place, rustix::mount::UnmountFlags::DETACH).ok();
        }
    }
}

/// Only this process and its children see the files that give its user an account and a range.
fn grant_range(Setup { user, home, .. }: &Setup, first: u32) {
    crate::keep_mounts_private();
    let (account, range) = (format!("node:x:{user}:{user}::/:\n"), format!("node:{first}:65536\n"));
    for (name, text) in [("passwd", &account), ("subuid", &range), ("subgid", &range)] {
        let file = home.with_file_name(name);
        std::fs::write(&file, text).unwrap();
        rustix::fs::chmod(&file, 0o644.into()).unwrap();
        rustix::mount::mount_bind(file, Path::new("/etc").join(name)).unwrap();
    }
}

fn tell(event: &Event) {
    println!("{}", serde_json::to_string(event).unwrap());
}

async fn serve(setup: Setup) {
    let options = Options {
        state: setup.home.join("sandbox"),
        backend: if setup.backend == Backend::Engine {
            BackendChoice::Engine
        } else {
            BackendChoice::Builtin
        },
        engine: EngineOptions { addresses: Vec::from_iter(setup.engine), ..Default::default() },
        vm: match setup.guest_parts {
            None => VmChoice::Off,
            Some(_) if setup.backend == Backend::Vm => VmChoice::Emulated,
            Some(_) => VmChoice::Auto,
        },
        disk_reserve: setup.disk_reserve,
        hidden: [setup.hidden, vec![setup.home]].concat(),
    };
    let sandbox = Sandbox::open(options).await.unwrap();
    let settled = |it: &Abilities| it.backends.len() + it.missing.len() == Backend::ALL.len();
    tell(&Event::Ready(sandbox.abilities().wait_for(settled).await.unwrap().clone()));

    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    let mut roots = BTreeMap::<PathBuf, Root>::new();
    let mut cancel = CancellationToken::new();
    while let Some(order) = orders.next_line().await.unwrap() {
        match serde_json::from_str(&order).unwrap() {
            Order::Run(spec) => {
                let root = match &spec.image {
                    None => Root::Host,
                    Some(path) if spec.lent => {
                        let store = sandbox.stores().passing(Blake3::of(spec.name.as_bytes()));
                        import(&store.await.unwrap(), path, 0).await
                    }
                    Some(path) => {
                        if !roots.contains_key(path) {
                            let root = import(sandbox.images(), path, roots.len()).await;
                            roots.insert(path.clone(), root);
                        }
                        roots[path].clone()
                    }
                };
                cancel = CancellationToken::new();
                tokio::spawn(run(sandbox.clone(), *spec, root, cancel.clone()));
            }
            Order::RunPair(capacity, specs) => {
                sandbox.set_capacity(capacity);
                let image = specs[0].image.as_ref().unwrap();
                let root = import(sandbox.images(), image, roots.len()).await;
                tell(&Event::PairEnded(run_pair(&sandbox, *specs, &root).await));
            }
            Order::Cancel => cancel.cancel(),
            Order::Visit(name, visit) => {
                let visited = visits::make(&sandbox, &name, *visit).await;
                tell(&Event::Visited(visited.map_err(|error| format!("{error:?}"))));
            }
            Order::Discard(name, folder) => {
                sandbox.discard(&name, &folder).await.unwrap();
                tell(&Event::Removed);
            }
            Order::Close => {
                sandbox.close().await;
                tell(&Event::Closed);
            }
            Order::Remove(folder) => {
                pitchin_sandbox::remove_folder(&folder).unwrap();
                tell(&Event::Removed);
            }
        }
    }
}

async fn import(images: &Images, archive: &Path, number: usize) -> Root {
    let label = Label::Imported(format!("image{number}").parse().unwrap());
    let import = images.import(std::fs::File::open(archive).unwrap(), label, |_, _| {});
    Root::Image(import.await.unwrap())
}

fn job_of(spec: Spec) -> Job {
    Job {
        name: spec.name,
        folder: spec.folder,
        command: spec.command,
        launch: spec.launch,
        env: spec.env,
        stdin: spec.stdin,
        limits: spec.limits,
        reserved: spec.reserved,
        grace: spec.grace,
        get: spec.get,
        isolation: spec.isolation,
        network: spec.network,
        gpus: Vec::new(),
        lent: spec.lent,
        account: spec.account.map(|name| Blake3::of(name.as_bytes())),
        mode: spec.mode,
        proxy: spec.proxy.then(visits::proxy),
        attached: spec.attached,
    }
}

async fn run_pair(sandbox: &Sandbox, [first, second]: [Spec; 2], root: &Root) -> [Ending; 2] {
    let run = async |spec, stdout: DuplexStream, cancel| {
        let (stdout, stderr) = (Box::new(stdout), Box::new(tokio::io::sink()));
        let io = Io { stdout, stderr, started: tokio::sync::oneshot::channel().0 };
        let (report, remains) = sandbox.run(&job_of(spec), root, io, cancel).await;
        remains.clear().await;
        report.ending
    };
    let [(stdout, mut from_first), (unread, _)] = [(); 2].map(|()| tokio::io::duplex(4096));
    let cancel = CancellationToken::new();
    let beside = async {
        from_first.read_u8().await.unwrap();
        let _cancels_first = cancel.clone().drop_guard();
        run(second, unread, CancellationToken::new()).await
    };
    tokio::join!(run(first, stdout, cancel.clone()), beside).into()
}

async fn run(sandbox: Sandbox, spec: Spec, mut root: Root, cancel: CancellationToken) {
    let (unheard, follows_twin) = (spec.unheard, spec.has_twin());
    let (setup, job) = (spec.setup.clone(), job_of(spec));
    if let (Some(command), Root::Image(base)) = (setup, &root) {
        let step = SetupStep {
            key: Blake3::of(command.as_bytes()),
            command,
            files: Default::default(),
            proxy: None,
        };
        match sandbox.set_up(&job, base, &step, &cancel).await {
            Ok(image) => root = Root::Image(image),
            Err(ending) => {
                let (usage, unenforced, skipped) = Default::default();
                return tell(&Event::Ended(Report {
                    exit_after_stop: None,
                    ending,
                    backend: None,
                    usage,
                    unenforced,
                    skipped,
                }));
            }
        }
    }
    if follows_twin {
        run_twin(&sandbox, &job, &root).await;
    }
    let reuses = sandbox.slot_reuses();
    let [(stdout, mut from_stdout), (stderr, mut from_stderr)] =
        [(); 2].map(|()| tokio::io::duplex(4096));
    let (started, start) = tokio::sync::oneshot::channel();
    let io = Io { stdout: Box::new(stdout), stderr: Box::new(stderr), started };
    let ((report, remains), ..) = tokio::join!(
        sandbox.run(&job, &root, io, cancel),
        async { start.await.map(|()| tell(&Event::Started)) },
        relay(&mut from_stdout, Event::Stdout, if unheard { 1 } else { usize::MAX }),
        relay(&mut from_stderr, Event::Stderr, usize::MAX),
    );
    remains.clear().await;
    if sandbox.slot_reuses() > reuses {
        tell(&Event::ReusedSlot);
    }
    tell(&Event::Ended(report));
}

/// Runs `true` with the settings of `job`.
async fn run_twin(sandbox: &Sandbox, job: &Job, root: &Root) {
    let twin = Job {
        name: format!("twin-{}", job.name),
        folder: job.folder.with_extension("twin"),
        command: vec!["true".into()],
        stdin: None,
        ..job.clone()
    };
    let [stdout, stderr] = [(); 2].map(|()| Box::new(tokio::io::sink()));
    let io = Io { stdout, stderr, started: tokio::sync::oneshot::channel().0 };
    sandbox.run(&twin, root, io, CancellationToken::new()).await.1.clear().await;
    pitchin_sandbox::remove_folder(&twin.folder).unwrap();
}

async fn relay(stream: &mut DuplexStream, event: fn(Vec<u8>) -> Event, most_reads: usize) {
    for _ in 0..most_reads {
        let mut bytes = Vec::with_capacity(4096);
        if stream.read_buf(&mut bytes).await.unwrap() == 0 {
            return;
        }
        tell(&event(bytes));
    }
}
