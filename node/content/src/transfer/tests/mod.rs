//! Whole transfers between real folders, over pipes in memory that can be tampered with.

mod delivery;
mod faults;
mod inputs;
mod kept;
mod outputs;
mod own_peers;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use api::jobs::Input;
use os::frames;
use os::frames::Stream;
use protocol::codec::{Frame, MAX_BODY_BYTES};
use protocol::files::wire::DATA_KIND;
use protocol::ids::{Blake3, JobId};
use protocol::units::Bytes;
use tempfile::TempDir;

use super::*;

const MIB: usize = 1 << 20;

/// A scratch folder. Inputs go from `src` to `work`, and outputs from `work/out` to `results`.
struct Scene {
    scratch: TempDir,
    manifest: PathBuf,
    /// The receiver's.
    counter: ByteCounter,
}

impl Scene {
    fn new() -> Self {
        Self::new_in(std::env::temp_dir())
    }

    fn new_in(parent: impl AsRef<Path>) -> Self {
        let scratch = tempfile::tempdir_in(parent).unwrap();
        for folder in ["src", "state", "work"] {
            fs::create_dir(scratch.path().join(folder)).unwrap();
        }
        Self { manifest: scratch.path().join("manifest"), scratch, counter: ByteCounter::default() }
    }

    fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.scratch.path().join(path)
    }

    fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(&path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.path(path)).unwrap();
    }

    fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), Permissions::from_mode(mode)).unwrap();
    }

    fn mode(&self, path: &str) -> u32 {
        self.path(path).metadata().unwrap().mode() & 0o7777
    }

    /// What each path under `folder` is, with a file's content by its hash.
    fn tree(&self, folder: &str) -> BTreeMap<PathBuf, String> {
        let (root, mut tree) = (self.path(folder), BTreeMap::new());
        for found in ignore::WalkBuilder::new(&root).standard_filters(false).build().skip(1) {
            let path = found.unwrap().into_path();
            let what = match fs::read_link(&path) {
                Ok(target) => format!("link to {}", target.display()),
                Err(_) if path.is_dir() => "folder".into(),
                Err(_) => Blake3::of(&fs::read(&path).unwrap()).to_string(),
            };
            tree.insert(path.strip_prefix(&root).unwrap().into(), what);
        }
        tree
    }

    fn names(&self, folder: &str) -> Vec<String> {
        self.tree(folder).keys().map(|path| path.display().to_string()).collect()
    }

    /// Inputs from pairs of source and destination.
    fn inputs(&self, files: &[(&str, &str)]) -> Inputs {
        let input = |&(source, to): &(&str, &str)| Input::anywhere(self.path(source), to);
        Inputs { files: files.iter().map(input).collect(), ..Inputs::default() }
    }

    /// Lists `src` as the whole of `work`.
    fn list_src(&self) -> Summary {
        list_inputs(&self.inputs(&[("src", "")]), &self.manifest).unwrap()
    }

    fn list_out(&self) -> Summary {
        list_outputs(&self.path("work"), &self.manifest).unwrap()
    }

    fn delivery(&self, overwrite: bool) -> Delivery {
        let (out, state) = (self.path("results"), self.path("state"));
        Delivery { job: JobId([0xab; 6]), out, confined: false, overwrite, state }
    }

    /// The sender's result and the receiver's.
    async fn receive(&self, expect: Expect, tap: impl Tap) -> [Result<(), Error>; 2] {
        let ((near, far), counter, work) = (pipe(tap), ByteCounter::default(), self.path("work"));
        let receiving = receive(Origin::Peer(far), &work, expect, &self.counter);
        tokio::join!(send(near, &self.manifest, &counter), receiving).into()
    }

    async fn arrives(&self, expect: Expect, tap: impl Tap) {
        self.receive(expect, tap).await.into_iter().for_each(Result::unwrap);
    }

    async fn deliver(&self, overwrite: bool, tap: impl Tap) -> Result<Delivered, Error> {
        let (expect, delivery) = (exactly(&self.list_out()), self.delivery(overwrite));
        let ((near, far), counter) = (pipe(tap), ByteCounter::default());
        let delivering = deliver(Origin::Peer(far), &delivery, expect, &self.counter);
        tokio::join!(send(near, &self.manifest, &counter), delivering).1
    }
}

fn exactly(summary: &Summary) -> Expect {
    Expect { entries: summary.entries, size: summary.size, reserve: Bytes::ZERO }
}

