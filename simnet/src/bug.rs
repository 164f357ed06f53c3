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
    /// Reports a broken computer's fault as the job's own failure.
    BlameTheJob,
    /// Leaves out the number of attempts that a job states.
    IgnoreAttempts,
    /// Leaves out the computer that a job names.
    IgnoreOn,
    /// Gives every job a queue timeout.
    InventQueueTimeout,
    /// Never says that a command has ended.
    ForgetEnded,
    /// Says that an attempt is erased, and leaves its result on disk.
    LeaveResults,
    /// Sends no claims.
    DropClaims,
    /// Leaves the last byte off each frame.
    TruncateFrames,
    /// Lets every job leave the keyring.
    IgnoreMine,
    /// Adds each charge to its tally twice.
    TallyTwice,
    /// Sets a member's result aside without checking its bill.
    TrustBills,
    /// Leaves out a job's budgets.
    IgnoreBudgets,
    /// Works for a member without asking the accounting records.
    SkipVetting,
    /// Leaves those who have left or are banned out of the balances.
    ForgetLeavers,
    /// Counts every payment that is signed.
    CountEverything,
    /// Sends what the accounting records have signed before it is on disk.
    SendBeforeSaving,
    /// Never sends a payment again on the same connection.
    PayOnlyOnce,
    /// Takes nothing from a repair.
    SkipRepairs,
    /// Answers an own peer's request for a repair without the read check.
    TrustOwnPeers,
    /// Neither gossips an appointment or a removal, nor takes one from a repair.
    DropMandates,
    /// Takes over twice the debt that an account has.
    ForgiveTwice,
    /// Takes a limited computer's keyring facts as it would a full one's.
    TrustLimitedFacts,
    /// Does not tell the submitter the roles.
    IgnoreRoles,
    /// Takes a tally from anybody who shows one.
    TakeAnyTally,
    /// After a restart, does not look in the history for a hand-over that may have started.
    IgnoreHistory,
    /// Tells the origin that a hand-over has started before its job is on disk.
    PromiseBeforeSaving,
    /// Acknowledges a hand-over's result before it is on the origin's disk.
    AcknowledgeBeforeSaving,
    /// Counts each day of a held result's lifetime as a week.
    ExpireEarly,
    /// Sends the inputs of a hand-over that has been cancelled.
    SendAfterCancel,
    /// Never checks the lifetimes of held files.
    SkipReviews,
    /// After a restart, says that an item's job is not on disk.
    OverlookJobs,
    /// Gives an item a key that another batch's item has.
    IgnoreKeys,
    /// Does not save how an item ended.
    SkipSavingEnds,
    /// Leaves out a batch's concurrency.
    IgnoreConcurrency,
    /// After a restart, forgets that a batch was cancelled.
    ForgetCancel,
    /// After a restart, does not load the batches.
    SkipResuming,
    /// After a restart, takes every workspace for a project's.
    RestoreAsProject,
    /// Says that a workspace's stream has ended as soon as it is open.
    DropStreamUses,
    /// Never says that a workspace has started.
    ForgetStarted,
    /// Never says that a use of a workspace has ended.
    ForgetLeave,
    /// Says that a workspace is erased, and leaves its record on disk.
    LeaveRecords,
    /// Never says that a holder has released a workspace.
    ForgetRelease,
}
