//! Runs a job in an engine before it is offered, and reads that job's limits from its cgroup.
//!
//! What an engine says of itself is not enough. Podman on cgroup v2 denies that it can cap cores, and
//! a rootless one can accept limits that it never applies. A confined or broken engine answers every
//! request, and starts no container.

use std::fs::{self, File};
use std::io;
use std::sync::Arc;

use protocol::job::{Ending, Limit, Limits};
use protocol::units::Bytes;
use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;

use super::error::{EngineError, Step};
use super::{Engine, request};
use crate::image::{Image, Images, Label};
use crate::pool::Control;
use crate::process::Purpose;
use crate::step::blocking;
use crate::trial::{self, PROGRAM_PATH};
use crate::{Io, Job, Report};

/// Each limit that a kernel can enforce, with its file in cgroup v2 and in v1.
const FILES: [(Limit, [&str; 2]); 3] = [
    (Limit::Cpus, ["cpu.max", "cpu/cpu.cfs_quota_us"]),
    (Limit::Memory, ["memory.max", "memory/memory.limit_in_bytes"]),
    (Limit::Processes, ["pids.max", "pids/pids.max"]),
];

impl Engine {
    /// Returns the engine once a job has run in it, with its limits as that job found them.
    pub async fn pass_trial(self) -> Result<Arc<Self>, EngineError> {
        let files = FILES.iter().flat_map(|(_, files)| files);
        let files = files.map(|file| format!("/sys/fs/cgroup/{file}"));
        let command = [format!("/{PROGRAM_PATH}")].into_iter().chain(files).collect();
        let job = trial::job(&self.state, "engine-probe", command).await.step("try the engine")?;
        // The trial leaves no spare, and writes so little that a disk at its reserve can take it.
        let (keeps_spares, disk_reserve) = (self.keeps_spares, self.disk_reserve);
        let mut engine = Arc::new(Self { keeps_spares: false, disk_reserve: Bytes::ZERO, ..self });
        let passed = find_limits(&mut engine, &job).await;
        // The image is in none of the node's stores, so this removes the engine's copy.
        engine.prune().await.ok();
        trial::tidy(&job).await;
        let tried = unshared(&mut engine);
        tried.keeps_spares = keeps_spares;
        tried.disk_reserve = disk_reserve;
        passed.map(|()| engine)
    }

    /// Its layer holds this node's name, so that nodes on one engine never remove each other's.
    async fn trial_image(&self, job: &Job) -> io::Result<Image> {
        let (folder, node) = (job.folder.clone(), self.node.clone());
        let (store, archive) = blocking(move || {
            let mut archive = tar::Builder::new(Vec::new());
            for (path, data) in [(PROGRAM_PATH, trial::program()), ("node", node.into_bytes())] {
                let mut header = tar::Header::new_gnu();
                header.set_size(data.len() as u64);
                header.set_mode(0o755);
                header.set_uid(0);
                header.set_gid(0);
                header.set_mtime(0);
                archive.append_data(&mut header, path, data.as_slice())?;
            }
            let path = folder.join("image.tar");
            fs::write(&path, archive.into_inner()?)?;
            Ok((Images::open(&folder.join("images")).map_err(io::Error::other)?, File::open(path)?))
        })
        .await?;
        let label = Label::Imported("trial".parse().map_err(io::Error::other)?);
        store.import(archive, label, |_, _| ()).await.map_err(io::Error::other)
    }

    /// The report of `job`, and what it printed.
    async fn run_trial(self: &Arc<Self>, job: &Job, image: &Image) -> (Report, String) {
        let (stdout, mut output) = tokio::io::duplex(1 << 10);
        let io = Io { stdout: Box::new(stdout), ..Io::discard() };
        let control = Control::alone(CancellationToken::new());
        let run = async { self.run(job, image, Purpose::Job, io, &control).await.finish().await };
        let mut printed = String::new();
        let (report, _) = tokio::join!(run, output.read_to_string(&mut printed));
        (report, printed)
    }
}

