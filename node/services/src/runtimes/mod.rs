//! The ready runtimes: a public base image, and a set-up step that installs hash-pinned libraries.
//!
//! A program in a runtime is an ordinary job, so its image is built, cached and sent like any other.
//! `refresh-pins`, beside this file, rewrites the pins.

mod bundle;
pub mod named;
pub mod notebook;
pub mod packages;

use std::time::Duration;

use api::ErrorKind;
use api::jobs::{Language, Submit};
use protocol::job::{Code, JobSpec, Wants};
use protocol::units::{Bytes, Cpus};
use store::settings::Runtimes;

/// What a short program gets unless it asks for something else.
const WANTS: Wants = Wants {
    cpus: Some(Cpus::cores(1)),
    memory: Some(Bytes::gib(1)),
    disk: None,
    gpus: None,
    timeout: Some(Duration::from_mins(1)),
};

/// The name, without its extension, of a program that is run as a notebook would run a cell: its
/// last expression and the figures that it leaves open are shown.
pub const CELL: &str = "pitchin_cell";

struct Runtime {
    base: &'static str,
    interpreter: &'static str,
    env: &'static [(&'static str, &'static str)],
    recipe: &'static str,
}

const PYTHON: Runtime = Runtime {
    base: "python:3.12-slim",
    interpreter: "python3",
    env: &[("MPLBACKEND", "Agg"), ("PYTHONDONTWRITEBYTECODE", "1"), ("PYTHONUNBUFFERED", "1")],
    recipe: concat!(
        "set -e\ncat >requirements.txt <<'END'\n",
        include_str!("requirements.txt"),
        "END\n",
        "python3 -m pip install --disable-pip-version-check --require-hashes --only-binary :all: \
         --requirement requirements.txt\n",
        "python3 - <<'END'\n",
        include_str!("fonts.py"),
        "END\n",
    ),
};

const NODE: Runtime = Runtime {
    base: "node:22-slim",
    interpreter: "node",
    env: &[],
    recipe: concat!(
        "set -e\ncat >package.json <<'END'\n",
        include_str!("package.json"),
        "\nEND\ncat >package-lock.json <<'END'\n",
        include_str!("package-lock.json"),
        "END\n",
        "npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier\n",
        // Both `require` and `import` look there, from any folder.
        "mv node_modules /node_modules\n",
    ),
};

/// If `job` is a program in a language, fills in its image, set-up step, interpreter and limits,
/// and says how its worker is to run it.
pub fn expand(job: &mut Submit, ready: &Runtimes) -> Result<Option<Code>, api::Error> {
    let (runtime, ready) = match job.language.take() {
        None => return Ok(None),
        Some(Language::Python) => (PYTHON, &ready.python),
        Some(Language::Node) => (NODE, &ready.node),
    };
    if job.image.is_some() || job.command.is_empty() {
        return Err(ErrorKind::Usage.because("a program in a runtime needs a file, and no image"));
    }
    // The person's own step, or a package, would be missed on the host.
    let host_will_do = ready.is_none() && job.setup.is_none() && job.install.is_none();
    job.image = Some(ready.clone().unwrap_or(runtime.base.into()));
    if ready.is_none() {
        job.setup = Some([runtime.recipe, job.setup.as_deref().unwrap_or_default()].concat());
    }
    job.command.insert(0, runtime.interpreter.into());
    for &(name, value) in runtime.env {
        job.env.entry(name.into()).or_insert(value.into());
    }
    job.terms.wants = job.terms.wants.or(WANTS);
    Ok(Some(Code { host_will_do }))
}

/// What a worker starts for `spec`.
pub fn command(spec: &JobSpec) -> Vec<String> {
    let (Some(_), [interpreter, file, ..]) = (spec.code, spec.command.as_slice()) else {
        return spec.command.clone();
    };
    let launcher =
        ["sh", "-c", include_str!("launch.sh"), "pitchin", file.as_str(), interpreter.as_str()];
    let mut words = Vec::from(launcher.map(String::from));
    let is_cell = file.rsplit_once('.').is_some_and(|(stem, _)| stem == CELL);
    if interpreter == PYTHON.interpreter {
        words.extend(bundle::words(Language::Python, "program"));
        words.push(if is_cell { "cell" } else { "script" }.into());
    } else if is_cell {
        words.extend(bundle::words(Language::Node, "program"));
    }
    words.extend_from_slice(&spec.command[1..]);
    words
}

/// Tells the person that `spec` ran on the `host` image, since its own could not be had.
pub fn fallback_note(spec: &JobSpec, cause: &str) -> String {
    let interpreter = spec.command.first().map_or("interpreter", String::as_str);
    format!(
        "this ran on the worker's own {interpreter} (the `host` image), which may be another \
         version and lack the runtime's libraries, because {cause}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_package_is_pinned_by_hash_and_no_registry_is_named() {
        assert!(
            include_str!("requirements.txt").lines().all(|line| line.contains("--hash=sha256:"))
        );
        let lock: serde_json::Value =
            serde_json::from_str(include_str!("package-lock.json")).unwrap();
        let mut packages = lock["packages"].as_object().unwrap().iter();
        assert!(packages.all(|(path, entry)| path.is_empty() || entry["integrity"].is_string()));
        for recipe in [PYTHON.recipe, NODE.recipe] {
            assert!(!recipe.contains("://") && Bytes(recipe.len() as u64 * 4) < JobSpec::MAX_TEXT);
        }
    }
}
