//! Values with every field filled in.

use std::time::Duration;

use crate::accounting::Due;
use crate::advert::{Abilities, Advert, Profile};
use crate::credits::Credits;
use crate::deal::Deal;
use crate::files::Skipped;
use crate::fixtures::{computer, signer};
use crate::hint;
use crate::hint::{Action, Param};
use crate::ids::{AttemptId, Blake3, CommunityId, JobId, Sha256};
use crate::image::{ImageRef, Platform};
use crate::job::privacy::{Privacy, Secret};
use crate::job::{
    Backend, Ending, ErrorCode, Folders, Isolation, JobSpec, Limit, Limits, LogSizes, Outcome,
    Placement, Status, Usage, Wants,
};
use crate::receipt::{Receipt, Terms};
use crate::resources::Resources;
use crate::submitter::{
    Attempt, BatchBudget, Job, PaidAttempt, PaidPlacement, Pick, Request, Source, Stage, Timings,
    Verdict,
};
use crate::units::{Bytes, Cpus};

pub const ATTEMPT: AttemptId = AttemptId { job: JobId([1, 2, 3, 4, 5, 6]), number: 7 };
pub const RESOURCES: Resources =
    Resources { cpus: Cpus(2500), memory: Bytes::gib(8), disk: Bytes::mib(9), gpus: 1 };

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn platform() -> Platform {
    Platform { os: "linux".into(), architecture: "arm64".into() }
}

pub fn spec() -> JobSpec {
    JobSpec {
        image: ImageRef::Held { name: "app".into(), id: Sha256([0xaa; 32]), platform: platform() },
        setup: Some("pip install x".into()),
        code: Some(crate::job::Code { host_will_do: true }),
        command: vec!["make".into(), "all".into()],
        env: [("A".into(), "b".into())].into(),
        wants: Wants {
            cpus: Some(Cpus(11)),
            memory: Some(Bytes(12)),
            disk: Some(Bytes(13)),
            gpus: Some(14),
            timeout: Some(seconds(15)),
        },
        isolation: Isolation::Container,
        network: true,
        keep: true,
        skip_git: false,
        mounts: vec!["data:/in".parse().unwrap()],
        caches: vec!["app:build".parse().unwrap()],
        input_entries: 16,
        input_size: Bytes(17),
        shared: Some(crate::job::SharedInputs { id: ATTEMPT.job, entries: 18, size: Bytes(19) }),
        grace: Some(seconds(95)),
        get: vec!["*.gz".into()],
        memory_estimate: Some(Bytes(96)),
        requires: ["later".into()].into(),
        launch: crate::job::Launch {
            user: Some("app:staff".into()),
            workdir: Some("/app".into()),
            entrypoint: Some("tini".into()),
        },
        setup_files: [("requirements.txt".into(), Blake3([0xbb; 32]))].into(),
        allow_hosts: vec!["*.example.org:443".parse().unwrap()],
        checkpoint: Some("state".into()),
        tty: true,
        debug: true,
        workspace: None,
        install: None,
    }
}

pub fn outcome() -> Box<Outcome> {
    let (cpus, memory, disk) = (Cpus(21), Bytes(22), Bytes(23));
    Box::new(Outcome {
        ending: Ending::Exited(20),
        backend: Some(Backend::Engine),
        limits: Limits { cpus, memory, disk, processes: 24, timeout: seconds(25) },
        unenforced: vec![Limit::Disk],
        usage: Usage { run_time: seconds(26), cpu_time: seconds(27), peak_memory: Bytes(28) },
        notes: vec!["note".into()],
        logs: LogSizes { stdout: Bytes(29), stderr: Bytes(30) },
        dropped: Bytes(31),
        dropped_stdout: None,
        output_entries: 32,
        output_size: Bytes(33),
        skipped: vec![Skipped { path: "pipe".into(), reason: "special".into() }],
        bill: Some(due().bill),
        hint: Some(hint!["raise ", Param::Disk, Action::Retry.on("job")]),
        missing_program: None,
        checkpoint: None,
    })
}

