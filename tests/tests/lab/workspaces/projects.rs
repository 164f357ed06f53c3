//! Real projects give the same output, exit code and files through `do` as they do locally.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::*;
use crate::networking::time::set_clock;

const HOUR: Duration = Duration::from_hours(1);
const IGNORED: &str = "build\ntarget\n__pycache__\n.pytest_cache\n";

/// Each name in the project that git does not ignore, with its kind, its content or target, and
/// whether it is executable.
const TREE: &str = r"
    list() { find . -name .git -prune -o $(sed 's/.*/-name & -prune -o/' .gitignore) $@; }
    list -printf '%p:%y:%l\n' | sort
    list -type f -perm -u+x -print | sort
    list -type f -exec cksum {} + | sort";

/// Two copies of a project. The laptop runs commands in its own through `do`. The host `local` runs
/// them itself, and sees its copy at the same path.
struct Twins {
    laptop: Node,
    desk: Node,
    local: Host,
    /// For each `do`.
    options: &'static str,
}

impl Twins {
    fn with(files: &[(&str, &str)]) -> Self {
        let lab = Lab::new();
        let ((laptop, desk), local) = (laptop_and_desk(&lab), lab.host("local"));
        init_project(&local);
        bind(&local, &local.dir().join("project"), &laptop.dir().join("project"));
        for host in [&*laptop, &local] {
            // This is the `host` image's locale, and gcc's quotes depend on it.
            host.env("LANG", "C.UTF-8");
            for (path, text) in files.iter().chain(&[(".gitignore", IGNORED)]) {
                host.write(format!("project/{path}"), text);
            }
        }
        let twins = Self { laptop, desk, local, options: "" };
        twins.edit("git add . && git commit -qm first");
        twins
    }

    #[track_caller]
    fn edit(&self, script: &str) {
        for host in [&*self.laptop, &self.local] {
            in_project(host, script).ok();
        }
    }

    /// Runs `command` both ways, compares all that comes of it, and returns what `do` gave.
    #[track_caller]
    fn compare(&self, command: &str) -> Ran {
        self.compare_in(".", command)
    }

    #[track_caller]
    fn compare_in(&self, folder: &str, command: &str) -> Ran {
        let enter = format!("cd '{}/project/{folder}'", self.laptop.dir().display());
        let expected = self.local.sh(&format!("{enter} && {command}"));
        let actual = self.laptop.sh(&format!("{enter} && pitchin do {} {command}", self.options));
        assert_eq!(comparable(&actual), comparable(&expected), "{command} gave {actual:?}");
        let tree = |host: &Host| in_project(host, TREE).ok().text();
        assert_eq!(tree(&self.laptop), tree(&self.local), "after {command}");
        actual
    }

    fn set_laptop_clock(&self, offset: &str) {
        self.laptop.stop();
        set_clock(&self.laptop, offset);
        self.laptop.start().wait_to_see(&self.desk);
    }

    /// libfaketime does not reach the times that the kernel gives to files.
    fn set_laptop_time_of(&self, path: &str, time: SystemTime) {
        let file = File::open(self.laptop.path("project").join(path)).unwrap();
        file.set_modified(time).unwrap();
    }
}

fn bind(host: &Host, from: &Path, to: &Path) {
    Ran::of(host.root_command("mount").arg("--bind").args([from, to])).ok();
}

/// The exit code and both streams, without pitchin's own lines and the time that a tool took.
fn comparable(ran: &Ran) -> (i32, Vec<String>, Vec<String>) {
    let without_time = |line: &str| match line.rsplit_once(" in ") {
        Some((rest, time)) if time.starts_with(|it: char| it.is_ascii_digit()) => rest.to_owned(),
        _ => line.to_owned(),
    };
    let is_the_commands = |line: &&str| !line.starts_with("pitchin:") && !line.starts_with("hint:");
    let stdout = ran.text().lines().map(without_time).collect();
    let stderr = ran.stderr.lines().filter(is_the_commands).map(without_time).collect();
    (ran.code, stdout, stderr)
}

/// `build` compiles a library and the file `main`, and runs the program, which prints `answer 1`.
/// `steps` is what it prints when it compiles each of the two.
fn only_what_changed_is_compiled(twins: &Twins, build: &str, main: &str, steps: [&str; 2]) {
    let compiled = |answer: &str| {
        let ran = twins.compare(build).prints(answer);
        steps.map(|step| ran.text().contains(step) || ran.stderr.contains(step))
    };
    assert_eq!(compiled("answer 1"), [true, true]);

    // By the laptop's clock, each change is older than the last build.
    twins.set_laptop_clock("-1h");
    twins.edit(&format!("git branch old; sed -i 's/answer 1/answer 2/' {main}"));
    twins.edit("git commit -qam second");
    twins.set_laptop_time_of(main, SystemTime::now() - HOUR);
    assert_eq!(compiled("answer 2"), [false, true]);
    twins.edit("git checkout -q old");
    twins.set_laptop_time_of(main, SystemTime::now() - HOUR);
    assert_eq!(compiled("answer 1"), [false, true]);

    // Now it is newer than the next build.
    twins.set_laptop_clock("+1h");
    twins.edit("git checkout -q main");
    twins.set_laptop_time_of(main, SystemTime::now() + HOUR);
    assert_eq!(compiled("answer 2"), [false, true]);
    assert_eq!(compiled("answer 2"), [false, false]);

    twins.edit(&format!("echo 'not a program' >> {main}"));
    let broken = twins.compare(build).says("error");
    assert!(!broken.text().contains("answer"), "{broken:?}");
}

