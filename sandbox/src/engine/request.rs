//! Builds the request for a job's container, and checks which limits the engine applied.

use std::collections::BTreeMap;
use std::io;

use bollard::models::{
    ContainerCreateBody, HostConfig, HostConfigCgroupnsModeEnum, HostConfigLogConfig, Mount,
    MountBindOptions, MountType,
};
use protocol::job::{Limit, Limits};
use protocol::units::Cpus;

use super::agent::Role;
use super::{Engine, Flavor, os, seccomp};
use crate::command::WORK;
use crate::image::Image;
use crate::process::{HOSTNAME, Process};
use crate::{Attached, Job};

const CPU_PERIOD_US: i64 = 100_000;
/// The kernel's minimum. The default is 1024.
const LENT_CPU_SHARES: i64 = 2;

/// Podman can give these to every container, and they may hold the owner's password.
const PROXIES: [&str; 8] = [
    "FTP_PROXY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "ftp_proxy",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// Docker's default capabilities that reach only the container's own files and processes.
const CAPABILITIES: [&str; 11] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

/// With these, a job could leave more in a writable mount than plain files of the folder's owner.
const OVER_OWNERS: [&str; 6] = ["CHOWN", "FSETID", "MKNOD", "SETFCAP", "SETGID", "SETUID"];

/// All other capabilities that Podman knows on any kernel, and could be set to give by default.
const BEYOND_THE_CONTAINER: &str = "AUDIT_CONTROL AUDIT_READ BLOCK_SUSPEND DAC_READ_SEARCH IPC_LOCK \
    IPC_OWNER LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE MKNOD NET_ADMIN NET_BIND_SERVICE \
    NET_BROADCAST NET_RAW SYSLOG SYS_ADMIN SYS_BOOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE \
    SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM";

/// Docker's own list, and the files that it keeps beside the container, where no size is counted.
#[rustfmt::skip]
const READ_ONLY: [&str; 8] = [
    "/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger",
    "/etc/hostname", "/etc/hosts", "/etc/resolv.conf",
];

impl Engine {
    /// The container that runs `process` through the script at `script`. Without one, it runs
    /// the command's last start directly, or this program if it is idle.
    pub(super) fn request(
        &self,
        job: &Job,
        image: &Image,
        process: &Process,
        script: Option<&str>,
    ) -> io::Result<ContainerCreateBody> {
        let is_direct = script.is_none() && !job.mode.idle;
        // NVIDIA's runtime reads its variables from the request, and would give a job any GPU that
        // the job named.
        let told = |name: &str| match name {
            "NVIDIA_VISIBLE_DEVICES" => false,
            "NVIDIA_DRIVER_CAPABILITIES" => true,
            _ => is_direct,
        };
        let mut env = BTreeMap::new();
        if self.client.flavor == Flavor::Podman {
            env.extend(PROXIES.map(|name| (name, "")));
        }
        if is_direct && job.gpus.is_empty() {
            // Without this, that runtime gives every GPU to an image that sets `CUDA_VERSION`.
            env.insert("NVIDIA_VISIBLE_DEVICES", "void");
        }
        let stated = process.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        env.extend(stated.filter(|(name, _)| told(name)));
        let start = &process.command.otherwise;
        let (argv, workdir) = match script {
            Some(path) => (vec!["/bin/sh".into(), path.into()], WORK),
            None if job.mode.idle => (Role::Init.command(), "/"),
            None if is_held(job) => (
                [Role::Hold.command(), process.command.argv(start)].concat(),
                start.workdir.as_str(),
            ),
            None => (process.command.argv(start), start.workdir.as_str()),
        };
        let stdin = Some(has_stdin(job));
        Ok(ContainerCreateBody {
            entrypoint: Some(argv),
            env: Some(env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            user: Some(format!("{}:{}", process.uid, process.gid)),
            working_dir: Some(workdir.into()),
            hostname: Some(HOSTNAME.into()),
            attach_stdin: stdin,
            open_stdin: stdin,
            stdin_once: stdin,
            // It saves a tenth of a second, and loopback is still there.
            network_disabled: Some(!job.network),
            host_config: Some(self.host_config(job, process)?),
            ..self.job_request(image, job)
        })
    }

    fn host_config(&self, job: &Job, process: &Process) -> io::Result<HostConfig> {
        let texts = |texts: &[&str]| Some(texts.iter().map(|text| text.to_string()).collect());
        let mut security = vec![format!("seccomp={}", self.seccomp(job)?)];
        // A set-user-id program would make the job a second user.
        security.extend(job.has_writable_mount().then(|| "no-new-privileges".into()));
        // Podman refuses a limit that it cannot enforce.
        let cap = |limit| self.accepted_limits.contains(&limit).then(|| amount(&job.limits, limit));
        let gpus = self.gpus.filter(|_| !job.gpus.is_empty());
        let (dropped, added) = match (self.client.flavor, capabilities(job)) {
            // Podman gives those that are added to any user, and its defaults only to root.
            (Flavor::Podman, wanted) if process.uid != 0 => {
                let all = BEYOND_THE_CONTAINER.split(' ');
                (all.filter(|name| !wanted.contains(name)).collect(), Vec::new())
            }
            (_, wanted) => (vec!["ALL"], wanted),
        };
        Ok(HostConfig {
            cpu_period: cap(Limit::Cpus).map(|_| CPU_PERIOD_US),
            cpu_quota: cap(Limit::Cpus),
            cpu_shares: cap(Limit::Cpus).filter(|_| job.lent).map(|_| LENT_CPU_SHARES),
            memory: cap(Limit::Memory),
            memory_swap: cap(Limit::Memory),
            pids_limit: cap(Limit::Processes),
            shm_size: Some(amount(&job.limits, Limit::Memory)),
            oom_score_adj: Some(1000),
            network_mode: Some(if job.network { "host" } else { "none" }.into()),
            ipc_mode: Some("private".into()),
            cgroupns_mode: Some(HostConfigCgroupnsModeEnum::PRIVATE),
            cap_drop: texts(&dropped),
            cap_add: texts(&added),
            group_add: Some(process.groups.iter().map(u32::to_string).collect()),
            security_opt: Some(security),
            readonly_paths: texts(&READ_ONLY),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            device_requests: gpus.map(|gpus| vec![gpus.request(&job.gpus)]),
            runtime: self.runtime.clone(),
            mounts: Some(job.attached.iter().map(bind).collect()),
            ..Default::default()
        })
    }

    /// Docker takes a profile's text, and Podman the path of its file.
    fn seccomp(&self, job: &Job) -> io::Result<String> {
        let profile = seccomp::profile(job.lent, job.has_writable_mount());
        if self.client.flavor == Flavor::Docker {
            return Ok(profile);
        }
        let path = self.state.join(format!("seccomp-{:.8}.json", blake3::hash(profile.as_bytes())));
        if std::fs::read(&path).ok().as_deref() != Some(profile.as_bytes()) {
            let draft = tempfile::NamedTempFile::new_in(&self.state)?;
            std::fs::write(&draft, profile)?;
            draft.persist(&path)?;
        }
        Ok(path.display().to_string())
    }
}

/// Whether the command of `job` waits for a newline on standard input, which says that its proxy
/// is listening.
pub(super) fn is_held(job: &Job) -> bool {
    job.proxy.is_some() && !job.mode.idle
}

/// Whether the first process of `job` reads from the node.
pub(super) fn has_stdin(job: &Job) -> bool {
    is_held(job) || job.stdin.is_some() && !job.mode.idle
}

/// An engine usually has no user namespace, so its root is the host's. Of Docker's other three
/// defaults, a job gets only those that give it nothing of the host.
fn capabilities(job: &Job) -> Vec<&'static str> {
    let further = [
        // On the host's network, these would take its low ports and read its traffic.
        ("NET_BIND_SERVICE", !job.network),
        ("NET_RAW", !job.network && !job.lent),
        ("MKNOD", !job.lent),
    ];
    let further = further.into_iter().filter_map(|(name, is_given)| is_given.then_some(name));
    let is_withheld = |name: &&str| job.has_writable_mount() && OVER_OWNERS.contains(name);
    CAPABILITIES.into_iter().chain(further).filter(|name| !is_withheld(name)).collect()
}

/// An engine would leave the mounts under the folder writable, so they are left out.
fn bind(folder: &Attached) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(os::for_engine(folder.source.as_ref())),
        target: Some(folder.path.clone()),
        read_only: Some(!folder.is_writable_mount()),
        bind_options: Some(MountBindOptions { non_recursive: Some(true), ..Default::default() }),
        ..Default::default()
    }
}