pub fn profile() -> Profile {
    let abilities = Abilities {
        platform: platform(),
        backends: vec![Backend::Builtin, Backend::Engine],
        missing: vec![(Backend::Vm, "no QEMU".into())],
        host_image: false,
        hard_limits: vec![Limit::Memory],
        gpus: 40,
        builtin_gpus: false,
        single_user: None,
        no_images: None,
    };
    let folders = Folders {
        mounts: ["data".into()].into(),
        caches: ["app".into()].into(),
        ..Folders::default()
    };
    Profile {
        abilities,
        capacity: RESOURCES,
        speed: 41,
        on_battery: true,
        folders,
        features: ["later".into()].into(),
        disk_when_empty: Bytes(99),
    }
}

pub fn advert() -> Advert {
    Advert {
        sequence: 50,
        valid_for: seconds(51),
        profile: profile(),
        free: Resources { cpus: Cpus(52), ..RESOURCES },
        busy_caches: ["app".into()].into(),
        used_memory: Bytes(97),
        claimed_by: Some((computer(1), ATTEMPT.job)),
        prefetch: Default::default(),
        availability: Default::default(),
    }
}

/// Of the second account's computer, to the first's.
pub fn receipt(community: CommunityId) -> Receipt {
    let parties = (signer(0).party(), signer(1).party());
    // Release 0.1.0, whose receipts the snapshots hold, lent no GPUs.
    let spec = JobSpec { wants: Wants { gpus: None, ..spec().wants }, ..spec() };
    let Deal { terms, .. } = Deal::new(community, parties, (ATTEMPT, &spec), Blake3([90; 32]));
    // Fixed, so that the bytes of signed receipts do not depend on how a job is hashed.
    let job = "ed4be1099b56dc7fe317499832ea4752202e1db83e4db4ba032fa60315fb86b3".parse().unwrap();
    Receipt {
        terms: Terms { job, ..terms },
        result: Blake3([91; 32]),
        seconds: 92,
        charge: Credits::whole(93),
        issued_at: 94,
    }
}

pub fn due() -> Due {
    let receipt = receipt(CommunityId([95; 32]));
    let deal = Deal { terms: receipt.terms, salt: Blake3([90; 32]) };
    Due { attempt: ATTEMPT, deal, bill: signer(1).key.sign(&receipt), charge: receipt.charge }
}

pub fn job() -> Job {
    let (attempt, worker) = (ATTEMPT, computer(3));
    let hire =
        Some(Box::new(PaidAttempt { deal: due().deal, name: "bob/desk".into(), checked: true }));
    Job {
        unsaved: Some(attempt),
        id: ATTEMPT.job,
        order: 60,
        request: Request {
            spec: spec(),
            placement: Placement::Mine,
            privacy: Privacy {
                permitted: true,
                declared: Some(Secret::Variable("KEY".into())),
                found: Some(Secret::File(".env".into())),
            },
            on: Some(computer(2)),
            away: Some(computer(9)),
            attempts: 97.try_into().ok(),
            maker: None,
            queue_timeout: Some(seconds(61)),
            paid_placement: PaidPlacement {
                max_cost: Some(Credits::whole(80)),
                assistant: true,
                batch: Some(BatchBudget {
                    id: ATTEMPT.job,
                    max_cost: None,
                    paid: Credits::whole(81),
                    at_once: 82,
                }),
                deterministic: false,
                ready_image: Some(ImageRef::Host),
                secret: [83; 32],
                lenders: None,
            },
        },
        revision: 62,
        offers: 63,
        taken: 64,
        answered: 84,
        handed_back: 85,
        requeued: 0,
        needs: Vec::new(),
        pick: Some(Pick { attempt, verified: false }),
        charged: Credits::whole(85),
        dues: vec![due()],
        notes: vec!["sent home".into()],
        open: vec![Attempt { id: attempt, worker, stage: Stage::Running, silent: true, hire }],
        losses: vec![(computer(4), "restarted".into())],
        cancelled: false,
        timings: Timings {
            queued: seconds(65),
            preparing: seconds(66),
            running: seconds(67),
            collecting: seconds(68),
        },
        verdict: Some(Verdict {
            status: Status::Failed,
            error: Some((ErrorCode::Exit, "code 20".into())),
            source: Some(Source {
                attempt,
                worker,
                name: "desk".into(),
                hired: true,
                outcome: Some(outcome()),
            }),
            verified: false,
        }),
    }
}
