//! The calls about communities and lending. A `community` is a name or the start of an id, and may
//! be left out where there is only one. A `member` is a name or the start of an account's id.

use std::time::Duration;

use jiff::Timestamp;
use protocol::community::Standing;
use protocol::hint::Notice;
use protocol::ids::{AccountId, CommunityId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calls;

calls! {
    Create = "community.create" => Community;
    Invite = "community.invite" => Invited;
    Revoke = "community.revoke" => Revoked;
    Join = "community.join" => Community;
    List = "community.list" => Communities;
    ListMembers = "community.members" => Members;
    SetLine = "community.line" => Member;
    Ban = "community.ban" => Member;
    AddSteward = "community.steward.add" => Community;
    RemoveSteward = "community.steward.remove" => Community;
    Forgive = "community.forgive" => Forgiven;
    Leave = "community.leave" => Community;
    FindAccount = "community.find" => AccountId;
    GetLending = "lend.status" => Lending;
    SetLending = "lend.set" => Lending;
    Block = "lend.block" => Lending;
    Reclaim = "lend.reclaim" => ();
}

/// Founds a community, with this account as its steward.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Create {
    /// What it is called.
    pub name: String,
    /// What members call the steward. Unstated: this computer's name.
    pub display_name: Option<String>,
}

/// Makes an invitation, which only this computer can redeem.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Invite {
    /// To which.
    pub community: Option<String>,
    /// In credits. Unstated: the usual one.
    pub line: Option<f64>,
    /// How long it is good for.
    pub expires_in: Duration,
    /// How many accounts it admits. More than one needs a stated line.
    pub uses: Option<u32>,
    /// Whether it is only for an account that is a member already, and has lost its computers.
    pub returning: bool,
}

/// An invitation that is on disk.
#[derive(Serialize, Deserialize)]
pub struct Invited {
    /// The community's name.
    pub community: String,
    /// For `pitchin join`.
    pub ticket: String,
    /// The invitation, unless the ticket admits nobody new.
    #[serde(flatten)]
    pub invitation: Option<Invitation>,
    /// Set if the ticket does not work from everywhere.
    pub note: Option<String>,
}

/// An invitation that can still be used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    /// Names it to `revoke`.
    pub invitation_id: String,
    /// What each newcomer is granted.
    pub line: f64,
    /// How many more accounts it admits.
    pub uses: u32,
    /// By this computer's clock.
    pub expires_at: Timestamp,
}

/// Ends invitations that were made on this computer.
#[derive(Clone, Serialize, Deserialize)]
pub struct Revoke {
    /// To which.
    pub community: Option<String>,
    /// A ticket, or the start of an invitation's id. Unstated: all.
    pub invitation: Option<String>,
}

/// The invitations that were ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Revoked {
    /// Their ids.
    pub revoked: Vec<String>,
}

/// Redeems an invitation for the whole account.
#[derive(Clone, Serialize, Deserialize)]
pub struct Join {
    /// However it was pasted.
    pub ticket: String,
    /// What members call this account. Unstated: this computer's name.
    pub display_name: Option<String>,
}

/// The communities that this account has joined.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct List;

/// See [`List`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Communities {
    /// By name.
    pub communities: Vec<Community>,
}

/// One community.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Community {
    /// What it is called.
    pub name: String,
    /// Its id.
    pub community_id: CommunityId,
    /// What its members call the most senior steward.
    pub steward: String,
    /// What they call each steward, the most senior first.
    pub stewards: Vec<String>,
    /// Whether this account is one of them.
    pub is_steward: bool,
    /// What they call this account.
    pub display_name: String,
    /// Where this account stands.
    pub standing: Standing,
    /// This account's line.
    pub line: f64,
    /// This account's balance, which is negative if it is in debt.
    pub balance: f64,
    /// How many accounts belong.
    pub members: usize,
    /// How many computers of other accounts lend.
    pub lenders: usize,
    /// The invitations that this computer can still redeem.
    pub invitations: Vec<Invitation>,
}

/// The accounts that have joined a community.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListMembers {
    /// Which.
    pub community: Option<String>,
}

/// See [`ListMembers`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Members {
    /// The community's name.
    pub community: String,
    /// By name.
    pub members: Vec<Member>,
}

