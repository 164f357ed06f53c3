use api::jobs::{Out, Submit};

use super::*;

/// A node's home, and beside it a git work tree with a few files.
struct Fixture {
    _scratch: tempfile::TempDir,
    home: Home,
    root: PathBuf,
}

impl Fixture {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::open(&scratch.path().join("home")).unwrap();
        let root = scratch.path().canonicalize().unwrap().join("project");
        for folder in [".git", "src", "empty", "build"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        let fixture = Self { _scratch: scratch, home, root };
        fixture.write(".gitignore", "build/\n");
        fixture.write("src/main.c", "");
        fixture.write("build/main.o", "");
        fixture
    }

    fn write(&self, path: &str, text: &str) {
        fs::write(self.root.join(path), text).unwrap();
    }

    fn find(&self, subfolder: &str) -> Project {
        Project::find(&self.root.join(subfolder), &self.home).unwrap()
    }
}

#[test]
fn a_project_file_comes_before_the_work_tree_and_that_before_the_folder() {
    let it = Fixture::new();
    assert_eq!(it.find("src").root(), it.root);
    assert_eq!(it.find("src").subfolder(), Path::new("src"));
    it.write("src/pitchin.toml", "");
    assert_eq!(it.find("src").root(), it.root.join("src"));
    fs::remove_dir(it.root.join(".git")).unwrap();
    assert_eq!(it.find("empty").root(), it.root.join("empty"));
}

#[test]
fn a_folder_that_holds_a_home_is_no_project() {
    let check = |root: &str| {
        check_root(Path::new(root), Some(Path::new("/home/ann")), Path::new("/srv/pitchin"))
    };
    for root in ["/", "/home", "/home/ann", "/srv", "/srv/pitchin/keyring"] {
        assert!(check(root).is_err(), "{root}");
    }
    assert_eq!(check("/home/ann/code"), Ok(()));
}

#[test]
fn trust_is_for_the_bytes_that_were_read_in_the_folder_that_they_were_read_from() {
    let it = Fixture::new();
    let text = "image = 'a'\nports = [80]";
    it.write(FILE_NAME, text);
    let shown = it.find("");
    assert!(shown.config(&it.home).privileges.is_empty());
    assert_eq!(shown.config(&it.home).image.as_deref(), Some("a"));

    it.write(FILE_NAME, "ports = [22]");
    shown.trust(&it.home).unwrap();
    assert!(it.find("").needs_trust(&it.home));

    it.write(FILE_NAME, text);
    assert_eq!(it.find("").config(&it.home).privileges.ports.len(), 1);
    it.write("src/pitchin.toml", text);
    assert!(it.find("src").needs_trust(&it.home));
}

#[test]
fn a_file_that_is_too_large_or_not_a_file_is_refused() {
    let it = Fixture::new();
    it.write(FILE_NAME, &"#".repeat(MAX_FILE_BYTES as usize + 1));
    let refusal = Project::find(&it.root, &it.home).unwrap_err();
    assert!(refusal.message.contains("over 64 KiB"), "{refusal}");
    fs::create_dir(it.root.join("src").join(FILE_NAME)).unwrap();
    let refusal = Project::find(&it.root.join("src"), &it.home).unwrap_err();
    assert!(refusal.message.contains("not a regular file"), "{refusal}");
}

#[test]
fn stated_options_win_and_a_set_up_file_cannot_be_a_link_out() {
    let it = Fixture::new();
    it.write(FILE_NAME, "image = 'a'\non = 'desk'\nsetup = 'make'\nsetup_files = ['list']");
    it.write("list", "");
    let project = it.find("");
    project.trust(&it.home).unwrap();
    let complete = || {
        let mut job = Submit { image: Some("b".into()), ..Submit::new(Out::STORE) };
        project.config(&it.home).complete(project.root(), &mut job).map(|()| job)
    };
    let job = complete().unwrap();
    assert_eq!([job.image.unwrap(), job.terms.on.unwrap()], ["b", "desk"]);
    assert_eq!(job.files[0].destination, ".pitchin-setup/list");

    fs::remove_file(it.root.join("list")).unwrap();
    std::os::unix::fs::symlink(it.home.path().join("format"), it.root.join("list")).unwrap();
    assert!(complete().unwrap_err().message.contains("leads out of the project"));
}

