//! What can run jobs here, and how well it walls them in.

use api::doctor::State::{Failed, Note, Ok, Warning};
use api::doctor::{Check, RESTART, State, Subject};
use os::cgroups::Hindrance;
use protocol::advert::Abilities;
use protocol::job::{Backend, Isolation, Limit};
use protocol::text::counted;
use protocol::units::Cpus;
use sandbox::{BackendChoice, VmChoice};
use store::settings::Settings;

const DELEGATE: &str = "sudo mkdir -p /etc/systemd/system/user@.service.d && \
    printf '[Service]\\nDelegate=cpu cpuset io memory pids\\n' | \
    sudo tee /etc/systemd/system/user@.service.d/delegate.conf && sudo systemctl daemon-reload";

/// `hindrance` is `None` where the system has no cgroups, and so no built-in sandbox.
pub fn check(found: &Abilities, settings: &Settings, hindrance: Option<Hindrance>) -> Vec<Check> {
    let works = |backend| found.backends.contains(&backend);
    let (choice, has_builtin) = (settings.sandbox.backend, hindrance.is_some());
    let runs_jobs = works(Backend::Builtin) || works(Backend::Engine);
    let wants_builtin = has_builtin && choice != BackendChoice::Engine;
    let wants_vm = settings.sandbox.vm == VmChoice::Emulated
        || (settings.lend.enabled && settings.lend.isolation == Isolation::Vm);

    let if_missing = |is_wanted: bool| match settings.capacity.cpus {
        _ if !is_wanted => Note,
        Some(Cpus::ZERO) => Note,
        _ if runs_jobs => Warning,
        _ => Failed,
    };
    let judge =
        |subject: Subject, backend, is_wanted, working: &str| match found.why_missing(backend) {
            _ if works(backend) => subject.is(Ok, working),
            Some(why) => missing(subject, if_missing(is_wanted), why),
            None => subject.is(Note, "still being tried; ask again in a minute"),
        };
    let with_gpus = |working: &str, passes_them: bool| match found.gpus {
        1.. if passes_them => format!("{working}, with {}", counted(found.gpus.into(), "GPU")),
        _ => working.to_owned(),
    };
    let builtin = with_gpus("the built-in sandbox can run jobs", found.builtin_gpus);
    let engine = with_gpus("Docker or Podman can run jobs", !found.builtin_gpus);
    let mut checks = vec![
        match &found.no_images {
            Some(why) => missing(Subject::Sandbox, if_missing(!works(Backend::Engine)), why),
            None => judge(Subject::Sandbox, Backend::Builtin, wants_builtin, &builtin),
        },
        judge(Subject::Engine, Backend::Engine, !wants_builtin, &engine),
        judge(Subject::Vm, Backend::Vm, wants_vm, "a trial job ran in a virtual machine"),
    ];
    if runs_jobs {
        // An engine makes its own cgroups, wherever the node is.
        let is_of_node =
            |it: &Hindrance| matches!(it, Hindrance::NoManager | Hindrance::NotDelegated);
        let hindrance = hindrance.filter(|it| works(Backend::Builtin) || !is_of_node(it));
        checks.push(limits(found, if_missing(true), hindrance));
    }
    if works(Backend::Builtin) {
        checks.push(users(found));
    }
    checks
}

fn users(found: &Abilities) -> Check {
    match &found.single_user {
        None => Subject::Users.is(Ok, "a job can change user, as `su`, `apt-get` and servers do"),
        Some(why) => {
            let why = format!("a job in the built-in sandbox cannot change user: {why}");
            missing(Subject::Users, if found.has_many_users() { Note } else { Warning }, &why)
        }
    }
}

fn limits(found: &Abilities, if_soft: State, hindrance: Option<Hindrance>) -> Check {
    let all = [Limit::Cpus, Limit::Memory, Limit::Processes];
    let soft = all.iter().filter(|limit| !found.hard_limits.contains(limit));
    let soft = soft.map(|limit| limit.as_str()).collect::<Vec<_>>().join(", ");
    let because = |why: &str| {
        Subject::Limits.is(if_soft, format!("the kernel does not cap a job's {soft}: {why}"))
    };
    match hindrance {
        _ if soft.is_empty() => {
            Subject::Limits.is(Ok, "the kernel caps each job's cores, memory and processes")
        }
        None => because("the container engine cannot; see its settings"),
        Some(Hindrance::NoManager) => because(
            "the node has no delegated cgroup, and no systemd runs here to give it one; start \
             `pitchin up --foreground` alone in a cgroup that this user owns, or as root",
        ),
        Some(Hindrance::Version1) => because(
            "systemd delegates no cgroup of version 1 to a user; boot with \
             systemd.unified_cgroup_hierarchy=1, or run the node as root",
        ),
        Some(Hindrance::NotInKernel(names)) => {
            let options: Vec<_> = names.iter().map(|name| format!("cgroup_enable={name}")).collect();
            because(&format!("it offers no such cgroup; boot with {}", options.join(" ")))
        }
        Some(Hindrance::Withheld(names)) => because(&format!(
            "systemd's cgroup delegation to users leaves out {}; fix that, and restart the computer",
            names.join(", ")
        ))
        .fix(DELEGATE),
        Some(Hindrance::NotDelegated) => {
            because("the node was started with no delegated cgroup").fix("pitchin service install")
        }
    }
}

/// A back end's reason ends with its remedy, which is set apart if it is a command.
fn missing(subject: Subject, state: State, why: &str) -> Check {
    let is_command =
        |text: &&str| ["sudo ", "pitchin ", "systemctl "].iter().any(|it| text.starts_with(it));
    let quoted = why.split('`').skip(1).step_by(2).find(is_command);
    let bare = why.find("sudo apt install ").and_then(|at| why[at..].split([',', ';', '(']).next());
    if let Some((cause, command)) = why.split_once(" with: ") {
        let cause = cause.rsplit_once("; ").map_or(cause, |(cause, _)| cause);
        subject.is(state, cause).fix(format!("{command} && {RESTART}"))
    } else if why.contains("`docker` group") {
        subject.is(state, why).fix("sudo usermod -aG docker $USER")
    } else {
        Check { fix: quoted.or(bare).map(|it| it.trim().into()), ..subject.is(state, why) }
    }
}
