//! What a case works with: a home, a node process in it, and jobs to give that node.
//! After every job it checks that nothing of the job remains.

use std::fmt::Debug;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use pitchin_sandbox::Report;
use pitchin_tests::engine::Engine;
use pitchin_tests::slots::{EmptySlots, parent_if_named};
use protocol::advert::Abilities;
use protocol::job::{Backend, Ending, Isolation};
use protocol::resources::Resources;
use protocol::units::Bytes;
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use crate::cases::Case;
use crate::cgroups::Cgroups;
use crate::node::{self, Event, Order, Setup, Spec};
use crate::visits::{Visit, Visited};
use crate::{Target, engines, guest, parts};

/// An id that no account has.
const ORDINARY_USER: u32 = 54_321;
/// Where that user's range starts, if it has one.
pub const FIRST_SUBORDINATE_ID: u32 = 5_000_000;

/// Long enough for an emulated computer on an overloaded one.
const PATIENCE: Duration = Duration::from_secs(300);

/// Waits for `condition`, and fails with `what` if it never holds.
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// An empty slot can be on its way out at any time. Anything else must have gone already.
fn assert_nothing_remains(remains: impl Fn() -> Vec<String>, after: &dyn Debug) {
    let is_of_a_slot = |it: &String| {
        it.contains("slot-")
            || ["pitchin-slot", "pitchin-standby", "-jobs"].iter().any(|end| it.ends_with(end))
    };
    eventually("no slot is being removed", || {
        let remains = remains();
        assert!(remains.iter().all(is_of_a_slot), "{remains:?} after {after:?}");
        remains.is_empty()
    });
}

/// A job that has ended.
#[derive(Debug)]
pub struct Done {
    pub report: Report,
    pub started: bool,
    pub reused_a_slot: bool,
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub out: PathBuf,
}

impl Done {
    #[track_caller]
    pub fn ended(self, ending: Ending) -> Self {
        assert_eq!(self.report.ending, ending, "stdout: {}\nstderr: {}", self.text(), self.stderr);
        self
    }

