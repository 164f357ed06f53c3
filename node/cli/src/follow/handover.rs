//! Waits for a `--via` hand-over, and suggests one for a long batch.

use api::ErrorKind;
use api::node::GetStatus;
use api::record::Relation;
use api::socket::CallError;
use api::via::{Await, State};
use protocol::handover::LIFETIME;
use protocol::hint;
use protocol::ids::JobId;
use protocol::role::Role;
use protocol::text::printable;

use crate::Context;
use crate::output::describe;

/// Waits until the holder has all of `job`, and says so. Returns whether it was cancelled first.
pub async fn await_transfer(cx: &Context, job: JobId) -> Result<bool, api::Error> {
    let via = cx.call_with(cx.connect().await?, Await { job }, |update| cx.show(update)).await;
    let via = via.map_err(|error| match error {
        CallError::Refused(refusal) => refusal,
        _ => ErrorKind::Node.because(error).with_hint(hint![format!(
            "the hand-over goes on when the node runs again, so do not repeat it: \
            `pitchin job {job}` shows how far it is"
        )]),
    })?;
    let (holder, days) = (printable(&via.holder), LIFETIME.as_secs() / 86_400);
    match via.state {
        State::Withdrawn => cx.warn(format!("{job} was cancelled before {holder} had it")),
        _ => cx.warn(format!(
            "{holder} has taken over {job}, so it is safe to close this computer. The results \
             come here when it is back, and wait for up to {days} days"
        )),
    }
    Ok(via.state == State::Withdrawn)
}

/// Says that a batch needs this computer, if another could take it.
pub async fn suggest(cx: &Context) -> Option<String> {
    let status = cx.connect().await.ok()?.call(GetStatus, |_| Ok(())).await.ok()?;
    let others = status.computers.iter().filter(|it| it.relation == Relation::Own && it.online);
    let others = others.filter(|it| status.role == Role::Full && it.role == Some(Role::Full));
    let roomiest = printable(&others.max_by_key(|it| it.free_disk_bytes)?.name);
    let typed = describe::command(std::slice::from_ref(&roomiest));
    Some(format!(
        "this batch needs this computer awake until it ends; with --via {typed}, {roomiest} would \
         take it over"
    ))
}
