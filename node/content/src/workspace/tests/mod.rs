//! Syncs between two temporary folders, through a relay that sees every frame.

mod faults;
mod git;
mod hostile;
mod merging;
mod short_forms;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use api::workspaces::{Phase, Project, SyncProject, Synced};
use futures::FutureExt;
use os::frames::{self, Stream};
use protocol::codec::{Frame, MAX_BODY_BYTES, Message};
use protocol::ids::JobId;
use protocol::workspace::merge::names;
use protocol::workspace::merge::wire::Reply;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite, duplex, split};

use super::server::{Server, Site};
use super::{Merger, Opener, path_inside};
use crate::allowed::Allowed;
use crate::transfer::ByteCounter;

/// A project, and its copy in a workspace.
struct Pair {
    scratch: TempDir,
    here: PathBuf,
    there: PathBuf,
    state: PathBuf,
    project: Project,
    allowed: Option<Allowed>,
    is_busy: bool,
    /// Changing it stands for a reboot of the worker.
    boot: &'static str,
    /// Both ends keep their indexes between syncs.
    merger: Merger,
    server: RefCell<Option<(Site, Rc<Server>)>>,
}

/// What the relay does at one frame.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    CutStream,
    DropClient,
    DropServer,
}

impl Pair {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let [here, there, state] = ["here", "there", "state"].map(|name| {
            let folder = scratch.path().canonicalize().unwrap().join(name);
            fs::create_dir(&folder).unwrap();
            folder
        });
        let project = Project { root: here.clone().into(), ..Project::default() };
        Self {
            scratch,
            here,
            there,
            state,
            project,
            allowed: None,
            is_busy: false,
            boot: "first",
            merger: Merger::default(),
            server: RefCell::default(),
        }
    }

    /// It starts anew when its site has changed.
    fn server(&self) -> Rc<Server> {
        let memory_file = self.scratch.path().join("memory");
        let site = Site { root: self.there.clone(), memory_file, boot: self.boot.into() };
        let mut running = self.server.borrow_mut();
        running.take_if(|(earlier, _)| *earlier != site);
        Rc::clone(&running.get_or_insert_with(|| (site.clone(), Rc::new(Server::new(site)))).1)
    }

    fn request(&self, phase: Phase) -> SyncProject {
        SyncProject { workspace: JobId([0; 6]), project: self.project.clone(), phase }
    }

    async fn before(&self) -> Synced {
        self.sync(Phase::BeforeCommand, |_| None).await.unwrap()
    }

    async fn after(&self) -> Synced {
        self.sync(Phase::AfterCommand, |_| None).await.unwrap()
    }

    /// Calls `on_frame` before each frame is passed on. `None` if the sync does not finish.
    async fn sync(
        &self,
        phase: Phase,
        on_frame: impl FnMut(&Frame) -> Option<Fault>,
    ) -> Option<Synced> {
        let ((near, to_client), (far, to_server)) = (duplex(1 << 16), duplex(1 << 16));
        let server = self.server();
        let on_frame = RefCell::new(on_frame);
        let relay = async {
            let ((up, to_client), (down, to_server)) = (split(to_client), split(to_server));
            tokio::select! {
                fault = forward(up, to_server, &on_frame) => fault,
                fault = forward(down, to_client, &on_frame) => fault,
            }
        };
        let mut client = Box::pin(self.sync_over(Box::new(near), phase));
        let mut serving = Box::pin(server.answer(Box::new(far)).fuse());
        let mut relay = Box::pin(relay);
        let fault = loop {
            tokio::select! {
                synced = &mut client => return Some(synced.unwrap()),
                () = &mut serving => {}
                fault = &mut relay => break fault,
            }
        };
        match fault {
            None => Some(client.await.unwrap()),
            Some(Fault::CutStream) => tokio::join!(client, serving_to_end(serving)).0.ok(),
            Some(Fault::DropServer) => {
                drop(serving);
                self.server.take();
                client.await.ok()
            }
            Some(Fault::DropClient) => {
                drop(client);
                serving_to_end(serving).await;
                None
            }
        }
    }

    async fn sync_over(&self, stream: Stream, phase: Phase) -> Result<Synced, api::Error> {
        let (open, request) = (opener(stream), self.request(phase));
        let (allowed, counter) = (self.allowed.clone(), ByteCounter::default());
        self.merger.sync(allowed, &*open, &self.state, &request, self.is_busy, &counter).await
    }
}

/// It can be called once.
fn opener(stream: Stream) -> Box<Opener> {
    let stream = parking_lot::Mutex::new(Some(stream));
    Box::new(move || {
        let stream = stream.lock().take().unwrap();
        async move { Ok(stream) }.boxed()
    })
}

/// Whether `frame` starts a file from the workspace. The client has scanned by then.
fn starts_file(frame: &Frame) -> bool {
    matches!(Reply::from_frame(frame), Ok(Some(Reply::File(_))))
}

async fn serving_to_end(serving: impl futures::future::FusedFuture<Output = ()>) {
    if !serving.is_terminated() {
        serving.await;
    }
}

async fn forward(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    on_frame: &RefCell<impl FnMut(&Frame) -> Option<Fault>>,
) -> Option<Fault> {
    loop {
        let frame = frames::read(&mut from, MAX_BODY_BYTES).await.ok()??;
        let fault = (*on_frame.borrow_mut())(&frame);
        if fault.is_some() {
            return fault;
        }
        frames::write(&mut to, &frame).await.ok()?;
    }
}

/// Writes a file, in place of whatever is at its path or in the way of its folders.
fn write(root: &Path, path: &str, text: &str) {
    for above in Path::new(path).ancestors().skip(1) {
        fs::remove_file(root.join(above)).ok();
    }
    let file = root.join(path);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    if file.is_dir() {
        fs::remove_dir_all(&file).unwrap();
    }
    fs::write(file, text).unwrap();
}

fn remove(root: &Path, path: &str) {
    fs::remove_file(root.join(path)).or_else(|_| fs::remove_dir_all(root.join(path))).ok();
}

fn read(root: &Path, path: &str) -> Option<String> {
    fs::read_to_string(root.join(path)).ok()
}

/// The texts of all files and links, without git's and pitchin's own.
fn files(root: &Path) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name == ".git" || names::is_reserved(name.as_bytes()) {
            continue;
        }
        if let Ok(target) = fs::read_link(entry.path()) {
            all.insert(name, format!("-> {}", target.display()));
        } else if entry.path().is_dir() {
            let inside = files(&entry.path()).into_iter();
            all.extend(inside.map(|(path, text)| (format!("{name}/{path}"), text)));
        } else {
            all.insert(name, fs::read_to_string(entry.path()).unwrap());
        }
    }
    all
}

fn paths(root: &Path) -> Vec<String> {
    files(root).into_keys().collect()
}

#[test]
fn a_project_keeps_its_path() {
    assert_eq!(path_inside(Path::new("/home/ada/my app/")).unwrap(), "/home/ada/my app");
    for unfit in ["/", "app", "/home/../app"] {
        assert!(path_inside(Path::new(unfit)).is_err(), "{unfit}");
    }
}