fn skipped(summary: &Summary) -> Vec<&str> {
    summary.skipped.iter().map(|skipped| skipped.path.as_str()).collect()
}

/// Bytes that never repeat, and are the same for the same `seed`.
fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

/// Sees each frame from the sender, and may change it or cut the link.
trait Tap: FnMut(&mut Frame) -> ControlFlow<()> + Send + 'static {}

impl<T: FnMut(&mut Frame) -> ControlFlow<()> + Send + 'static> Tap for T {}

fn untouched(_: &mut Frame) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

fn cut_after(mut data_bytes: usize) -> impl Tap {
    move |frame: &mut Frame| {
        let length = if frame.kind == DATA_KIND { frame.body.len() } else { 0 };
        let Some(left) = data_bytes.checked_sub(length) else { return ControlFlow::Break(()) };
        data_bytes = left;
        ControlFlow::Continue(())
    }
}

/// The sender's end and the receiver's.
fn pipe(mut tap: impl Tap) -> (Stream, Stream) {
    let ((near, inner), (outer, far)) = (tokio::io::duplex(64 << 10), tokio::io::duplex(64 << 10));
    tokio::spawn(async move {
        let (mut from_sender, mut to_sender) = tokio::io::split(inner);
        let (mut from_receiver, mut to_receiver) = tokio::io::split(outer);
        let forward = async {
            while let Ok(Some(mut frame)) = frames::read(&mut from_sender, MAX_BODY_BYTES).await {
                if tap(&mut frame).is_break()
                    || frames::write(&mut to_receiver, &frame).await.is_err()
                {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            _ = tokio::io::copy(&mut from_receiver, &mut to_sender) => {}
            () = forward => {}
        }
    });
    (Box::new(near), Box::new(far))
}

/// Fills `folder` with files of every awkward size and name, and with folders and links.
fn fill_with_oddities(scene: &Scene, folder: &str) {
    let names: [&[u8]; 9] = [
        b"a b",
        b"'q\"",
        b"line\nbreak",
        b"-rf",
        "\u{e9}".as_bytes(),
        "e\u{301}".as_bytes(),
        b"A.txt",
        b"a.txt",
        b"\xff\xfe",
    ];
    for name in names {
        scene.write(Path::new(folder).join(OsStr::from_bytes(name)), name);
    }
    for size in [0, 1, MIB / 4 - 1, MIB / 4, MIB / 4 + 1, MIB, 3 * MIB + 7] {
        scene.write(format!("{folder}/a/sizes/{size}"), noise(size as u64, size));
    }
    for number in 0..600 {
        scene.write(format!("{folder}/many/{number}"), noise(number, 3000));
    }
    fs::create_dir_all(scene.path(format!("{folder}/empty/inside"))).unwrap();
    scene.link(&format!("{folder}/a/up"), "../a.txt");
    scene.link(&format!("{folder}/to folder"), "a/sizes");
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: &Result<T, Error>, variant: &str, words: &str) {
    let error = result.as_ref().unwrap_err();
    let fits = format!("{error:?}").starts_with(variant) && error.to_string().contains(words);
    assert!(fits, "expected {variant} with {words:?}, got {error:?}");
}

#[test]
fn stored_records_keep_their_bytes() {
    use protocol::codec::Message;
    use protocol::files::{Entry, Kind, Modified, TreePath};

    let path = TreePath::new("d/f").unwrap();
    let modified = Modified { seconds: 1_700_000_000, nanoseconds: 5 };
    let entry = Entry { path: path.clone(), kind: Kind::File(Bytes(2)), mode: 0o644, modified };
    let anchor = manifest::Anchor { folder: "/a".into(), path: "b".into(), listed_as: path };
    let (digest, diversion) = (Blake3([1; 32]), Some(("id".into(), "why".into())));
    let plan = index::Plan { out: "/o".into(), digest, diversion, files: 1, size: Bytes(2) };
    let frames = [
        manifest::Record::Anchor(anchor).to_frame(),
        manifest::Record::Entry((entry.clone(), Some(b"hi".to_vec().into()))).to_frame(),
        manifest::Record::End(()).to_frame(),
        index::Record::File((entry.clone(), digest)).to_frame(),
        index::Record::Other(Entry { kind: Kind::Folder, ..entry }).to_frame(),
        index::Record::Plan(plan).to_frame(),
    ];
    let hex = |frame: Frame| frame.to_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
    let lines: [String; 6] = frames.map(hex);
    insta::assert_snapshot!(lines.join("\n"));
}
