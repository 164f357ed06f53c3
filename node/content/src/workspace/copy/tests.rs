//! Copies between two folders, through a real file server on a pipe in memory.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use os::frames::Stream;
use protocol::codec::{Frame, MAX_BODY_BYTES, Message};
use protocol::files::wire::FromSender;
use protocol::files::{Entry, Kind, LinkTarget, Modified, TreePath};
use protocol::units::Bytes;
use protocol::workspace::copy::{Root, Shape};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use super::*;

const BOTH: [Direction; 2] = [Direction::Upload, Direction::Download];

/// Opens streams to a server that `answer` plays.
fn opener<F>(answer: impl Fn(Frame, Stream) -> F + Clone + Send + Sync + 'static) -> Box<Opener>
where
    F: Future<Output = ()> + Send + 'static,
{
    Box::new(move || {
        let ((near, mut far), answer) = (tokio::io::duplex(64 << 10), answer.clone());
        tokio::spawn(async move {
            let first = frames::read(&mut far, MAX_BODY_BYTES).await.unwrap().unwrap();
            answer(first, Box::new(far)).await;
        });
        std::future::ready(Ok::<Stream, api::Error>(Box::new(near))).boxed()
    })
}

pub(super) fn file_server() -> Box<Opener> {
    opener(serve)
}

/// A server that announces `root`, lists `entries`, and sends none of their bytes.
fn lying_server(root: Root, entries: Vec<(&'static str, Kind)>) -> Box<Opener> {
    let entry = |(path, kind): (&str, Kind)| {
        let path = TreePath::new(path).unwrap();
        Entry { path, kind, mode: 0o644, modified: Modified::default() }
    };
    let entries: Vec<_> = entries.into_iter().map(entry).collect();
    opener(move |_, mut stream: Stream| {
        let shape = Shape { root, entries: 10, size: Bytes(1000) };
        let said = [
            Reply::Sending((shape, Vec::new())).to_frame(),
            FromSender::Entries(entries.clone()).to_frame(),
            FromSender::Listed(()).to_frame(),
        ];
        let bytes: Vec<u8> = said.iter().flat_map(Frame::to_bytes).collect();
        async move {
            stream.write_all(&bytes).await.unwrap();
            stream.shutdown().await.unwrap();
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok();
        }
    })
}

pub(super) struct Scene(TempDir);

impl Scene {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn names(&self, folder: &str) -> String {
        let names = fs::read_dir(self.path(folder)).unwrap().map(|it| it.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.sort();
        names.join(" ")
    }

    async fn copy(&self, direction: Direction, from: &str, to: &str) -> Result<Copied, api::Error> {
        self.copy_with(&*file_server(), direction, from, to).await
    }

    async fn copy_with(
        &self,
        open: &Opener,
        direction: Direction,
        from: &str,
        to: &str,
    ) -> Result<Copied, api::Error> {
        let (local, remote) = if direction == Direction::Upload { (from, to) } else { (to, from) };
        let (local, remote) = (self.path(local).into(), self.path(remote).display().to_string());
        let request = CopyFiles { target: "box".into(), direction, local, remote };
        fs::create_dir_all(self.path("user/home/keyring")).unwrap();
        let scratch = tempfile::tempdir_in(self.path("user/home")).unwrap();
        copy(open, scratch.path(), &request, &ByteCounter::default()).await
    }
}

#[tokio::test]
async fn a_folder_arrives_with_its_modes_times_and_inner_links() {
    for direction in BOTH {
        let scene = Scene::new();
        let large: String = (0..400_000).map(|number| number.to_string()).collect();
        scene.write("from/a/large", &large);
        scene.write("from/run", "");
        let then = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000);
        symlink("a/large", scene.path("from/relative")).unwrap();
        symlink(scene.path("from/run"), scene.path("from/a/absolute")).unwrap();
        symlink("../user", scene.path("from/outer")).unwrap();
        for path in ["from/run", "from/a", "from"].map(|path| scene.path(path)) {
            fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
            File::open(path).unwrap().set_modified(then).unwrap();
        }

        let copied = scene.copy(direction, "from", "to").await.unwrap();
        assert_eq!((copied.count, copied.bytes), (6, large.len() as u64));
        assert_eq!(Vec::from_iter(copied.skipped.iter().map(|it| it.path.as_str())), ["outer"]);
        assert!(scene.read("to/relative") == large);
        assert_eq!(fs::read_link(scene.path("to/a/absolute")).unwrap(), Path::new("../run"));
        for path in ["to/run", "to/a", "to"] {
            let found = scene.path(path).metadata().unwrap();
            assert_eq!((found.mode() & 0o777, found.modified().unwrap()), (0o700, then), "{path}");
        }
        assert_eq!(scene.names(""), "from to user");
    }
}

#[tokio::test]
async fn a_source_goes_into_an_existing_folder_or_takes_the_new_name() {
    for direction in BOTH {
        let scene = Scene::new();
        scene.write("from/file", "new");
        for old in ["to/from/file", "to/from/other", "to/renamed", "flat/other"] {
            scene.write(old, "old");
        }
        let copies =
            [("from", "to"), ("from/file", "to"), ("from/file", "to/renamed"), ("from/.", "flat")];
        for (from, to) in copies {
            scene.copy(direction, from, to).await.unwrap();
        }
        for new in ["to/from/file", "to/file", "to/renamed", "flat/file"] {
            assert_eq!(scene.read(new), "new", "{new}");
        }
        let names = ["to", "to/from", "flat"].map(|folder| scene.names(folder));
        assert_eq!(names, ["file from renamed", "file other", "file other"]);
    }
}

#[tokio::test]
async fn what_cp_refuses_is_refused_and_changes_nothing() {
    for direction in BOTH {
        let scene = Scene::new();
        for file in ["from/a", "from/file", "to/file/inner", "plain"] {
            scene.write(file, file);
        }
        let cases = [
            ("missing", "to", "cannot read"),
            ("from", "missing/new", "cannot write"),
            ("from/file", "missing/", "no such folder"),
            ("from/file", "to", "a file cannot replace"),
            ("from", "plain", "a folder cannot replace"),
            ("from/.", "to", "file is in the way"),
        ];
        for (from, to, words) in cases {
            let error = scene.copy(direction, from, to).await.unwrap_err();
            assert!(error.message.contains(words), "{from} to {to}: {error}");
        }
        assert_eq!([scene.names(""), scene.names("to")], ["from plain to user", "file"]);
    }
}

#[tokio::test]
async fn nothing_is_written_through_a_link_in_the_destination() {
    let scene = Scene::new();
    for file in ["from/folder/file", "from/file", "outside/file", "to/other"] {
        scene.write(file, file);
    }
    symlink("../outside", scene.path("to/folder")).unwrap();
    symlink("../outside/file", scene.path("to/file")).unwrap();
    for from in ["from/.", "from/folder"] {
        scene.copy(Direction::Download, from, "to").await.unwrap_err();
    }
    scene.copy(Direction::Download, "from/file", "to").await.unwrap();
    assert_eq!([scene.read("to/file"), scene.read("outside/file")], ["from/file", "outside/file"]);
}

#[tokio::test]
async fn a_server_that_lies_or_leaves_changes_nothing() {
    let folder = Root::Folder { mode: 0o755, modified: Modified::default() };
    let (empty, link) = (Kind::File(Bytes(0)), |text: &str| Kind::Link(LinkTarget(text.into())));
    let cases = [
        (Root::File, "kept", vec![("kept", Kind::File(Bytes(9)))], "cut off"),
        (Root::File, "kept", vec![("kept", link("other"))], "one file"),
        (Root::File, "kept", vec![("extra", empty.clone()), ("kept", empty.clone())], "one file"),
        (folder, "new", vec![("up", link("../kept"))], "leads outside"),
        (folder, "new", vec![("a", link(".")), ("a/b", empty.clone())], "not inside"),
    ];
    for (root, from, entries, words) in cases {
        let (scene, server) = (Scene::new(), lying_server(root, entries));
        scene.write("to/kept", "whole");
        let error = scene.copy_with(&*server, Direction::Download, from, "to").await.unwrap_err();
        assert!(error.message.contains(words), "{error}");
        assert_eq!([scene.names("to"), scene.read("to/kept")], ["kept", "whole"]);
    }
}

#[tokio::test]
async fn a_server_does_not_choose_the_name_of_a_download() {
    let scene = Scene::new();
    scene.write("to/.profile", "mine");
    let server = lying_server(Root::File, vec![(".profile", Kind::File(Bytes(0)))]);
    scene.copy_with(&*server, Direction::Download, "asked", "to").await.unwrap();
    assert_eq!([scene.names("to"), scene.read("to/.profile")], [".profile asked", "mine"]);
}

#[tokio::test]
async fn the_home_is_not_sent_with_a_folder_that_holds_it() {
    let scene = Scene::new();
    scene.write("user/notes", "");
    let copied = scene.copy(Direction::Upload, "user", "to").await.unwrap();
    assert_eq!((scene.names("to").as_str(), copied.skipped[0].path.as_str()), ("notes", "home"));
}

#[tokio::test]
async fn a_download_is_not_merged_into_a_git_repository() {
    let scene = Scene::new();
    scene.write("there/app/.git/config", "theirs");
    scene.write("there/app/a", "theirs");
    scene.write("here/app/.git/config", "mine");
    let refusal = scene.copy(Direction::Download, "there/app", "here").await.unwrap_err();
    assert!(refusal.message.contains("git repository"), "{refusal}");
    assert_eq!(scene.read("here/app/.git/config"), "mine");
    assert_eq!(scene.names("here/app"), ".git");

    scene.copy(Direction::Download, "there/app", "new").await.unwrap();
    assert_eq!(scene.read("new/.git/config"), "theirs");
}
