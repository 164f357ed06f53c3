//! The calls about credits and receipts.

use jiff::Timestamp;
use protocol::ids::{AccountId, Blake3, CommunityId, JobId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calls;

calls! {
    Show = "credits.show" => Credits;
    Give = "credits.give" => Gift;
    GetHistory = "credits.history" => Vec<Period>;
    ListReceipts = "receipts.list" => Receipts;
    Export = "receipts.export" => Exported;
}

/// This account's credits.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Show {
    /// In this community only.
    pub community: Option<String>,
}

/// This account's balances, and what it has spent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Credits {
    /// In each community that it belongs to, or has left with a balance.
    pub communities: Vec<Account>,
    /// What this computer has paid for the jobs of each tag, the dearest first.
    pub tags: Vec<TagCost>,
    /// What an assistant may still spend from this computer today.
    pub assistant_left_today: f64,
}

/// This account in one community.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Account {
    /// The community's name.
    pub name: String,
    /// Its id.
    pub community_id: CommunityId,
    /// Counted income less counted payments.
    pub balance: f64,
    /// How far below zero it may spend.
    pub line: f64,
    /// The quotes of this computer's unfinished jobs.
    pub held: f64,
    /// The line and counted income, less all that is signed and held.
    pub available: f64,
    /// The dearest job that a lender would take now.
    pub largest_quote: f64,
}

/// What the jobs of one tag have cost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TagCost {
    /// The tag, or none for the jobs that had none.
    pub tag: Option<String>,
    /// In credits, over all communities.
    pub charged: f64,
    /// How many receipts.
    pub receipts: u64,
}

/// What this computer has earned and paid in each of some periods, by its receipts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetHistory {
    /// When each period starts, in order. It lasts until the next, and the last has no end.
    pub starts: Vec<Timestamp>,
}

/// What this computer has earned and paid in one period.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Period {
    /// When it starts.
    #[schemars(with = "String")]
    pub start: Timestamp,
    /// In credits, over all communities.
    pub earned: f64,
    /// The same.
    pub paid: f64,
}

/// Gives credits to a member. It cannot be undone.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Give {
    /// Whose credits.
    pub community: Option<String>,
    /// To whom.
    pub member: String,
    /// How many.
    pub credits: f64,
}

/// A gift that is on disk.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gift {
    /// The member's display name.
    pub to: String,
    /// How many credits.
    pub credits: f64,
    /// This account afterwards.
    pub community: Account,
}

/// The receipts that this computer has signed, the newest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListReceipts {
    /// The most to return. The node may return fewer, and then sets [`Receipts::more`].
    pub limit: usize,
}

/// A page of receipts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipts {
    /// The newest first.
    pub receipts: Vec<ListedReceipt>,
    /// Whether there are older ones.
    pub more: bool,
}

/// A receipt, with what only this computer knows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListedReceipt {
    /// What is signed.
    #[serde(flatten)]
    pub receipt: Receipt,
    /// Whether this computer paid, rather than earned.
    pub paid: bool,
    /// The other computer, as `member/computer`.
    pub with: String,
    /// The job, if it was this computer's.
    pub job_id: Option<JobId>,
    /// That job's tag.
    pub tag: Option<String>,
}

/// What both computers have signed. It is the same on each.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    /// Names it.
    pub receipt_id: Blake3,
    /// The community's name.
    pub community: String,
    /// Its id.
    pub community_id: CommunityId,
    /// The submitter's account.
    pub payer: AccountId,
    /// The submitter's peer id.
    pub payer_computer: String,
    /// The worker's account.
    pub payee: AccountId,
    /// The worker's peer id.
    pub payee_computer: String,
    /// In credits.
    pub charged: f64,
    /// The most that it could have been.
    pub quote: f64,
    /// The price of what was reserved.
    pub credits_per_minute: f64,
    /// The started seconds for which the command ran.
    pub seconds: u32,
    /// By the worker's clock.
    #[schemars(with = "Option<String>")]
    pub issued_at: Option<Timestamp>,
    /// A salted hash of the job.
    pub job_hash: Blake3,
    /// A salted hash of its result.
    pub result_hash: Blake3,
}

/// Sends every receipt as standard output, a line of JSON each, the oldest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Export;

/// See [`Export`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exported {
    /// How many lines.
    pub receipts: u64,
}
