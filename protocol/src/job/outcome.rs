//! A job's status, and the outcome of an attempt.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::files::Skipped;
use crate::hint::Hint;
use crate::receipt::Receipt;
use crate::signed::Signed;
use crate::units::{Bytes, Cpus};

/// Declares an enum whose variants have one spelling in JSON, in text and on the command line.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

words! {
    /// The stage of a job's life cycle.
    Status {
        /// No computer has taken it.
        Queued = "queued",
        /// A worker is getting its image and inputs.
        Preparing = "preparing",
        /// Its command has started.
        Running = "running",
        /// Its result is on the way back.
        Collecting = "collecting",
        /// It exited with 0, and its outputs are saved.
        Succeeded = "succeeded",
        /// It ended in any other way, without being cancelled.
        Failed = "failed",
        /// The user stopped it.
        Cancelled = "cancelled",
    }
}

impl Status {
    /// Whether the job will never change again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

words! {
    /// Why a job failed.
    ErrorCode {
        /// Its command exited with a code other than 0.
        Exit = "exit",
        /// It ran past its time.
        Timeout = "timeout",
        /// One of its processes was killed for memory.
        OutOfMemory = "out_of_memory",
        /// It wrote more than it may.
        DiskLimit = "disk_limit",
        /// Its program is not in its image.
        CommandNotFound = "command_not_found",
        /// Its image could not be obtained.
        Image = "image",
        /// Its inputs could not be sent.
        Input = "input",
        /// Its outputs could not be saved where they were asked for.
        Output = "output",
        /// No computer could take it.
        NoComputer = "no_computer",
        /// Each worker that took it failed or fell silent.
        WorkerLost = "worker_lost",
        /// Only a member's computer could take it, and its quote is more than it may spend.
        OverBudget = "over_budget",
        /// It is deterministic, and the computers that ran it do not agree on its result.
        Mismatch = "mismatch",
    }
}

words! {
    /// How a job is isolated.
    Backend {
        /// Linux namespaces, set up by pitchin itself.
        Builtin = "builtin",
        /// Docker or Podman.
        Engine = "engine",
        /// A QEMU microvm.
        Vm = "vm",
    }
}

words! {
    /// A resource that a sandbox can limit.
    Limit {
        Cpus = "cpus",
        Memory = "memory",
        /// Processes and threads.
        Processes = "processes",
        /// Bytes written.
        Disk = "disk",
    }
}

/// The limits under which one attempt runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub cpus: Cpus,
    /// Memory, with no swap.
    pub memory: Bytes,
    /// All that it writes anywhere, beyond its inputs. A sparse output counts at its full size.
    pub disk: Bytes,
    /// Processes and threads at once.
    pub processes: u32,
    /// From the start of the command.
    pub timeout: Duration,
}

/// What an attempt used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// From the start of the command to its end.
    pub run_time: Duration,
    /// User and system time of all its processes.
    pub cpu_time: Duration,
    /// The most memory that it held at once.
    pub peak_memory: Bytes,
}

/// Why an attempt stopped. The submitter decides which of these are worth another attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The command ended by itself. Death by signal `n` is `128 + n`, as in a shell.
    Exited(u8),
    /// It was stopped at its time limit.
    Timeout,
    /// One of its processes was killed for memory, whatever the command then did.
    OutOfMemory,
    /// It was stopped at its disk limit, or at the reserve of the host's disk.
    DiskLimit,
    /// The program could not be started; the text names it and says why.
    CommandNotFound(String),
    /// The submitter asked it to stop.
    Cancelled,
    /// The image could not be obtained or used.
    Image(String),
    /// The inputs could not be fetched.
    Input(String),
    /// The outputs could not be listed.
    Output(String),
    /// The computer failed, not the job.
    Fault(String),
    /// It was killed because all the jobs on its worker together reached `capacity.memory`.
    Evicted,
    /// Something else filled the worker's disk meanwhile, so its result cannot be trusted.
    DiskFull,
    /// Its worker was shut down or taken back, and it had saved outputs or a checkpoint within its
    /// grace period.
    Interrupted,
    /// The worker's owner cancelled it there.
    CancelledByOwner,
}

impl Ending {
    /// Whether the command ran to its own end, in a way that says nothing against its worker. A
    /// shell exits with 127 for a missing program.
    pub fn is_ordinary(&self) -> bool {
        matches!(self, Self::Exited(code) if *code != 127)
    }

