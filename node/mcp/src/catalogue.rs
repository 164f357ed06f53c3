//! The tools as `tools/list` shows them. Each description says what the call costs, where the data
//! goes and what to call next.

use std::sync::Arc;

use api::batches::RunBatch;
use api::builtin::{CodeRun, RunJob};
use api::schema::Schema;
use api::{assistant, assistant_workspaces, files, schema, tasks};
use protocol::job::Status;
use rmcp::model::{self, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;

use super::shapes;

#[derive(Deserialize, JsonSchema)]
pub struct Nothing {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListJobs {
    /// Only those with this status.
    #[schemars(with = "Option<String>")]
    #[schemars(extend("enum" = ["queued", "preparing", "running", "collecting", "succeeded", "failed", "cancelled"]))]
    pub status: Option<Status>,
    /// Only those with this tag.
    pub tag: Option<String>,
    /// How many to pass over: the `next_offset` of the page before.
    pub offset: Option<usize>,
}

/// What a call can do to the world, for a client that asks the person first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    /// Nothing.
    Reads,
    /// It adds to the store.
    Adds,
    /// It can stop, delete or replace something here.
    Removes,
    /// It can use other people's computers, and cost credits.
    Runs,
    /// Both of those.
    RunsAndRemoves,
}

macro_rules! tools {
    ($($tool:ident $name:literal, $title:literal, $effect:ident, $input:ty => $output:expr, $about:literal;)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Tool { $($tool,)+ }

        impl Tool {
            pub const ALL: [Self; [$($name,)+].len()] = [$(Self::$tool,)+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$tool => $name,)+ }
            }

            pub fn describe(self) -> model::Tool {
                match self {
                    $(Self::$tool => {
                        describe([$name, $title, $about], Effect::$effect, schema::of::<$input>(), $output)
                    })+
                }
            }
        }
    };
}

