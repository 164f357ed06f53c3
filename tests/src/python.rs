//! The wheel in fresh virtual environments, and computers for Python programs to use.
//!
//! The tools and the mirror are what `tests/fetch/python` has downloaded.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::lab::{self, Lab, Node, Ran};
use crate::stand_ins::{self, Server, fetched};

/// Holds what the tests of one run share. Its janitor deletes that when the run ends.
static SHARED: LazyLock<Lab> = LazyLock::new(Lab::new);

/// The Python that a test's program runs in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interpreter {
    /// Python 3.12, which is also in the stand-in for the image `python:3.12-slim`.
    StandIn,
    /// Debian's, which workers have in the image `host`. It can install only the pure wheels.
    Debian,
}

/// A pinned program that needs no pitchin, such as `uv`, `schemathesis` or `python`.
pub fn tool(name: &str) -> PathBuf {
    fetched("python/tools/bin").join(name)
}

/// The wheel under test: `PITCHIN_WHEEL`, or else one that is packed now.
pub fn wheel() -> &'static Path {
    static WHEEL: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::var_os("PITCHIN_WHEEL").map_or_else(pack, PathBuf::from));
    &WHEEL
}

fn pack() -> PathBuf {
    let mut build = Command::new(checkout().join("packaging/build"));
    build.arg("wheel").env("PITCHIN_BIN", lab::binary()).env("PITCHIN_GZIP", "1");
    build.env("PITCHIN_DIST", SHARED.folder()).env("MATURIN", tool("maturin"));
    Ran::of(&mut build).ok().text().into()
}

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// A virtual environment with the wheel and these pinned `packages`, which only root can use. Tests
/// that ask for the same share it, and must not change it.
pub fn environment(interpreter: Interpreter, packages: &[&str]) -> PathBuf {
    static MADE: Mutex<BTreeMap<(Interpreter, String), PathBuf>> = Mutex::new(BTreeMap::new());
    let mut made = MADE.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (interpreter, packages.join(" "));
    made.entry(key).or_insert_with(|| install(interpreter, packages)).clone()
}

fn install(interpreter: Interpreter, packages: &[&str]) -> PathBuf {
    let folder = tempfile::Builder::new().prefix("venv-").tempdir_in(SHARED.folder());
    let folder = folder.expect("a folder for a virtual environment").keep();
    let python = match interpreter {
        Interpreter::StandIn => fetched("python/usr/local/bin/python3"),
        Interpreter::Debian => "/usr/bin/python3".into(),
    };
    Ran::of(uv().args(["venv", "--python"]).args([&python, &folder])).ok();
    let mut install = uv();
    install.args(["pip", "install", "--no-index", "--python"]).arg(&folder);
    install.arg("--find-links").arg(fetched("python/mirror/wheels"));
    Ran::of(install.arg(wheel()).args(packages)).ok();
    folder
}

fn uv() -> Command {
    let mut uv = Command::new(tool("uv"));
    uv.env_clear().args(["--quiet", "--offline", "--no-config", "--cache-dir"]);
    uv.arg(SHARED.folder().join("uv-cache"));
    uv
}

/// A laptop that only submits, and its workers `desk` and `tower`, with two cores each.
///
/// The laptop's node runs from the wheel, and its working folder has a copy of `python/tests`, as
/// `tests`. Each computer serves the mirror at [`stand_ins::MIRROR`]. With
/// [`Interpreter::StandIn`], the laptop has the image `python:3.12-slim`, which installs from there.
#[derive(Debug)]
pub struct Cluster {
    _mirrors: Vec<Server>,
    pub laptop: Node,
    pub workers: [Node; 2],
    /// The laptop's virtual environment, which is not activated.
    pub environment: PathBuf,
}

impl Cluster {
    /// The laptop has `packages` beside the wheel.
    pub fn new(interpreter: Interpreter, packages: &[&str]) -> Self {
        let environment = environment(interpreter, packages);
        let lab = Lab::new();
        let laptop = lab.node("laptop");
        laptop.set("capacity.cpus", "0").env("PITCHIN_TEST_TOOLS", fetched("python/tools/bin"));
        Ran::of(laptop.command(environment.join("bin/pitchin")).arg("up")).ok();
        let tests = checkout().join("python/tests");
        Ran::of(laptop.command("cp").arg("-R").arg(tests).arg("tests")).ok();

        let workers = ["desk", "tower"].map(|name| lab.user_node(name));
        for worker in &workers {
            laptop.pair(worker.set("capacity.cpus", "2").start());
        }
        if interpreter == Interpreter::StandIn {
            stand_ins::import(&laptop, "python:3.12-slim", &stand_ins::debian(&["python.tar"]));
        }
        let mirror = fetched("python/mirror");
        let hosts = workers.iter().chain([&laptop]);
        let mirrors = hosts.map(|host| stand_ins::serve(host, &mirror)).collect();
        Self { _mirrors: mirrors, laptop, workers, environment }
    }

    /// A program of the virtual environment, such as `python` or `snakemake`, on the laptop.
    pub fn command(&self, program: &str) -> Command {
        self.laptop.command(self.environment.join("bin").join(program))
    }

    /// Runs pytest, which must be among the packages, and demands that every test passes.
    #[track_caller]
    pub fn pytest(&self, arguments: &[&str]) {
        let ran = Ran::of(self.command("pytest").args(["-q", "--tb=short"]).args(arguments));
        assert!(ran.code == 0, "pytest exited with {}:\n{}\n{}", ran.code, ran.text(), ran.stderr);
    }
}