/// One account, as this node sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Its display name.
    pub name: String,
    /// Its id.
    pub account: AccountId,
    /// Whether it is this one.
    pub is_self: bool,
    /// Whether it is a steward.
    pub is_steward: bool,
    /// Where it stands.
    pub standing: Standing,
    /// Counted income less counted payments.
    pub balance: f64,
    /// How far below zero it may spend.
    pub line: f64,
    /// What it has signed beyond what counts.
    pub parked: f64,
    /// Its computers that have signed tallies which contradict each other.
    pub frozen: Vec<String>,
}

/// Changes a member's line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SetLine {
    /// In which.
    pub community: Option<String>,
    /// Whose.
    pub member: String,
    /// In credits.
    pub line: f64,
}

/// Shuts a member out, and changes the community's key.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ban {
    /// From which.
    pub community: Option<String>,
    /// Whom.
    pub member: String,
    /// Whether to undo a ban instead.
    pub lift: bool,
}

/// Makes a member a steward.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AddSteward {
    pub community: Option<String>,
    pub member: String,
}

/// Ends the stewardship of this account, or of a junior steward. It stays a member.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RemoveSteward {
    pub community: Option<String>,
    pub member: String,
}

/// Moves the debt of an account that has left or is banned to this one, which is a steward.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Forgive {
    pub community: Option<String>,
    pub member: String,
}

/// See [`Forgive`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Forgiven {
    /// The debt that was moved, or 0 if there was none.
    pub credits: f64,
    /// The former member, afterwards.
    pub member: Member,
    /// This account, afterwards.
    pub steward: Member,
}

/// Takes this account out. Its balance stays.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Leave {
    /// Of which.
    pub community: Option<String>,
}

/// The account that a name means, in whichever community has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FindAccount {
    /// In this one only.
    pub community: Option<String>,
    /// Which.
    pub member: String,
}

/// What this computer does for members.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetLending;

/// What this computer lends to members.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lending {
    /// Whether lending is on.
    pub enabled: bool,
    /// Why it takes no job now, though it is on.
    pub paused: Option<Notice>,
    /// The communities that it would lend to.
    pub communities: Vec<String>,
    /// The most cores that it lends.
    pub cpus: f64,
    /// The most memory.
    pub memory_bytes: u64,
    /// The most disk.
    pub disk_bytes: u64,
    /// The most GPUs.
    #[serde(default)]
    pub gpus: u32,
    /// What each GPU earns, in credits a minute.
    #[serde(default)]
    pub gpu_credits_per_minute: f64,
    /// When it lends, by its local clock. Null means always.
    pub hours: Option<String>,
    /// The seconds until its present lending hours end, if they have begun and do end.
    pub hours_left_sec: Option<u64>,
    /// How many members' jobs it has now.
    pub jobs: usize,
    /// The cores that they have reserved.
    pub lent_cpus: f64,
    /// The owner's load in percent of all cores, if that is known.
    pub owner_load: Option<u32>,
    /// Whether the computer runs on its battery, if that is known.
    pub on_battery: Option<bool>,
    /// Whether it lends the `host` image.
    pub host_image: bool,
    /// The accounts that it refuses.
    pub blocked: Vec<Named>,
    /// The accounts that have left work unpaid here.
    pub unpaid: Vec<Unpaid>,
}

/// An account.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Named {
    /// Its id.
    pub account: AccountId,
    /// Its display name, if it is a member anywhere.
    pub name: Option<String>,
}

/// One account's unpaid work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unpaid {
    /// Whose.
    #[serde(flatten)]
    pub member: Named,
    /// In which community.
    pub community: String,
    /// What it is worth.
    pub credits: f64,
}

/// Changes the setting `lend.enabled`. Members' jobs that run here may finish.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SetLending {
    /// Its new value.
    pub enabled: bool,
}

/// Adds an account to the setting `lend.blocked`, or takes it out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Block {
    /// Whose jobs.
    pub account: AccountId,
    /// Whether they are refused from now on.
    pub blocked: bool,
    /// Whether those that run here are stopped too. They then cost nothing.
    pub now: bool,
}

/// Stops the members' jobs that run here. They cost nothing, and their submitters place them again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reclaim;