#[test]
fn a_cargo_project_compiles_only_what_changed_despite_wrong_clocks() {
    let package = |name| format!("[package]\nname = '{name}'\nedition = '2021'\n");
    let app = package("app") + "[dependencies]\ncodes.path = 'codes'\n[workspace]\n";
    let main = "fn main() {\n println!(\"answer 1\");\n std::process::exit(codes::ODD);\n}\n";
    let mut twins = Twins::with(&[
        ("Cargo.toml", &app),
        ("src/main.rs", main),
        ("codes/Cargo.toml", &package("codes")),
        ("codes/src/lib.rs", "pub const ODD: i32 = 3;\n"),
    ]);
    // The toolchain that built this test is in a home folder, which the `host` image does not show.
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    twins.local.env("PATH", format!("{}/bin:/usr/bin:/usr/sbin:/bin", toolchain.display()));
    twins.desk.sh("mkdir rust").ok();
    bind(&twins.desk, toolchain, &twins.desk.dir().join("rust"));
    offer_mount(&twins.laptop, &twins.desk, "rust");
    twins.options = "--mount rust:/rust -e PATH=/rust/bin:/usr/bin:/bin";

    let steps = ["Compiling codes", "Compiling app"];
    only_what_changed_is_compiled(&twins, "cargo run --offline", "src/main.rs", steps);
    assert!(twins.laptop.path("project/Cargo.lock").exists());
    assert!(!twins.laptop.path("project/target").exists());
}

#[test]
fn a_make_project_compiles_only_what_changed_despite_wrong_clocks() {
    let makefile = "run: build/app\n\t@build/app\n\
                    build/app: build/codes.o build/main.o\n\tgcc -o $@ $^\n\
                    build/%.o: %.c\n\t@mkdir -p build\n\tgcc -c $< -o $@\n";
    let main = "#include <stdio.h>\nint odd(void);\nint main(void) { puts(\"answer 1\"); return odd(); }\n";
    let codes = "int odd(void) { return 3; }\n";
    let twins = Twins::with(&[("Makefile", makefile), ("main.c", main), ("codes.c", codes)]);
    only_what_changed_is_compiled(&twins, "make", "main.c", ["-c codes.c", "-c main.c"]);
    assert!(!twins.laptop.path("project/build").exists());
}

#[test]
fn pytest_and_black_report_and_rewrite_as_they_do_locally() {
    let tests = "from shapes import area\n\n\ndef test_square():\n    assert area(2, 2) == 4\n\n\n\
                 def test_oblong():\n    assert area(2, 3) == 6\n";
    let shapes = "def area( w,h ):\n  return w+h\n";
    let twins = Twins::with(&[("shapes.py", shapes), ("tests/test_shapes.py", tests)]);
    twins.compare("python3 -m pytest -q").exits(1).prints("1 failed, 1 passed");

    twins.compare("black --check .").exits(1).says("would reformat");
    twins.compare("black .").ok().says("1 file reformatted");
    assert_eq!(twins.laptop.read("project/shapes.py"), "def area(w, h):\n    return w + h\n");

    twins.edit("sed -i 's/w + h/abs(w * h)/' shapes.py");
    twins.compare("python3 -m pytest -q").ok().prints("2 passed");
}

#[test]
fn a_generator_renames_and_deletes_and_git_can_read_but_not_commit() {
    let generator = "set -e; pwd
        mv pages/draft 'pages/final página'; mv assets static; rm -r stale; chmod +x tool
        rm becomes-folder; mkdir becomes-folder; echo inside > becomes-folder/file
        rm -r becomes-file; echo flat > becomes-file
        ln -s static/logo logo; : > empty; seq 100000 > numbers
        echo 'one page is missing' >&2; exit 4";
    let names = "pages/draft assets/logo stale/deep/old tool becomes-folder becomes-file/file";
    let files = names.split(' ').map(|name| (name, name)).chain([("generate", generator)]);
    let twins = Twins::with(&Vec::from_iter(files));
    twins.compare("sh generate").exits(4).says("one page is missing");
    twins.compare("git status --short").ok().prints(" D pages/draft");

    twins.edit(
        "git add . && git commit -qm generated && rm -r static numbers && echo new > pages/new",
    );
    twins.compare_in("pages", "sh -c 'pwd; ls . ..'").ok().prints("/project/pages\n");
    twins.compare("git status --short --branch").ok().prints("?? pages/new");
    twins.compare("git log --stat").ok().prints("generated");

    in_project(&twins.laptop, "pitchin do git add pages/new").exits(125).says(".git/index");
    for change in ["commit -qam lost", "branch lost"] {
        let git = format!("pitchin do git -c user.name=Ada -c user.email=ada@example.org {change}");
        let refused = in_project(&twins.laptop, &git);
        assert!(refused.code != 0 && !refused.stderr.is_empty(), "{change}: {refused:?}");
        let history = twins.compare("git log --all --oneline --decorate").ok();
        assert!(!history.text().contains("lost"), "{history:?}");
    }
}
