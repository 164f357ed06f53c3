//! The table of routes. A handler's types say what its route takes and gives.

mod account;
mod batches;
mod files;
mod jobs;
mod workspaces;

use std::sync::LazyLock;

use api::node::{GetStatus, NodeStatus};
use axum::Json;
use axum::http::Method;
use serde_json::Value;

use super::route::Route;
use super::shapes::Empty;
use super::{Caller, openapi};
use crate::refusal::Refusal;

type Answer<T> = Result<Json<T>, Refusal>;

/// The longest that a request may wait for work to end, which is within common clients' timeouts.
const MAX_WAIT_MS: u64 = 5000;
/// The largest position in a list.
const MAX_OFFSET: usize = 1_000_000_000;
/// The most entries in a page of a list, and how many it has by default.
const MAX_PAGE: usize = 1000;
const USUAL_PAGE: usize = 100;

/// `METHOD "path" name => handler, "summary";`, with `+ for_dashboard` after the name to share it.
macro_rules! table {
    ($($method:ident $path:literal $name:ident $(+ $mark:ident)? => $handler:path, $summary:literal;)+) => {
        vec![$(Route::new((Method::$method, $path), stringify!($name), $summary, $handler)$(.$mark())?),+]
    };
}

pub static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    table! {
        GET "/openapi.json" get_document => document, "This document";
        GET "/status" get_status + for_dashboard => status,
            "This node, and the total and free resources of each computer that it knows";

        POST "/jobs" submit_job => jobs::submit, "Start a job, and answer once it is on disk";
        POST "/plans/job" plan_job => jobs::plan, "Say what a job would do, without running it";
        GET "/jobs" list_jobs + for_dashboard => jobs::list, "List jobs and batches, the newest first";
        GET "/handovers" list_handovers + for_dashboard => jobs::list_handed_over,
            "List the jobs and batches that were handed over with `via`";
        GET "/jobs/{job}" get_job + for_dashboard => jobs::show, "Show a job, or wait for its end";
        DELETE "/jobs/{job}" remove_job => jobs::remove,
            "Forget a job that has ended; its saved outputs stay";
        POST "/jobs/{job}/cancel" cancel_job + for_dashboard => jobs::cancel,
            "Stop a job, and answer once it has ended";
        POST "/jobs/{job}/retry" retry_job + for_dashboard => jobs::retry,
            "Run a job again as a new job, with its files as they are now";
        POST "/jobs/{job}/save" save_job => jobs::save, "Copy a job's outputs to a folder";
        GET "/jobs/{job}/logs/{log}" read_job_log + for_dashboard => jobs::log,
            "Read or follow a job's standard output or standard error";
        POST "/jobs/{job}/acknowledge" acknowledge_job => jobs::acknowledge,
            "Let the history drop the standard output of a job that has ended";
        GET "/jobs/{job}/outputs" list_outputs + for_dashboard => jobs::outputs,
            "List the files that a job left";
        GET "/jobs/{job}/outputs/{index}" read_output + for_dashboard => jobs::output,
            "Download one of the files that a job left";

        POST "/batches" start_batch => batches::start, "Start one job for each item";
        POST "/plans/batch" plan_batch => batches::plan,
            "Say what a batch's first item would do, without running it";
        GET "/batches/{batch}" get_batch + for_dashboard => batches::show,
            "Show a batch with a page of its items, or wait for its end";
        DELETE "/batches/{batch}" remove_batch => batches::remove,
            "Forget a batch that has ended; its saved outputs stay";
        POST "/batches/{batch}/cancel" cancel_batch + for_dashboard => batches::cancel,
            "Stop a batch, and answer once it has ended";
        POST "/batches/{batch}/retry" retry_batch + for_dashboard => batches::retry,
            "Run again the items that did not succeed";
        POST "/batches/{batch}/save" save_batch => batches::save,
            "Copy a batch's outputs to a folder, merged";
        GET "/batches/{batch}/logs/{log}" read_batch_log => batches::log,
            "Read or follow the logs of a batch's items, in input order";
        POST "/batches/{batch}/acknowledge" acknowledge_batch => batches::acknowledge,
            "Let the history drop the standard output of a batch that has ended";

        POST "/workspaces" start_workspace => workspaces::start,
            "Make a workspace, and answer once it runs";
        GET "/workspaces" list_workspaces => workspaces::list,
            "List the workspaces of all own computers";
        DELETE "/workspaces/{workspace}" remove_workspace => workspaces::remove,
            "Delete a workspace and its files";
        POST "/workspaces/{workspace}/stop" stop_workspace => workspaces::stop,
            "End a workspace's processes, and keep its files";
        POST "/workspaces/{workspace}/exec" exec => workspaces::exec,
            "Run a command, and answer with its output once it has ended";
        POST "/workspaces/{workspace}/attach" attach => workspaces::attach,
            "Run a command with live streams, on an upgraded connection";
        POST "/workspaces/{workspace}/hold" hold => workspaces::hold,
            "Keep a workspace in use for as long as the upgraded connection is open";
        POST "/workspaces/{workspace}/upload" copy_to_workspace => workspaces::upload,
            "Copy a file or a folder into a workspace";
        POST "/workspaces/{workspace}/download" copy_from_workspace => workspaces::download,
            "Copy a file or a folder out of a workspace";

        POST "/files" upload_file => files::upload, "Put a file in the store";
        GET "/files" list_files => files::list, "List the store, the most recently used first";
        GET "/files/{file_id}" read_file => files::read, "Download a file from the store";
        DELETE "/files/{file_id}" delete_file => files::delete,
            "Delete a file from the store, unless an unfinished job needs it";

        GET "/lending" get_lending + for_dashboard => account::lending,
            "What this computer lends to members";
        POST "/lending/{change}" change_lending + for_dashboard => account::change_lending,
            "Switch lending on or off, or stop the members' jobs that run here";
        POST "/lending/blocked/{account}" block_member => account::block,
            "Refuse a member's jobs on this computer";
        DELETE "/lending/blocked/{account}" unblock_member => account::unblock,
            "Accept a blocked member's jobs again";
        GET "/here" list_jobs_here + for_dashboard => account::here,
            "List the jobs that run on this computer, with what members' jobs earn";
        GET "/credits" get_credits + for_dashboard => account::credits, "This account's credits";
        GET "/credits/history" get_credit_history + for_dashboard => account::history,
            "What this computer has earned and paid in each of some periods";
        GET "/receipts" list_receipts + for_dashboard => account::receipts,
            "List the receipts that this computer has signed, the newest first";
        GET "/receipts/export" export_receipts + for_dashboard => account::export_receipts,
            "Download every receipt with its proof, as JSON Lines";
    }
});

async fn document(_: Caller, _: Empty, (): ()) -> Answer<Value> {
    Ok(Json(openapi::document(&ROUTES)))
}

async fn status(caller: Caller, _: Empty, (): ()) -> Answer<NodeStatus> {
    Ok(Json(caller.ask(GetStatus).await?))
}
