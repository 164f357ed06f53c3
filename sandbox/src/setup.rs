//! A set-up step: one shell command, run on an image as its root and with network, whose changes
//! become a layer. It is isolated as a job is, and sees none of a job's inputs or variables, so
//! that its result depends only on the image, the command and the files that it was given.
//! The owner's steps also get the node's proxy, which only decides how they reach the network.
//! A step with a [`SetupStep::proxy`] gets neither, and has only that way out.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use cap_std::fs::Dir;
use futures::future::BoxFuture;
use protocol::ids::Blake3;
use protocol::image::SetupFiles;
use protocol::job::{Ending, Isolation, Launch, Limits};
use protocol::text::printable;
use protocol::units::show_duration;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::image::Image;
use crate::process::image_ending;
use crate::proxy::Proxy;
use crate::step::{Step, blocking};
use crate::{Io, Job, Sandbox, Stream, remove_folder};

/// A job's timeout is chosen for its command, so the step has at least this long.
const MIN_TIMEOUT: Duration = Duration::from_mins(30);
/// How much of the end of its output a failure shows.
const TAIL_BYTES: usize = 2000;

/// Nobody can answer a question, and a download cache would only enlarge the layer.
const ENV: [(&str, &str); 5] = [
    ("APT_CONFIG", "/work/.apt.conf"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("PIP_NO_CACHE_DIR", "1"),
    ("PIP_ROOT_USER_ACTION", "ignore"),
    ("npm_config_cache", "/tmp/npm"),
];
/// The step serves nothing on its own loopback, and a mirror may listen on the worker's.
const NO_PROXY_EXCEPTIONS: [(&str, &str); 2] = [("NO_PROXY", ""), ("no_proxy", "")];
/// apt checks that it has really become another user, which a sandbox with one user only pretends.
const APT_CONFIG: &str = "APT::Sandbox::User \"root\";\n";

/// What to run on an image, to make another.
#[derive(Debug, Clone)]
pub struct SetupStep {
    /// A line of shell.
    pub command: String,
    /// The files in [`Job::setup_files`] that it finds in `/work`.
    pub files: SetupFiles,
    /// The recipe key under which the result is stored.
    pub key: Blake3,
    /// As [`Job::proxy`]. With one, the step does not get this computer's network.
    pub proxy: Option<mpsc::Sender<Stream>>,
}

impl Sandbox {
    /// Runs `setup` on `base`, and adds the result to the store of `base`.
    /// It borrows the name, the folder and the limits of `job`, which must not be running.
    /// A failure of the command is an [`Ending::Image`] that holds the end of its output.
    pub fn set_up<'a>(
        &'a self,
        job: &'a Job,
        base: &'a Image,
        setup: &'a SetupStep,
        cancel: &'a CancellationToken,
    ) -> BoxFuture<'a, Result<Image, Ending>> {
        Box::pin(self.run_setup(job, base, setup, cancel))
    }

    async fn run_setup(
        &self,
        job: &Job,
        base: &Image,
        setup: &SetupStep,
        cancel: &CancellationToken,
    ) -> Result<Image, Ending> {
        if job.isolation == Isolation::Vm {
            let advice = "a set-up step needs the network, which a virtual machine does not have; run \
             the job once in a container, and the result is kept";
            return Err(Ending::Image(advice.into()));
        }
        let network = setup.proxy.is_none();
        let proxy = if job.lent || !network { Proxy::default() } else { Proxy::from_env() };
        let proxy = proxy.for_image(&base.config().env);
        let env = ENV.iter().chain(NO_PROXY_EXCEPTIONS.iter().filter(|_| !network));
        let env = env.map(|&(name, value)| (name.into(), value.into()));
        let step = Job {
            name: format!("{}-setup", job.name),
            folder: job.scratch(),
            command: vec!["/bin/sh".into(), "-c".into(), setup.command.clone()],
            launch: Launch {
                entrypoint: Some(String::new()),
                workdir: Some("/work".into()),
                user: None,
            },
            env: env.chain(proxy.variables.clone()).collect(),
            stdin: None,
            limits: Limits { timeout: job.limits.timeout.max(MIN_TIMEOUT), ..job.limits },
            reserved: job.reserved,
            // What a step that is stopped has made is thrown away.
            grace: Duration::ZERO,
            get: Vec::new(),
            isolation: Isolation::Container,
            network,
            gpus: Vec::new(),
            attached: Vec::new(),
            account: None,
            lent: job.lent,
            mode: crate::Mode::default(),
            proxy: setup.proxy.clone(),
        };
        let (from, to, files) = (job.setup_files(), step.work(), setup.files.clone());
        let built = match blocking(move || Ok(copy_files(&files, &from, &to))).await {
            Ok(Ok(())) => self.build(&step, base, setup.key, proxy, cancel).await,
            Ok(Err(ending)) => Err(ending),
            Err(error) => Err(Ending::Fault(error.to_string())),
        };
        if let Err(error) = blocking(move || remove_folder(&step.folder)).await {
            tracing::warn!(attempt = job.name, kind = ?error.kind(), "could not tidy after a set-up");
        }
        built
    }

    async fn build(
        &self,
        step: &Job,
        base: &Image,
        key: Blake3,
        proxy: Proxy,
        cancel: &CancellationToken,
    ) -> Result<Image, Ending> {
        let fault = |error: std::io::Error| Ending::Fault(error.to_string());
        let work = step.work();
        let made = blocking(move || {
            fs::create_dir_all(&work).and_then(|()| fs::write(work.join(".apt.conf"), APT_CONFIG))
        });
        made.await.step("make a folder for the set-up step").map_err(fault)?;

        let ((stdout, out), (stderr, err)) =
            (tokio::io::duplex(8 << 10), tokio::io::duplex(8 << 10));
        let io = Io {
            stdout: Box::new(stdout),
            stderr: Box::new(stderr),
            started: oneshot::channel().0,
        };
        let tail = Mutex::default();
        let ((ending, single_user), (), ()) = tokio::join!(
            self.make_layer(step, base, io, cancel),
            keep(out, &tail),
            keep(err, &tail)
        );
        if ending != Ending::Exited(0) {
            let mut tail = Vec::from(tail.into_inner());
            // A line that has lost its start could hold the end of a password.
            if tail.len() == TAIL_BYTES && !proxy.variables.is_empty() {
                let end = tail.iter().position(|byte| b"@ \n".contains(byte));
                tail.drain(..end.unwrap_or(TAIL_BYTES));
            }
            let tail = proxy.redact(String::from_utf8_lossy(&tail).into());
            return Err(failure(ending, &step.limits, &tail));
        }
        let path = step.layer();
        let checked = blocking(move || {
            let layer = File::open(path)?;
            proxy.has_login_in(&layer).map(|leaks| (layer, leaks))
        });
        let (layer, leaks) = checked.await.step("read the set-up step's layer").map_err(fault)?;
        if leaks {
            let advice = "the set-up step wrote the password of the worker's proxy into the image, \
                          which other computers would get; delete that file at the end of the step";
            return Err(Ending::Image(advice.into()));
        }
        base.store().add_layer(base, layer, key, single_user).await.map_err(image_ending)
    }
}

