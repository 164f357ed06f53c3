//! What the commands say about `--via`, and about work that would be better off with it.

use api::ErrorKind;
use api::node::GetStatus;
use api::record::Relation;
use api::socket::CallError;
use api::via::{Await, State, Via};
use protocol::handover::LIFETIME;
use protocol::ids::JobId;
use protocol::text::printable;

use super::Context;

/// Stays until the holder has all of `job`, and says so. Returns whether it was cancelled first.
pub async fn see_off(cx: &Context, job: JobId) -> Result<bool, api::Error> {
    let via = cx.call_with(cx.connect().await?, Await { job }, |update| cx.show(update)).await;
    let via = via.map_err(|error| match error {
        CallError::Refused(refusal) => refusal,
        _ => ErrorKind::Node.because(format!(
            "{error}\nThe hand-over goes on when the node runs again, so do not repeat it: \
             `pitchin job {job}` shows how far it is."
        )),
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

/// Who has it, and where its results are.
pub fn describe(via: &Via) -> String {
    let (holder, origin) = (printable(&via.holder), printable(&via.origin));
    let mut text = match via.state {
        State::Sending => format!("{holder}, which does not have all of it yet; keep {origin} on"),
        State::Withdrawn => format!("{holder}, which never started it"),
        State::Held => format!("{holder}, for {origin}"),
        State::Uncollected => format!("{holder}, where results wait for {origin}"),
        State::Collected => format!("{holder}; {origin} has the results"),
        State::Expired | State::Lost => holder,
    };
    text.extend(via.problem.iter().map(|problem| format!("\n{problem}")));
    text
}

/// A line for the end of a job whose results are still on its holder.
pub fn whereabouts(via: Option<&Via>) -> Option<String> {
    let via = via.filter(|via| via.state == State::Uncollected)?;
    Some(format!("Its results wait on {} for {}.", printable(&via.holder), printable(&via.origin)))
}

/// Says that a batch needs this computer, if another could take it.
pub async fn suggest(cx: &Context) -> Option<String> {
    let status = cx.connect().await.ok()?.call(GetStatus, |_| Ok(())).await.ok()?;
    let others = status.computers.iter().filter(|it| it.relation == Relation::Own && it.online);
    let roomiest = printable(&others.max_by_key(|it| it.free_disk_bytes)?.name);
    let typed = super::describe::command(std::slice::from_ref(&roomiest));
    Some(format!(
        "this batch needs this computer awake until it ends; with --via {typed}, {roomiest} would \
         take it over"
    ))
}