tools! {
    RunJob "run_job", "Run a container job", RunsAndRemoves, RunJob => shapes::job(),
    "Runs a command in any container image, sandboxed and with no network, on whichever computer \
     is free. It starts in /work among its files, and what it leaves in /work/out comes back: small \
     files inline, pictures as images, and each with a file_id or in outputFolder. Free on the \
     person's own computers. Unless placement is \"mine\", it may run on a community member's, who \
     can read its data, and then costs credits. It waits up to 45 s, or longer with progress; if \
     the job is unfinished then, call get_job with its job_id.";

    CodeRun "code_run", "Run a Python or Node program", Runs, CodeRun => shapes::job(),
    "Runs a short Python or Node program with the usual data libraries, 1 CPU, 1 GiB and no \
     network. Put its data in the store with files_upload first. Each file that it writes in its \
     working folder comes back with a file_id, and pictures as images. Free on the person's own \
     computers, and whenever it fails. Unless placement is \"mine\", it may run on a community \
     member's, who can read its data, and then costs credits. The first run builds the runtime, \
     which takes minutes; if it is unfinished, call get_job with its job_id.";

    WorkspaceStart "workspace_start", "Start a workspace", Runs, assistant_workspaces::Start => shapes::workspace(),
    "Starts a sandbox that keeps its files and variables between calls of workspace_exec and \
     code_run. It has no network, and stops after 30 idle minutes. Free; its data stays on the \
     person's own computers.";

    WorkspaceExec "workspace_exec", "Run a command in a workspace", RunsAndRemoves, assistant_workspaces::Exec => shapes::job(),
    "Runs a command in a workspace. What it changes or deletes in `folder` is changed in the \
     person's real folder. Free; data stays on their own computers. If it is unfinished, call \
     get_job.";

    WorkspaceStop "workspace_stop", "Stop a workspace", Removes, assistant_workspaces::Stop => shapes::workspace(),
    "Ends a workspace's processes and variables; the next use starts it again. Old stopped ones \
     are deleted. Free; data stays on the person's own computers.";

    RunBatch "run_batch", "Run a task over many items", RunsAndRemoves, RunBatch => shapes::batch(),
    "Runs one task (see list_tasks) for up to 100 items, or for each file that a glob matches, over all free computers, and \
     returns each item's rows in order: the lines of its /work/out/rows.jsonl, else of its stdout. \
     Each item is placed and charged as a job of its own, so it is free on the person's own \
     computers, and the batch has no fee. Unless its placement is \"mine\", an item may run on a \
     community member's, who can read its data; unstated limits there are 1 core, 2 GiB and 30 \
     minutes. The same call on the same day runs nothing again. Give \
     the person results_page or csv_url. If it is unfinished, call get_job with its batch_id.";

    CreateJob "create_job", "Start work in the background", RunsAndRemoves, assistant::Run => shapes::work(),
    "Starts any task from list_tasks, or run_batch, and returns its job_id at once. The web tasks \
     (fetch, batch_fetch, extract, crawl, research) are free, contact sites from this computer and \
     write to the file store. Others run as run_job does: on the person's own computers or, unless \
     placement is \"mine\", for credits on a community member's, who can read the data. Then call \
     get_job with a waitSec.";

    GetJob "get_job", "Show or wait for a job", Reads, assistant::Look => shapes::work(),
    "Shows a job with its stdout, stderr and outputs, or a batch or web task with its rows; waitSec \
     waits for its end first. With offset, a job gives a page of its whole log instead. Free, and \
     nothing leaves this computer. Read outputs with files_read.";

    CancelJob "cancel_job", "Stop a job", Removes, assistant::Cancel => shapes::work(),
    "Stops a job or a batch that an assistant started, and returns what it had made. No data leaves \
     this computer; time already used on a community member's may be charged. retry_job runs it \
     again.";

    RetryJob "retry_job", "Run a failed job again", RunsAndRemoves, assistant::Retry => shapes::work(),
    "Runs again a failed or cancelled job that an assistant started, under a new job_id, or a \
     batch's unsuccessful items. Its files are read anew, and go where they could before: to the \
     person's own computers, or for credits to a community member's. If it is unfinished, call \
     get_job with the job_id of this answer.";

    ListJobs "list_jobs", "List jobs", Reads, ListJobs => shapes::jobs(),
    "Lists this computer's jobs and batches, the newest first, 20 at a time. Free, and nothing \
     leaves this computer. get_job gives one's logs and outputs.";

    ListTasks "list_tasks", "List tasks", Reads, tasks::List => schema::of::<tasks::Tasks>(),
    "Lists the tasks: run_job, code_run, the web tasks and the person's own, each with its input \
     schema, its price and whether it is ready. Free, and nothing leaves this computer. Start one \
     with create_job, or over many items with run_batch.";

    FileLimits "file_limits", "Show size limits and allowed folders", Reads, Nothing => schema::of::<files::Limits>(),
    "Says how much one job can carry right now, how full the file store is, and which folders the \
     person has allowed. Free, and nothing leaves this computer. Look into a folder with files_list.";

    FilesUpload "files_upload", "Store a file", Adds, files::Upload => schema::of::<files::FileInfo>(),
    "Puts text, base64 or a file from an allowed folder in this computer's file store, where it \
     stays for 7 days after its last use. Free, and nothing leaves this computer. Give the file_id \
     to code_run or run_job. run_job takes a path directly, so a large file needs no upload.";

    FilesList "files_list", "List files", Reads, files::List => schema::of::<files::Listing>(),
    "Lists the file store, or with path an allowed folder. Free, and nothing leaves this computer. \
     Give a file_id to files_read, or a path to run_job or files_upload.";

    FilesRead "files_read", "Read a file", Reads, super::read::ReadFile => None,
    "Reads a page of a file, in the store or in an allowed folder, into this conversation, and shows \
     a picture as an image. Free, and nothing else leaves this computer. For a large file, let \
     code_run pick out what is needed, or copy it with files_save.";

    FilesSave "files_save", "Save a stored file", Removes, files::Save => schema::of::<files::Saved>(),
    "Copies a file from the store to an allowed folder, for the person to keep. It replaces nothing \
     without overwrite. Free, and nothing leaves this computer. file_limits lists the folders.";

    FilesDelete "files_delete", "Delete a stored file", Removes, files::Delete => schema::of::<files::FileInfo>(),
    "Deletes a file from this computer's store, unless an unfinished job needs it. Files in allowed \
     folders are never deleted. Free, and nothing leaves this computer.";

    MeshStatus "mesh_status", "Show the computers", Reads, Nothing => shapes::mesh(),
    "Shows each computer, whether it is online and what it has free, and the person's credits. \
     Free, and nothing leaves this computer. Use it to size run_job and run_batch.";
}

impl Tool {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }
}

fn describe(
    [name, title, about]: [&'static str; 3],
    effect: Effect,
    input: Schema,
    output: impl Into<Option<Schema>>,
) -> model::Tool {
    let runs = matches!(effect, Effect::Runs | Effect::RunsAndRemoves);
    let hints = ToolAnnotations::with_title(title)
        .read_only(effect == Effect::Reads)
        .destructive(matches!(effect, Effect::Removes | Effect::RunsAndRemoves))
        .idempotent(!runs)
        .open_world(runs);
    let mut tool = model::Tool::new(name, about, input).with_title(title).with_annotations(hints);
    tool.output_schema = output.into().map(Arc::new);
    tool
}
