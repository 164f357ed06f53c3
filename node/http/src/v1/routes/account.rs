//! `/lending`, `/here`, `/credits` and `/receipts`.

use api::community::{Block, GetLending, Lending, Reclaim, SetLending};
use api::credits::{Credits, Export, GetHistory, ListReceipts, Period, Receipts, Show};
use api::here::{self, JobsHere};
use axum::Json;
use jiff::Timestamp;
use protocol::ids::AccountId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, MAX_PAGE, USUAL_PAGE};
use crate::refusal::Refusal;
use crate::v1::Caller;
use crate::v1::download::{self, Download, Log};
use crate::v1::shapes::Empty;

#[derive(Deserialize, JsonSchema)]
pub struct Changing {
    /// `off` lets the members' jobs that run here finish, and `reclaim` stops them.
    change: Change,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Change {
    On,
    Off,
    Reclaim,
}

#[derive(Deserialize, JsonSchema)]
pub struct Blocking {
    /// The member's account.
    account: AccountId,
    /// Also stop that member's running jobs, which are then not paid for.
    #[serde(default)]
    now: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct Blocked {
    /// The member's account.
    account: AccountId,
}

#[derive(Deserialize, JsonSchema)]
pub struct Periods {
    /// When each period starts: times in RFC 3339, the oldest first, with commas between.
    starts: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Page {
    /// The most to return: 100 by default.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
}

/// Each period lasts until the next, and the last has no end.
#[derive(Serialize, JsonSchema)]
pub struct CreditHistory {
    periods: Vec<Period>,
}

pub async fn lending(caller: Caller, _: Empty, (): ()) -> Answer<Lending> {
    Ok(Json(caller.ask(GetLending).await?))
}

pub async fn change_lending(
    caller: Caller,
    Changing { change }: Changing,
    (): (),
) -> Answer<Lending> {
    Ok(Json(match change {
        Change::On => caller.ask(SetLending { enabled: true }).await?,
        Change::Off => caller.ask(SetLending { enabled: false }).await?,
        Change::Reclaim => {
            caller.ask(Reclaim).await?;
            caller.ask(GetLending).await?
        }
    }))
}

pub async fn block(caller: Caller, Blocking { account, now }: Blocking, (): ()) -> Answer<Lending> {
    Ok(Json(caller.ask(Block { account, blocked: true, now }).await?))
}

pub async fn unblock(caller: Caller, Blocked { account }: Blocked, (): ()) -> Answer<Lending> {
    Ok(Json(caller.ask(Block { account, blocked: false, now: false }).await?))
}

pub async fn here(caller: Caller, _: Empty, (): ()) -> Answer<JobsHere> {
    Ok(Json(caller.ask(here::List).await?))
}

pub async fn credits(caller: Caller, _: Empty, (): ()) -> Answer<Credits> {
    Ok(Json(caller.ask(Show { community: None }).await?))
}

pub async fn history(caller: Caller, Periods { starts }: Periods, (): ()) -> Answer<CreditHistory> {
    let starts: Result<Vec<_>, _> = starts.split(',').map(str::parse::<Timestamp>).collect();
    let starts = starts.map_err(|error| api::schema::refusal(format!("`starts`: {error}")))?;
    Ok(Json(CreditHistory { periods: caller.ask(GetHistory { starts }).await? }))
}

pub async fn receipts(caller: Caller, Page { limit }: Page, (): ()) -> Answer<Receipts> {
    Ok(Json(caller.ask(ListReceipts { limit: limit.unwrap_or(USUAL_PAGE) }).await?))
}

pub async fn export_receipts(caller: Caller, _: Empty, (): ()) -> Result<Download, Refusal> {
    let body = download::relay(&caller, Export, Log::Stdout, 0).await?;
    Ok(Download { name: "receipts.jsonl".into(), size: None, body })
}