fn unshared(engine: &mut Arc<Engine>) -> &mut Engine {
    Arc::get_mut(engine).expect("a job that has been torn down holds no handle on its engine")
}

/// Runs `job` with ever fewer limits until it starts, since an engine may refuse a container with one
/// that it cannot enforce.
async fn find_limits(engine: &mut Arc<Engine>, job: &Job) -> Result<(), EngineError> {
    let image = engine.trial_image(job).await.step("make an image to try the engine with")?;
    engine.load(&image).await?;
    engine.facts.lock().await.insert(image.id(), Default::default());
    let mut ending = Ending::Cancelled;
    for limits in limits_to_try(engine.accepted_limits.clone()) {
        let tried = unshared(engine);
        tried.accepted_limits.clone_from(&limits);
        tried.hard_limits.clone_from(&limits);
        let (report, printed) = engine.run_trial(job, &image).await;
        ending = report.ending;
        match ending {
            Ending::Exited(0) => {
                // A runtime such as gVisor shows a job an imitation of its cgroup.
                let is_applied = |limit: &Limit| match engine.runtime {
                    Some(_) => true,
                    None => is_in_cgroup(*limit, &job.limits, &printed),
                };
                let hard = limits.into_iter().filter(is_applied);
                let hard = hard.filter(|limit| !report.unenforced.contains(limit)).collect();
                unshared(engine).hard_limits = hard;
                return Ok(());
            }
            Ending::Fault(_) => {}
            _ => break,
        }
    }
    Err(EngineError::Trial(trial::cause(ending)))
}

/// The limits of each try, for an engine that has `claimed` these. A passing fault looks like a
/// refusal, so limits are given up only after two.
fn limits_to_try(claimed: Vec<Limit>) -> Vec<Vec<Limit>> {
    let all = Vec::from(FILES.map(|(limit, _)| limit));
    // systemd before release 252 delegates only these to a user.
    let delegated = vec![Limit::Memory, Limit::Processes];
    let mut tries = Vec::new();
    for limits in [all, claimed, delegated] {
        if !limits.is_empty() && !tries.contains(&limits) {
            tries.extend([limits.clone(), limits]);
        }
    }
    tries.push(Vec::new());
    tries
}

/// Whether the job that `printed` a line for each of [`FILES`] found `limit` as `limits` states it.
fn is_in_cgroup(limit: Limit, limits: &Limits, printed: &str) -> bool {
    let wanted = request::amount(limits, limit).to_string();
    let subjects = FILES.iter().flat_map(|(subject, files)| files.map(|_| *subject));
    let mut lines = subjects.zip(printed.lines());
    lines.any(|(subject, line)| subject == limit && line.split(' ').next() == Some(&wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_limit_is_given_up_after_one_fault() {
        let all = vec![Limit::Cpus, Limit::Memory, Limit::Processes];
        let counts = |claimed| Vec::from_iter(limits_to_try(claimed).iter().map(Vec::len));
        for claimed in [all[1..].to_vec(), all, Vec::new()] {
            assert_eq!(counts(claimed), [3, 3, 2, 2, 0]);
        }
        assert_eq!(counts(vec![Limit::Processes]), [3, 3, 1, 1, 2, 2, 0]);
    }

    #[test]
    fn a_limit_counts_only_if_either_version_of_cgroups_has_its_value() {
        let limits = Limits { memory: Bytes(4096), processes: 9, ..Job::for_tests().limits };
        let found = |printed| FILES.map(|(limit, _)| is_in_cgroup(limit, &limits, printed));
        assert_eq!(found("100000 100000\n\n4096\n\n10\n\n"), [true; 3]);
        assert_eq!(found("\n100000\n\n4096\n\n10\n"), [true; 3]);
        assert_eq!(found("max 100000\n\n4096\n\n2048\n\n"), [false, true, false]);
        assert_eq!(found(""), [false; 3]);
    }
}
