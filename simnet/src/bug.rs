//! Mistakes that a daemon could make in carrying out effects, planted to show that each checker
//! can fire. None of them touches `protocol`.

/// A mistake to plant in every node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Bug {
    /// Shows a job's id before the job is on disk.
    ShowBeforeSaving,
    /// Takes finished jobs for unfinished ones after a restart.
    ReviveFinishedJobs,
    /// Says that outputs are collected without fetching them.
    SkipCollecting,
    /// Releases the worker as soon as the outputs are fetched.
    ReleaseBeforeVerdict,
    /// Says that an attempt is erased while its command still runs.
    EraseWithoutStopping,
    /// Starts the command again for a repeated offer.
    RunRepeatedOffers,
    /// Leaves a job's open attempts out when it restarts.
    ForgetAttempts,
    /// Reports a command's failure as the computer's fault.
    BlameTheComputer,
    /// Leaves out the computer that a job names.
    IgnoreOn,
    /// Gives every job a queue timeout.
    InventQueueTimeout,
    /// Never says that a result is on disk.
    ForgetKept,
    /// Says that an attempt is erased, and leaves its result on disk.
    LeaveResults,
    /// Sends no claims.
    DropClaims,
    /// Leaves the last byte off each frame.
    TruncateFrames,
}
