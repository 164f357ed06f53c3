//! `/workspaces`.

use api::v1::{AttachRequest, CopyRequest, ExecRequest, ExecResult, WorkspaceRequest};
use api::workspaces::{Copied, Direction, Exec, Hold, List, Remove, Stop, Workspace, Workspaces};
use axum::Json;
use os::blocking;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Answer;
use crate::refusal::Refusal;
use crate::v1::shapes::{Empty, Switched, Upgrade};
use crate::v1::{Caller, command, frames};

#[derive(Deserialize, JsonSchema)]
pub struct Named {
    /// A workspace's name or id.
    workspace: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Target {
    /// A workspace's name or id, a running job's id, or `last`.
    workspace: String,
}

pub async fn start(
    caller: Caller,
    _: Empty,
    Json(request): Json<WorkspaceRequest>,
) -> Answer<Workspace> {
    let start = blocking::run(move || request.into_start()).await?;
    caller.ask(start).await.map(Json).map_err(Refusal::by_worker)
}

pub async fn list(caller: Caller, _: Empty, (): ()) -> Answer<Workspaces> {
    Ok(Json(caller.ask(List).await?))
}

pub async fn stop(caller: Caller, Named { workspace }: Named, (): ()) -> Answer<Workspace> {
    caller.ask(Stop { workspace }).await.map(Json).map_err(Refusal::by_worker)
}

pub async fn remove(caller: Caller, Named { workspace }: Named, (): ()) -> Answer<Workspace> {
    caller.ask(Remove { workspace }).await.map(Json).map_err(Refusal::by_worker)
}

pub async fn exec(
    caller: Caller,
    target: Target,
    Json(request): Json<ExecRequest>,
) -> Answer<ExecResult> {
    let (command, stdin) = request.into_parts();
    let call = Exec { target: target.workspace, command };
    let (entered, stream) = caller.open(call).await.map_err(Refusal::by_worker)?;
    Ok(Json(command::run(entered, stream, stdin).await))
}

pub async fn attach(
    caller: Caller,
    target: Target,
    Upgrade(Json(request), upgrade): Upgrade<Json<AttachRequest>>,
) -> Result<Switched, Refusal> {
    let call = Exec { target: target.workspace, command: request.into() };
    let (entered, stream) = caller.open(call).await.map_err(Refusal::by_worker)?;
    tokio::spawn(frames::attach(upgrade, entered, stream));
    Ok(Switched)
}

pub async fn hold(
    caller: Caller,
    target: Target,
    Upgrade((), upgrade): Upgrade<()>,
) -> Result<Switched, Refusal> {
    let call = Hold { target: target.workspace };
    let (_, held) = caller.open(call).await.map_err(Refusal::by_worker)?;
    tokio::spawn(frames::hold(upgrade, held));
    Ok(Switched)
}

pub async fn upload(
    caller: Caller,
    target: Target,
    Json(request): Json<CopyRequest>,
) -> Answer<Copied> {
    let call = request.into_call(target.workspace, Direction::Upload)?;
    caller.ask(call).await.map(Json).map_err(Refusal::by_worker)
}

pub async fn download(
    caller: Caller,
    target: Target,
    Json(request): Json<CopyRequest>,
) -> Answer<Copied> {
    let call = request.into_call(target.workspace, Direction::Download)?;
    caller.ask(call).await.map(Json).map_err(Refusal::by_worker)
}