#[test]
fn a_command_names_the_paths_in_its_words() {
    let it = Fixture::new();
    let absolute = format!("{}/data/a.csv", it.root.display());
    let cases: [(&str, &[&str], &[&str]); 9] = [
        ("", &["make", "-k", "."], &[]),
        ("", &["./run", "--out=a/b/", "-Ibuild", "-rf"], &["a/b", "build", "run"]),
        ("src", &["cc", "..", "../x", "./y", "../../z", "/etc/passwd"], &["src/y", "x"]),
        ("src", &["wc", absolute.as_str()], &["data/a.csv"]),
        ("", &["bash", "-ec", "wc<'a b' >c;ls"], &["a b", "c", "ls", "wc"]),
        ("", &["echo", "-c", "see .env"], &["see .env"]),
        ("", &["cat", ".git/config"], &[]),
        ("empty", &["ls"], &["empty"]),
        ("build", &["ls"], &["build"]),
    ];
    for (subfolder, command, expected) in cases {
        let command: Vec<String> = command.iter().map(|&word| word.into()).collect();
        assert_eq!(it.find(subfolder).named_by(&command), expected, "{command:?}");
    }
}

#[test]
fn ignored_files_and_a_registry_need_trust_and_a_plain_image_does_not() {
    let it = Fixture::new();
    for (image, needs_trust) in [
        ("python:3.12-slim", false),
        ("ada/app:1.0", false),
        ("example.org/app", true),
        ("desk:5000/app", true),
        ("localhost/app", true),
    ] {
        it.write(FILE_NAME, &format!("image = '{image}'"));
        assert_eq!(it.find("").needs_trust(&it.home), needs_trust, "{image}");
    }

    it.write(FILE_NAME, "image = 'example.org/app'\ninclude = ['.env']");
    let project = it.find("");
    assert_eq!(project.config(&it.home), Config::default());
    project.trust(&it.home).unwrap();
    let (config, mut job) = (project.config(&it.home), Submit::new(Out::STORE));
    config.complete(project.root(), &mut job).unwrap();
    assert_eq!(job.image.unwrap(), "example.org/app");
    assert_eq!(config.privileges.include, [".env"]);
}

#[test]
fn trust_covers_the_contents_of_the_set_up_files() {
    let it = Fixture::new();
    it.write(FILE_NAME, "setup = 'sh list'\nsetup_files = ['list']");
    it.write("list", "approved");
    let approved = it.find("");
    approved.trust(&it.home).unwrap();
    it.write("src/main.c", "edited");
    assert!(!it.find("").needs_trust(&it.home));

    it.write("list", "planted");
    assert!(it.find("").needs_trust(&it.home));
    let late = approved.config(&it.home).complete(&it.root, &mut Submit::new(Out::STORE));
    assert!(late.unwrap_err().message.contains("changed while"));
}

#[test]
fn another_users_file_marks_no_project() {
    let it = Fixture::new();
    fs::remove_dir(it.root.join(".git")).unwrap();
    it.write(FILE_NAME, "image = 'planted'");
    let start = it.root.join("src");
    let project = Project::find_with(&start, &it.home, |_| false).unwrap();
    assert_eq!(project.root(), start);
    assert_eq!(project.config(&it.home), Config::default());

    // Their link, in their folder, to a file of this user's.
    fs::remove_file(it.root.join(FILE_NAME)).unwrap();
    std::os::unix::fs::symlink("src/main.c", it.root.join(FILE_NAME)).unwrap();
    assert_eq!(Project::find_with(&start, &it.home, Path::is_file).unwrap().root(), start);
    assert_eq!(it.find("src").root(), it.root);
}
