//! The arguments that describe a workspace to `workspace start`, `do` and `shell`.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use api::jobs::{Out, Submit, Terms};
use protocol::job::privacy::Secret;
use protocol::job::{AllowedHost, Attachment, Launch, Placement, Wants};
use protocol::units::{Bytes, Cpus, parse_duration};

use super::job_args::{add_setup_file, variables};
use crate::input::options::{LIMITS, absolute, one_of};

// A doc comment here would become the help of each command that takes it.
#[derive(Debug, clap::Args)]
pub struct WorkspaceArgs {
    /// Run as this user of the image, by name or number [default: the image's USER]
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Set an environment variable; NAME alone copies your value; repeatable
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Run this shell command on the image first, with network access, and cache the resulting image
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Give --setup this file; the step runs again when the file changes; repeatable
    #[arg(long, value_name = "SRC[:DEST]", requires = "setup")]
    setup_file: Vec<OsString>,
    /// Use a computer that has the setting mounts.NAME, with that folder at DEST. It is read-only, unless you add :rw and the computer lists NAME in writable_mounts; repeatable
    #[arg(long, value_name = "NAME:DEST[:rw]")]
    mount: Vec<Attachment>,
    /// Reserve this many cores while a command runs, which is also the workspace's limit
    #[arg(long, value_name = "N", help_heading = LIMITS, allow_negative_numbers = true)]
    cpus: Option<Cpus>,
    /// Reserve this much memory, which is also the workspace's limit: 512m, 2GiB
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    memory: Option<Bytes>,
    /// Reserve this much disk, which is also the workspace's limit
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    disk: Option<Bytes>,
    /// Reserve this many GPUs
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    gpus: Option<u32>,
    /// Stop the workspace when it has been idle this long; its files stay [default: 30m]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse_duration)]
    pub idle: Option<Duration>,
    /// Time between SIGTERM and SIGKILL when a command is stopped [default: 10s]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse_duration)]
    grace: Option<Duration>,
    /// Give up if no computer takes the workspace in this time
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse_duration)]
    queue_timeout: Option<Duration>,
    /// Accepted as for `run`; a workspace is always on one of your own computers
    #[arg(long, hide = true, value_parser = one_of([("mine", Placement::Mine)]))]
    placement: Option<Placement>,
    /// Use only the named computer of yours
    #[arg(long, value_name = "NAME", help_heading = LIMITS)]
    on: Option<String>,
    /// Let the workspace reach this host through a proxy; *.example.org matches subdomains; repeatable
    #[arg(long, value_name = "HOST[:PORT]", help_heading = LIMITS)]
    allow_host: Vec<AllowedHost>,
    /// Let the workspace use the worker's whole network
    #[arg(long, help_heading = LIMITS, conflicts_with = "allow_host")]
    network: bool,
}

impl WorkspaceArgs {
    /// The job that makes the workspace from `image`.
    pub fn into_submit(self, image: Option<String>) -> Result<Submit, api::Error> {
        let Self { cpus, memory, disk, gpus, .. } = self;
        let passed_through = self.env.iter().find(|text| !text.contains('='));
        let mut job = Submit {
            image,
            launch: Launch { user: self.user, ..Launch::default() },
            secret: passed_through.cloned().map(Secret::Variable),
            env: variables(&self.env)?,
            setup: self.setup,
            mounts: self.mount,
            allow_hosts: self.allow_host,
            network: self.network,
            terms: Terms {
                wants: Wants { cpus, memory, disk, gpus, timeout: None },
                grace: self.grace,
                queue_timeout: self.queue_timeout,
                placement: self.placement,
                on: self.on,
                ..Terms::default()
            },
            // It has no outputs, so this folder is never made.
            ..Submit::new(Out::Under(absolute(Path::new("pitchin-out"))?))
        };
        for text in &self.setup_file {
            add_setup_file(&mut job, text)?;
        }
        Ok(job)
    }
}