    /// The code to report where this ending counts as a failure.
    pub fn error_code(&self) -> ErrorCode {
        match self {
            Self::Exited(_) => ErrorCode::Exit,
            Self::Timeout => ErrorCode::Timeout,
            Self::OutOfMemory | Self::Evicted => ErrorCode::OutOfMemory,
            Self::DiskLimit | Self::DiskFull => ErrorCode::DiskLimit,
            Self::CommandNotFound(_) => ErrorCode::CommandNotFound,
            Self::Image(_) => ErrorCode::Image,
            Self::Input(_) => ErrorCode::Input,
            Self::Output(_) => ErrorCode::Output,
            Self::Fault(_) | Self::Interrupted | Self::Cancelled | Self::CancelledByOwner => {
                ErrorCode::WorkerLost
            }
        }
    }
}

/// The sizes of an attempt's two logs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogSizes {
    pub stdout: Bytes,
    pub stderr: Bytes,
}

impl LogSizes {
    /// How much of standard error is kept from its start.
    pub const HEAD: Bytes = Bytes::mib(128);
    /// How much of standard error is kept from its end, once it is past [`Self::HEAD`].
    pub const TAIL: Bytes = Bytes::mib(1);

    /// The most standard output that a job with this `disk` limit may write.
    pub fn stdout_limit(disk: Bytes) -> Bytes {
        disk.max(Self::HEAD + Self::TAIL)
    }
}

/// A worker's report of an attempt that has ended. Its logs and outputs are fetched separately.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    /// The back end that ran it, if it came that far.
    pub backend: Option<Backend>,
    pub limits: Limits,
    /// The limits that nothing enforced.
    pub unenforced: Vec<Limit>,
    pub usage: Usage,
    /// Anything else that the user should know.
    pub notes: Vec<String>,
    /// How much of its logs was kept.
    pub logs: LogSizes,
    /// How much of its logs was dropped.
    pub dropped: Bytes,
    /// How much of that was standard output. Release 0.1.0 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped_stdout: Option<Bytes>,
    /// How many files, folders and links it left.
    pub output_entries: u64,
    /// Their total size.
    pub output_size: Bytes,
    /// The outputs that will not be returned.
    pub skipped: Vec<Skipped>,
    /// From a member's computer: the receipt, with its signature.
    pub bill: Option<Signed<Receipt>>,
    /// The program that the job failed to start because the worker's `host` image lacks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_program: Option<String>,
    /// What the worker suggests about an [`Ending::Image`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<Hint>,
    /// The size of the checkpoint that it saved when it was stopped, if it saved one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Bytes>,
}

impl Outcome {
    /// The outcome of an attempt that produced nothing.
    pub fn bare(ending: Ending, limits: Limits) -> Self {
        Self {
            ending,
            backend: None,
            limits,
            unenforced: Vec::new(),
            usage: Usage::default(),
            notes: Vec::new(),
            logs: LogSizes::default(),
            dropped: Bytes::ZERO,
            dropped_stdout: None,
            output_entries: 0,
            output_size: Bytes::ZERO,
            skipped: Vec::new(),
            bill: None,
            missing_program: None,
            hint: None,
            checkpoint: None,
        }
    }

    /// Whether its log holds all that the job wrote to standard output.
    pub fn has_whole_stdout(&self) -> bool {
        match self.dropped_stdout {
            Some(dropped) => dropped == Bytes::ZERO,
            // Release 0.1.0 cut the middle out of standard output too.
            None => self.dropped == Bytes::ZERO || self.logs.stdout <= LogSizes::HEAD,
        }
    }

    /// Records the outputs of a job whose inputs had the size `inputs`. Outputs over its disk limit
    /// are skipped: a sparse file takes no room on the worker, but would on the submitter.
    pub fn take_outputs(
        &mut self,
        entries: u64,
        size: Bytes,
        skipped: Vec<Skipped>,
        inputs: Bytes,
    ) {
        if size <= self.limits.disk + inputs {
            (self.output_entries, self.output_size, self.skipped) = (entries, size, skipped);
            return;
        }
        let reason = format!("its {size} are over the job's disk limit of {}", self.limits.disk);
        self.skipped = vec![Skipped { path: "out".into(), reason }];
        if let Ending::Exited(_) = self.ending {
            self.ending = Ending::DiskLimit;
        }
    }

    /// Records that the outputs cannot be listed. An earlier failure remains the ending.
    pub fn lose_outputs(&mut self, why: String) {
        match self.ending {
            Ending::Exited(0) => self.ending = Ending::Output(why),
            _ => self.skipped = vec![Skipped { path: "out".into(), reason: why }],
        }
    }
}
