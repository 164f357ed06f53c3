use std::os::unix::fs::symlink;

use api::jobs::Input;
use protocol::ids::JobId;
use protocol::units::Bytes;
use tempfile::TempDir;

use super::*;
use crate::transfer::{self, ByteCounter, Delivery, Expect, Inputs, Origin};

/// `open` is allowed, and holds the home. `closed` is not, and has the same shape as `open/sub`.
struct Scene {
    _scratch: TempDir,
    root: PathBuf,
    home: Home,
}

impl Scene {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let home = Home::open(&root.join("open/deep/home")).unwrap();
        let scene = Self { _scratch: scratch, root, home };
        // Too large to be copied when it is listed, and alike in size and time.
        for (folder, byte) in [("open/sub", b'o'), ("closed", b'c'), ("open/deep/home", b'h')] {
            let path = scene.path(folder).join("file");
            fs::create_dir_all(scene.path(folder)).unwrap();
            fs::write(&path, vec![byte; 2 << 20]).unwrap();
            File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        Allowed::add(&scene.home, &scene.path("open")).unwrap();
        scene
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    fn check(&self, path: &str) -> Result<Place, AllowError> {
        Allowed::load(&self.home)?.check(&self.path(path))
    }

    /// Puts a link to `target` where `path` was.
    fn swap(&self, path: &str, target: impl AsRef<Path>) {
        fs::rename(self.path(path), self.path("moved")).unwrap();
        symlink(target, self.path(path)).unwrap();
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let found = fs::read_dir(self.path(folder)).unwrap();
        found.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    fn list_input(&self, place: &Place) -> Result<transfer::Summary, transfer::Error> {
        let (files, private) =
            (vec![Input::allowed(place.path(), "in")], self.path("open/deep/home"));
        let inputs = Inputs { files, private: vec![private], ..Inputs::default() };
        transfer::list_inputs(&inputs, &self.path("manifest"))
    }

    async fn receive(&self) -> Result<(), transfer::Error> {
        let origin = Origin::Local(self.path("manifest"));
        transfer::receive(origin, &self.path("work"), ANY, &ByteCounter::default()).await
    }
}

const ANY: Expect = Expect { entries: 1000, size: Bytes::gib(1), reserve: Bytes::ZERO };

#[test]
fn only_paths_that_lead_into_an_allowed_folder_pass() {
    let scene = Scene::new();
    fs::create_dir(scene.path("open-too")).unwrap();
    for (link, to) in [("out", "closed"), ("keys", "open/deep/home"), ("inner", "open/sub")] {
        symlink(scene.path(to), scene.path("open").join(link)).unwrap();
    }
    for path in ["closed/file", "closed/none", "open-too", "open/out/file", "open/out/a/b", ""] {
        assert!(matches!(scene.check(path), Err(AllowError::Outside(_))), "{path}");
    }
    for path in ["open/../closed/file", "open/none/../../closed", &"open/".repeat(1000)] {
        assert!(matches!(scene.check(path), Err(AllowError::Unclear(_))), "{path}");
    }
    for path in ["open/deep/home", "open/deep/home/new/x", "open/keys/allowed.json"] {
        assert!(matches!(scene.check(path), Err(AllowError::InHome(_))), "{path}");
    }
    assert_eq!(scene.check("open/inner/./new").unwrap().path(), scene.path("open/sub/new"));

    let allowed = Allowed::load(&scene.home).unwrap();
    assert!(matches!(allowed.check("open".as_ref()), Err(AllowError::Unclear(_))));
    let results = |path| allowed.check_for_results(&scene.path(path));
    assert!(matches!(results("open/deep"), Err(AllowError::HoldsHome(_))));
    results("open/deep/results").unwrap();
}

#[test]
fn the_list_takes_real_folders_and_never_the_home() {
    let scene = Scene::new();
    let add = |path| Allowed::add(&scene.home, &scene.path(path));
    symlink(scene.home.keyring(), scene.path("keys")).unwrap();
    assert!(matches!(add("open/deep/home"), Err(AllowError::InHome(_))));
    assert!(matches!(add("keys"), Err(AllowError::InHome(_))));
    assert!(matches!(add("closed/file"), Err(AllowError::Rejection(..))));
    assert!(matches!(add("none"), Err(AllowError::Rejection(..))));
    add("open/sub/..").unwrap();
    assert_eq!(Allowed::load(&scene.home).unwrap().folders(), [scene.path("open")]);

    add("open/sub").unwrap();
    scene.swap("open/sub", scene.path("closed"));
    assert!(matches!(scene.check("open/sub/file"), Err(AllowError::Outside(_))));
    Allowed::remove(&scene.home, &scene.path("open/sub")).unwrap();
    Allowed::remove(&scene.home, &scene.path("open")).unwrap();
    assert!(matches!(scene.check("open/x"), Err(AllowError::Outside(_))));
    assert!(matches!(
        Allowed::remove(&scene.home, &scene.path("open")),
        Err(AllowError::Unlisted(_))
    ));
}

#[test]
fn a_link_that_is_swapped_in_after_the_check_is_not_followed() {
    for target in ["../closed", "deep/home"] {
        let scene = Scene::new();
        let [folder, file, new] = ["open/sub", "open/sub/file", "open/sub/new/new"]
            .map(|path| scene.check(path).unwrap());
        file.open_file().unwrap();
        scene.swap("open/sub", target);
        let before = scene.names("open/sub");
        file.open_file().unwrap_err();
        folder.list(&pattern("*").unwrap()).unwrap_err();
        scene.list_input(&folder).unwrap_err();
        scene.list_input(&file).unwrap_err();
        file.write(&b"x"[..], true).unwrap_err();
        new.write(&b"x"[..], true).unwrap_err();
        assert_eq!(scene.names("open/sub"), before);
    }
}

#[test]
fn a_link_in_a_files_own_place_is_never_read_or_written_through() {
    let scene = Scene::new();
    let file = scene.check("open/sub/file").unwrap();
    scene.swap("open/sub/file", scene.path("closed/file"));
    file.open_file().unwrap_err();
    scene.list_input(&file).unwrap_err();
    file.write(&b"x"[..], false).unwrap_err();
    file.write(&b"x"[..], true).unwrap();
    assert_eq!(fs::metadata(scene.path("closed/file")).unwrap().len(), 2 << 20);

    symlink(scene.path("closed/new"), scene.path("open/dangling")).unwrap();
    scene.check("open/dangling/x").unwrap().write(&b"x"[..], true).unwrap_err();
    scene.check("open/dangling").unwrap().write(&b"x"[..], true).unwrap();
    assert_eq!(scene.names("closed"), ["file"]);
}

#[test]
fn a_listing_enters_no_link_and_leaves_out_the_home() {
    let scene = Scene::new();
    symlink(scene.path("closed"), scene.path("open/link")).unwrap();
    let list = |glob| {
        let listing = scene.check("open").unwrap().list(&pattern(glob).unwrap()).unwrap();
        listing.found.iter().map(|found| found.path.display().to_string()).collect::<Vec<_>>()
    };
    assert_eq!(list("*"), ["deep", "link", "sub"]);
    assert_eq!(list("**"), ["deep", "link", "sub", "sub/file"]);
    assert_eq!(list("*/f?le"), ["sub/file"]);
    assert!(list("../*").is_empty());
}

#[tokio::test]
async fn a_waiting_job_reads_nothing_through_a_link_that_came_later() {
    for (input, target) in
        [("open", "deep/home"), ("open/sub", "../closed"), ("open/sub/file", "../closed")]
    {
        let scene = Scene::new();
        scene.list_input(&scene.check(input).unwrap()).unwrap();
        scene.receive().await.unwrap();
        assert!(!scene.path("work/in/deep/home").exists());
        fs::remove_dir_all(scene.path("work")).unwrap();
        scene.swap("open/sub", target);
        assert!(scene.receive().await.unwrap_err().to_string().contains("is a link"), "{input}");
    }
}

#[tokio::test]
async fn results_are_not_delivered_through_a_link_that_came_later() {
    let scene = Scene::new();
    fs::create_dir_all(scene.path("work/out")).unwrap();
    fs::write(scene.path("work/out/result"), "made").unwrap();
    transfer::list_outputs(&scene.path("work"), &scene.path("manifest")).unwrap();
    let out = scene.check("open/sub/results").unwrap().path().into();
    let (job, state) = (JobId([1; 6]), scene.home.jobs());
    let confined = Delivery { job, out, confined: true, overwrite: true, state };
    let deliver = async |delivery| {
        let origin = Origin::Local(scene.path("manifest"));
        transfer::deliver(origin, &delivery, ANY, &ByteCounter::default()).await
    };
    scene.swap("open/sub", scene.path("closed"));
    assert!(deliver(confined.clone()).await.unwrap_err().to_string().contains("is a link"));
    assert_eq!(scene.names("closed"), ["file"]);
    // A path that the person named may go through any link.
    deliver(Delivery { confined: false, ..confined }).await.unwrap();
    assert_eq!(scene.names("closed/results"), ["result"]);
}

#[test]
fn a_mark_holds_through_a_parent_a_child_and_a_link_until_it_is_removed() {
    let scene = Scene::new();
    fs::create_dir(scene.path("open/sub/child")).unwrap();
    symlink(scene.path("open/sub"), scene.path("open/link")).unwrap();
    let holds_mine = |path| Allowed::load(&scene.home).unwrap().holds_mine(&scene.path(path));
    assert!(!holds_mine("open/sub"));
    Allowed::add_mine(&scene.home, &scene.path("open/sub")).unwrap();
    for again in ["open/sub", "open/sub/child"] {
        Allowed::add(&scene.home, &scene.path(again)).unwrap();
    }
    for path in ["open", "open/sub", "open/sub/child/new", "open/link/file"] {
        assert!(holds_mine(path), "{path}");
    }
    assert!(!holds_mine("open/sub-too") && !holds_mine("open/deep"));

    for saved in ["open/made/a", "open/made", "open/made/b"] {
        Allowed::mark_mine(&scene.home, &scene.path(saved)).unwrap();
    }
    let marked = ["open/made", "open/sub"];
    assert_eq!(Allowed::load(&scene.home).unwrap().mine(), marked.map(|path| scene.path(path)));
    for path in marked {
        Allowed::remove(&scene.home, &scene.path(path)).unwrap();
    }
    assert!(!holds_mine("open"));
}

#[test]
fn a_list_of_home_format_1_opens() {
    let scene = Scene::new();
    let list = serde_json::json!({ "folders": [scene.path("closed")] });
    fs::write(scene.home.allowed(), list.to_string()).unwrap();
    scene.check("closed/file").unwrap();
    assert!(Allowed::load(&scene.home).unwrap().mine().is_empty());
}

#[test]
fn git_folders_can_be_read_but_not_written() {
    let scene = Scene::new();
    fs::create_dir(scene.path("open/.git")).unwrap();
    symlink(".git", scene.path("open/link")).unwrap();
    symlink("..", scene.path("open/sub/.git")).unwrap();
    let allowed = Allowed::load(&scene.home).unwrap();
    for path in ["open/.git/config", "open/new/.GIT", "open/link/hooks", "open/sub/.git/config"] {
        let path = scene.path(path);
        allowed.check(&path).unwrap();
        assert!(matches!(allowed.check_for_writing(&path), Err(AllowError::InGit(_))), "{path:?}");
        assert!(matches!(allowed.check_for_results(&path), Err(AllowError::InGit(_))), "{path:?}");
    }
    allowed.check_for_writing(&scene.path("open/.github/ci.yml")).unwrap();
}

#[tokio::test]
async fn outputs_with_a_git_folder_are_not_delivered() {
    let scene = Scene::new();
    fs::create_dir_all(scene.path("work/out/.git")).unwrap();
    fs::write(scene.path("work/out/.git/config"), "planted").unwrap();
    transfer::list_outputs(&scene.path("work"), &scene.path("manifest")).unwrap();
    let (job, out, state) = (JobId([1; 6]), scene.path("open/sub"), scene.home.jobs());
    let delivery = Delivery { job, out, confined: true, overwrite: true, state };
    let origin = Origin::Local(scene.path("manifest"));
    let refused = transfer::deliver(origin, &delivery, ANY, &ByteCounter::default()).await;
    assert!(refused.unwrap_err().to_string().contains("may not write into .git"));
    assert!(!scene.path("open/sub/.git").exists());
}