    /// The standard output of a job that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        self.ended(Ending::Exited(0)).text()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}

/// A node process, and what it has said of its latest job.
struct Node {
    process: Child,
    events: Receiver<Event>,
    started: bool,
    reused_a_slot: bool,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Node {
    fn spawn(setup: &Setup) -> Self {
        let mut command = Command::new("/proc/self/exe");
        if let Some(parts) = &setup.guest_parts {
            command.env("PATH", guest::path_with(parts));
            command.env("PITCHIN_VM_KERNEL", parts.join("boot/vmlinuz"));
        }
        let mut process = command
            .env(node::VARIABLE, serde_json::to_string(setup).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        let mut said = lines.map_while(|line| serde_json::from_str(&line).ok());
        let (sender, events) = sync_channel(64);
        std::thread::spawn(move || said.try_for_each(|event| sender.send(event).ok()));
        Self {
            process,
            events,
            started: false,
            reused_a_slot: false,
            stdout: Vec::new(),
            stderr: Vec::new(),
        }
    }

    fn order(&mut self, order: &Order) {
        let line = serde_json::to_string(order).unwrap();
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Takes one event, and returns it unless it is part of a job's progress.
    fn hear(&mut self) -> Option<Event> {
        match self.events.recv_timeout(PATIENCE).expect("a word from the node") {
            Event::Started => self.started = true,
            Event::ReusedSlot => self.reused_a_slot = true,
            Event::Stdout(bytes) => self.stdout.extend(bytes),
            Event::Stderr(bytes) => self.stderr.extend(bytes),
            other => return Some(other),
        }
        None
    }

    fn answer(&mut self) -> Event {
        std::iter::repeat_with(|| self.hear()).flatten().next().unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

pub struct Bench {
    pub target: Target,
    /// Takes effect when the node next starts.
    pub setup: Setup,
    /// Is in the environment of each of this bench's jobs, and of nothing else.
    pub marker: String,
    pub cgroups: Cgroups,
    node: Option<(Node, Abilities)>,
    engine: Option<Arc<Engine>>,
    jobs: Vec<PathBuf>,
    folder: TempDir,
}

impl Bench {
    /// The home is private, and its path is long and holds all that mount options cannot.
    pub fn new(target: Target) -> Self {
        let folder = tempfile::Builder::new().prefix("contract-").tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let marker = folder.path().file_name().unwrap().to_str().unwrap().to_owned();
        let user = if target.root { 0 } else { ORDINARY_USER };
        let cgroups = Cgroups::new(&marker, if target.cgroups { user } else { 0 });
        let engine = target.engine.map(engines::shared);
        let setup = Setup {
            home: folder.path().join(format!("a home, with:all\\sorts {}", "x".repeat(110))),
            user,
            first_subordinate_id: target.range.then_some(FIRST_SUBORDINATE_ID),
            cgroups: cgroups.0.clone(),
            backend: target.backend,
            engine: engine.as_ref().map(|engine| engine.address()),
            disk_reserve: Bytes::mib(16),
            hidden: Vec::new(),
            guest_parts: None,
        };
        let mut bench =
            Self { target, setup, marker, cgroups, node: None, engine, jobs: Vec::new(), folder };
        bench.make_folder(&bench.setup.home);
        if target.backend == Backend::Vm {
            bench.offer_guest_parts();
        }
        bench
    }

    /// Lets the node find a kernel and QEMU, at a path that any user can reach.
    pub fn offer_guest_parts(&mut self) {
        let place = self.outside().join("guest");
        fs::create_dir(&place).unwrap();
        rustix::mount::mount_bind(guest::parts(), &place).unwrap();
        self.setup.guest_parts = Some(place);
    }

    /// Runs `case`, and has the node remove the folders of its jobs.
    pub fn try_case(&mut self, case: &Case) {
        (case.run)(self);
        for folder in std::mem::take(&mut self.jobs) {
            self.remove(&folder);
        }
    }

    /// Has the node remove `folder`.
    pub fn remove(&mut self, folder: &Path) {
        self.node().order(&Order::Remove(folder.into()));
        assert!(matches!(self.node().answer(), Event::Removed) && !folder.exists());
    }

    /// Stops the node as `pitchin down` does.
    pub fn stop_node(&mut self) {
        self.close_sandbox();
        self.kill_node();
    }

    /// Does all of that but end the node's process.
    pub fn close_sandbox(&mut self) {
        self.node().order(&Order::Close);
        assert!(matches!(self.node().answer(), Event::Closed));
    }

    /// Makes a private folder of the node's user.
    pub fn make_folder(&self, path: &Path) {
        fs::create_dir(path).unwrap();
        self.give(path, 0o700);
    }

    /// Writes a file as the node's user would.
    pub fn write(&self, path: &Path, mode: u32, bytes: impl AsRef<[u8]>) {
        fs::write(path, bytes).unwrap();
        self.give(path, mode);
    }

    pub fn give(&self, path: &Path, mode: u32) {
        chown(path, Some(self.setup.user), Some(self.setup.user)).unwrap();
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }

    /// A folder outside the home that anyone may read.
    pub fn outside(&self) -> &Path {
        self.folder.path()
    }

    /// What the node says that it can do. This starts it, if it is not running.
    pub fn abilities(&mut self) -> &Abilities {
        let started = self.node.get_or_insert_with(|| {
            let mut node = Node::spawn(&self.setup);
            let Event::Ready(abilities) = node.answer() else { panic!("the node is not ready") };
            assert!(abilities.backends.contains(&self.target.backend), "{:?}", abilities.missing);
            (node, abilities)
        });
        &started.1
    }

    fn node(&mut self) -> &mut Node {
        self.abilities();
        &mut self.node.as_mut().unwrap().0
    }

    /// A job that runs `script` as the root of the test image.
    pub fn job(&mut self, script: &str) -> Spec {
        let name = format!("job-{}-{}", self.jobs.len(), self.marker.to_lowercase());
        let folder = self.setup.home.join(&name);
        self.make_folder(&folder);
        self.make_folder(&folder.join("work"));
        self.jobs.push(folder.clone());
        let in_vm = self.target.backend == Backend::Vm;
        Spec {
            name,
            folder,
            image: Some(self.image("")),
            command: ["sh", "-c", script].map(Into::into).into(),
            env: [("MARKER".into(), self.marker.clone())].into(),
            launch: Default::default(),
            stdin: None,
            limits: node::LIMITS,
            reserved: Resources::default(),
            grace: Duration::from_secs(1),
            get: Vec::new(),
            network: false,
            isolation: if in_vm { Isolation::Vm } else { Isolation::Container },
            attached: Vec::new(),
            lent: false,
            setup: None,
            unheard: false,
            mode: Default::default(),
            account: Some("owner".into()),
            follows_twin: self.target.reuses_slots,
            proxy: false,
        }
    }

    /// The archive of the test image with this `USER`.
    pub fn image(&self, user: &str) -> PathBuf {
        let path = self.outside().join(format!("image-{user}.tar"));
        if !path.exists() {
            parts::write_image(&path, user);
        }
        path
    }

    /// Runs `script` to its end, after `change` has adjusted its job.
    pub fn run_with(&mut self, script: &str, change: impl FnOnce(&mut Spec)) -> Done {
        let mut spec = self.job(script);
        change(&mut spec);
        self.run(&spec)
    }

    pub fn run(&mut self, spec: &Spec) -> Done {
        self.node().order(&Order::Run(spec.clone().into()));
        self.finish(spec)
    }

    /// Gives the node this `capacity`, and runs the second job to its end beside the first.
    pub fn run_pair(&mut self, capacity: Resources, specs: [Spec; 2]) -> [Ending; 2] {
        self.node().order(&Order::RunPair(capacity, specs.into()));
        let Event::PairEnded(endings) = self.node().answer() else { panic!("no report came") };
        assert_nothing_remains(|| self.remains(), &endings);
        endings
    }

    /// Starts a job, and waits for its first output.
    pub fn start(&mut self, spec: &Spec) {
        let ended = self.try_start(spec);
        assert!(ended.is_none(), "the job said nothing: {ended:?}");
    }

    /// Starts `script` with a short timeout, and waits for its first output. On a computer so slow
    /// that the time runs out before that, it tries again with more.
    pub fn start_doomed(&mut self, script: &str) -> Spec {
        self.start_doomed_with(script, |_| {})
    }

    pub fn start_doomed_with(&mut self, script: &str, change: fn(&mut Spec)) -> Spec {
        let attempt = |seconds| {
            let mut spec = self.job(script);
            change(&mut spec);
            spec.limits.timeout = Duration::from_secs(seconds);
            let ended = self.try_start(&spec);
            assert!(ended.as_ref().is_none_or(|it| it.ending == Ending::Timeout), "{ended:?}");
            ended.is_none().then_some(spec)
        };
        [3, 12, 48].into_iter().find_map(attempt).expect("the job never said anything")
    }

    fn try_start(&mut self, spec: &Spec) -> Option<Report> {
        let node = self.node();
        node.order(&Order::Run(spec.clone().into()));
        while node.stdout.is_empty() {
            if let Some(Event::Ended(report)) = node.hear() {
                return Some(report);
            }
        }
        None
    }

    /// Starts a job, and waits until it counts as started.
    pub fn open(&mut self, spec: &Spec) {
        let node = self.node();
        node.order(&Order::Run(spec.clone().into()));
        while !node.started {
            let early = node.hear();
            assert!(early.is_none(), "the job did not start: {early:?}");
        }
    }

    /// Enters the running job `spec`. An error is given in its `Debug` form.
    pub fn visit(&mut self, spec: &Spec, visit: Visit) -> Result<Visited, String> {
        self.node().order(&Order::Visit(spec.name.clone(), visit.into()));
        match self.node().answer() {
            Event::Visited(visited) => visited,
            other => panic!("the job did not outlast a visit: {other:?}"),
        }
    }

    /// Has the node discard the persistent sandbox `spec`, which has stopped.
    pub fn discard(&mut self, spec: &Spec) {
        self.node().order(&Order::Discard(spec.name.clone(), spec.folder.clone()));
        assert!(matches!(self.node().answer(), Event::Removed));
        assert_nothing_remains(|| self.remains(), &spec.name);
    }

    pub fn cancel(&mut self) {
        self.node().order(&Order::Cancel);
    }

    /// Waits for the end of the job that was started last.
    pub fn finish(&mut self, spec: &Spec) -> Done {
        let done = self.await_end(spec);
        assert_nothing_remains(|| self.remains_besides(spec), &done.report);
        assert!(spec.mode.persistent || !spec.folder.join("scratch").exists());
        assert!(!done.started || done.report.backend == Some(self.target.backend));
        assert!(!(done.started && spec.has_twin()) || done.reused_a_slot, "it got a new slot");
        done
    }

    /// Runs `spec` to its end, and does not look for leftovers.
    pub fn run_before_leftovers_go(&mut self, spec: &Spec) -> Done {
        self.node().order(&Order::Run(spec.clone().into()));
        self.await_end(spec)
    }

    fn await_end(&mut self, spec: &Spec) -> Done {
        let node = self.node();
        let Event::Ended(report) = node.answer() else { panic!("no report came") };
        Done {
            report,
            started: std::mem::take(&mut node.started),
            reused_a_slot: std::mem::take(&mut node.reused_a_slot),
            stdout: std::mem::take(&mut node.stdout),
            stderr: String::from_utf8_lossy(&std::mem::take(&mut node.stderr)).into_owned(),
            out: spec.folder.join("work/out"),
        }
    }

    /// All that [remains](Self::remains), but for the container of `spec` if that is persistent.
    pub fn remains_besides(&self, spec: &Spec) -> Vec<String> {
        let is_kept = |name: &str| {
            spec.mode.persistent && name.starts_with("pitchin-") && name.ends_with(&spec.name)
        };
        self.remains().into_iter().filter(|name| !is_kept(name)).collect()
    }

    fn spawner(&self, all: &[u32]) -> Option<u32> {
        let node = self.node.as_ref()?.0.process.id();
        all.iter().copied().find(|pid| parent_if_named(*pid, "pitchin-spawner") == Some(node))
    }

    /// The slots that the node keeps for its next jobs.
    pub fn slots(&self) -> EmptySlots {
        let all = self.cgroups.processes();
        EmptySlots::among(&all, self.spawner(&all))
    }

    /// Every process, cgroup and mount that is there because of a job.
    pub fn remains(&self) -> Vec<String> {
        let node = self.node.as_ref().map(|(node, _)| node.process.id());
        let all = self.cgroups.processes();
        let (spawner, slots) = (self.spawner(&all), self.slots());
        let is_known = |pid: u32| [node, spawner].contains(&Some(pid)) || slots.has(pid);
        let processes = all.into_iter().filter(|pid| !is_known(*pid)).chain(self.job_processes());
        let mut cgroups = self.cgroups.of_jobs();
        slots.discount(&mut cgroups);
        let cgroups = cgroups.into_iter().map(|it| it.display().to_string());
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let mounts =
            mounts.lines().filter(|line| line.contains(&self.marker) && line.contains("/job-"));
        processes
            .filter_map(|pid| {
                let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
                Some(format!("process {pid} {}", name.trim()))
            })
            .chain(cgroups)
            .chain(mounts.map(Into::into))
            .chain(self.containers())
            .collect()
    }

    /// The names of this bench's containers in the engine.
    pub fn containers(&self) -> Vec<String> {
        let list = |engine: &Arc<Engine>| engine.docker(&["ps", "--all", "--format={{.Names}}"]);
        let names = self.engine.as_ref().map(list).unwrap_or_default();
        names
            .lines()
            .filter(|name| name.ends_with(&self.marker.to_lowercase()))
            .map(Into::into)
            .collect()
    }

    /// The ids of the node's images in the engine.
    pub fn engine_images(&self) -> Vec<String> {
        let state = self.setup.home.join("sandbox");
        let node = blake3::hash(state.as_os_str().as_encoded_bytes());
        let ours = format!("pitchin.node={}", &node.to_hex()[..12]);
        self.engine.as_ref().map(|engine| engine.images_with(&ours)).unwrap_or_default()
    }

    /// The stores of members' images in the home, and the node's images in the engine.
    pub fn lent_images(&self) -> usize {
        let stores = self.setup.home.join("sandbox/member-images").read_dir().unwrap();
        self.engine_images().len() + stores.count()
    }

    /// Uses `engine` in place of the shared one, from the node's next start.
    pub fn use_engine(&mut self, engine: Engine) -> Arc<Engine> {
        self.setup.engine = Some(engine.address());
        self.engine.insert(engine.into()).clone()
    }

    /// The processes that are a job's own, as this computer sees them.
    pub fn job_processes(&self) -> Vec<u32> {
        if self.target.backend == Backend::Vm {
            let guests = self.processes_with("cmdline", "microvm");
            return self
                .cgroups
                .processes()
                .into_iter()
                .filter(|pid| guests.contains(pid))
                .collect();
        }
        self.processes_with("environ", &format!("MARKER={}", self.marker))
    }

    /// The processes whose `file` in `/proc` holds `text`.
    pub fn processes_with(&self, file: &str, text: &str) -> Vec<u32> {
        let all = fs::read_dir("/proc").unwrap().flatten();
        let holds = |pid: &u32| {
            let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
            String::from_utf8_lossy(&bytes).contains(text)
        };
        all.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(holds).collect()
    }

    pub fn signal_node(&mut self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.node().process), signal).unwrap();
    }

    /// Ends the node with SIGKILL. It starts again when it is next needed.
    pub fn kill_node(&mut self) {
        self.node = None;
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.kill_node();
        let began = Instant::now();
        while !self.cgroups.processes().is_empty() && began.elapsed() < PATIENCE / 10 {
            std::thread::sleep(Duration::from_millis(20));
        }
        self.engine = None;
        pitchin_sandbox::remove_folder(self.folder.path()).ok();
    }
}