/// The limits that the engine did not apply as requested, or that are not among its `hard` ones.
/// Docker only warns when it drops one that the kernel does not support.
pub(super) fn unenforced(limits: &Limits, made: &HostConfig, hard: &[Limit]) -> Vec<Limit> {
    let taken = [
        (Limit::Cpus, made.cpu_quota.filter(|_| made.cpu_period == Some(CPU_PERIOD_US))),
        (Limit::Memory, made.memory),
        (Limit::Processes, made.pids_limit),
    ];
    let dropped = taken
        .into_iter()
        .filter(|&(limit, taken)| taken != Some(amount(limits, limit)) || !hard.contains(&limit));
    dropped.map(|(limit, _)| limit).collect()
}

pub(super) fn cpu_quota(cpus: Cpus) -> i64 {
    (i64::from(cpus.0) * CPU_PERIOD_US / 1000).max(1000)
}

/// A limit in the engine's units.
pub(super) fn amount(limits: &Limits, limit: Limit) -> i64 {
    match limit {
        Limit::Cpus => cpu_quota(limits.cpus),
        Limit::Memory => limits.memory.0.min(1 << 60).cast_signed(),
        Limit::Disk => limits.disk.0.min(1 << 60).cast_signed(),
        // One more for the script.
        Limit::Processes => i64::from(limits.processes) + 1,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use protocol::units::Bytes;

    use super::*;

    #[test]
    fn a_limit_that_the_engine_dropped_is_named() {
        let (memory, timeout) = (Bytes::mib(64), Duration::MAX);
        let limits = Limits { cpus: Cpus(500), memory, disk: memory, processes: 9, timeout };
        let mut made = HostConfig {
            cpu_quota: Some(50_000),
            cpu_period: Some(100_000),
            memory: Some(64 << 20),
            pids_limit: Some(10),
            ..Default::default()
        };
        assert_eq!(unenforced(&limits, &made, Limit::ALL), []);
        assert_eq!(unenforced(&limits, &made, &[Limit::Memory]), [Limit::Cpus, Limit::Processes]);
        (made.memory, made.pids_limit) = (Some(0), None);
        assert_eq!(unenforced(&limits, &made, Limit::ALL), [Limit::Memory, Limit::Processes]);
    }
}