/// Copies `files` between two folders. The result is stored under their hashes, so each is checked.
fn copy_files(files: &SetupFiles, from: &Path, to: &Path) -> Result<(), Ending> {
    for (path, expected) in files {
        let copy = || {
            let open = |folder| Dir::open_ambient_dir(folder, cap_std::ambient_authority());
            fs::create_dir_all(to.join(path).parent().unwrap_or(to))?;
            open(from)?.copy(path, &open(to)?, path)?;
            let mut hasher = blake3::Hasher::new();
            std::io::Result::Ok(hasher.update_reader(File::open(to.join(path))?)?.finalize())
        };
        match copy() {
            Ok(hash) if Blake3::from(hash) == *expected => {}
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                return Err(Ending::Fault(format!("could not copy a set-up file: {error}")));
            }
            _ => {
                return Err(Ending::Image(format!(
                    "the set-up file `{}` changed after the job was submitted; submit it again",
                    printable(path)
                )));
            }
        }
    }
    Ok(())
}

/// Adds `output` to `tail`, of which only the end stays.
async fn keep(mut output: impl AsyncRead + Unpin, tail: &Mutex<VecDeque<u8>>) {
    let mut piece = vec![0; 8 << 10];
    while let Ok(count @ 1..) = output.read(&mut piece).await {
        let mut tail = tail.lock().await;
        tail.extend(&piece[..count]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}

fn failure(ending: Ending, limits: &Limits, tail: &str) -> Ending {
    let cause = match ending {
        Ending::Exited(code) => format!("exited with {code}"),
        Ending::Timeout => {
            format!("ran for over {}, the job's timeout", show_duration(limits.timeout))
        }
        Ending::OutOfMemory => format!("needed over {}, the job's memory limit", limits.memory),
        Ending::DiskLimit => {
            format!("wrote over {}, the job's disk limit", limits.disk)
        }
        Ending::CommandNotFound(_) => "needs /bin/sh, which the image does not have".into(),
        other => return other,
    };
    let lines = tail.split(['\n', '\r']).filter(|line| !line.trim().is_empty());
    let lines: String = lines.map(|line| format!("\n  {}", printable(line))).collect();
    let heading = if lines.is_empty() { "" } else { ". Its output ended:" };
    Ending::Image(format!("the set-up step {cause}{heading}{lines}"))
}
