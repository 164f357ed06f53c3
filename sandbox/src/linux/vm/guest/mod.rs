//! Process 1 of a guest: takes one job from the host, runs it in the built-in sandbox, and sends
//! back its results. The host ends the machine.

mod fuse;
mod machine;

use std::fs::File;
use std::io;
use std::path::Path;

use protocol::units::Bytes;
use serde_bytes::ByteBuf;
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio_util::sync::CancellationToken;

use super::copy::{self, Receiver};
use super::talk::Word;
use crate::linux::builtin::RootSource;
use crate::linux::cgroup::Parents;
use crate::linux::framing::{self, out_of_turn};
use crate::linux::supervisor::{self, Plan};
use crate::pool::Control;
use crate::results::{self, DiskLimits, Inputs};
use crate::step::Step;
use crate::{Io, Report};

/// This program's path in a guest, by which it knows that it is in one.
pub(in crate::linux) const NAME: &str = "/pitchin-guest";
/// Holds the kernel's modules, which load in the order of their names.
pub(super) const MODULES: &str = "/modules";
pub(super) const JOB_PORT: &str = "job";
pub(super) const FILES_PORT: &str = "files";

/// Where the scratch disk is mounted, which is the job's folder.
const DISK: &str = "/disk";
/// Where the job's root file system is mounted.
const BASE: &str = "/base";
/// As in [`Plan::stage`].
const STAGE: &str = "/stage";
/// The guest's user and group that a job with no range of ids runs as.
const USER: u32 = 65_520;

/// The whole life of a guest.
pub(in crate::linux) fn main() -> ! {
    match machine::set_up().and_then(|()| machine::port(JOB_PORT)) {
        Ok(port) => {
            let last =
                serve(&port).map_or_else(|error| Word::Failed(error.to_string()), Word::Done);
            // Ending before the host has read it all could lose the end, so this waits for the plug.
            if framing::write(&port, &last).is_ok() {
                loop {
                    std::thread::park();
                }
            }
        }
        Err(error) => machine::complain(&error),
    }
    std::process::exit(1)
}

fn serve(port: &File) -> io::Result<()> {
    // A write waits until the host is connected, and a read would not.
    framing::write(port, &Word::Hello(()))?;
    machine::mount_disk(DISK).step("mount the guest's disk")?;
    let mut inputs = Receiver::new(Path::new(DISK))?;
    let mut plan = loop {
        match framing::read(port)? {
            Word::Piece(piece) => inputs.take(piece).step("write an input in the guest")?,
            Word::Run(plan) => break *plan,
            _ => return Err(out_of_turn()),
        }
    };
    // With a range, the guest uses the host's ids, which the image's files already have.
    let user = plan.container.ids().map(|ids| (ids.users.owner, ids.groups.owner));
    let owner = match plan.container.base {
        RootSource::Host { .. } => Some(0),
        RootSource::Image { .. } => user.is_none().then_some(USER),
    };
    fuse::mount(BASE, owner, machine::port(FILES_PORT)?).step("mount the image in the guest")?;
    let disk = Path::new(DISK);
    plan.folder = disk.into();
    plan.stdin = plan.stdin.map(|_| disk.join("stdin").into());
    plan.disk_reserve = Bytes::ZERO;
    plan.cgroup = Parents::find(disk).child("job");
    plan.machine = None;
    std::fs::create_dir_all(STAGE)?;
    plan.stage = STAGE.into();
    plan.container.base = RootSource::Image { rootfs: BASE.into() };
    plan.container.borrowed = user.or(Some((USER, USER)));

    let cancel = CancellationToken::new();
    let (orders, stop) = (port.try_clone()?, cancel.clone());
    std::thread::Builder::new()
        .spawn(move || framing::read::<Word>(orders).map(|_| stop.cancel()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (work, get) = (disk.join("work"), plan.get.clone());
    let limits = DiskLimits { job: plan.limits.disk, reserve: plan.disk_reserve };
    let inputs = Inputs::list(&work, false)?;
    let mut report = runtime.block_on(run(port, plan, &Control::alone(cancel)))?;
    results::gather(&work, (&get, &[]), &inputs, limits, &mut report);
    framing::write(port, &Word::Ended(report))?;
    copy::send(&disk.join("work/out"), c"out", |piece| framing::write(port, &Word::Piece(piece)))
}

/// Writes to the port block this thread, which holds the job up as a slow sink should.
async fn run(port: &File, plan: Plan, control: &Control) -> io::Result<Report> {
    let relay = async |mut stream: DuplexStream, word: fn(ByteBuf) -> Word| loop {
        let mut bytes = Vec::with_capacity(64 << 10);
        if stream.read_buf(&mut bytes).await? == 0 {
            return Ok(());
        }
        framing::write(port, &word(bytes.into()))?;
    };
    let [(stdout, from_stdout), (stderr, from_stderr)] =
        [(); 2].map(|()| tokio::io::duplex(64 << 10));
    let (started, start) = tokio::sync::oneshot::channel();
    let io = Io { stdout: Box::new(stdout), stderr: Box::new(stderr), started };
    let (ran, ..) = tokio::try_join!(
        supervisor::run_plan(plan, io, control),
        async { start.await.map_or(Ok(()), |()| framing::write(port, &Word::Started(()))) },
        relay(from_stdout, Word::Stdout),
        relay(from_stderr, Word::Stderr),
    )?;
    Ok(ran.finish().await)
}
