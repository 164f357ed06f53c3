//! Founds, joins, lists and manages communities.

mod credits;
mod lending;
mod stewards;

use std::sync::Arc;
use std::time::Duration;

use api::community::{
    Ban, Communities, Community, Create, FindAccount, Invitation, Invite, Invited, Join, Leave,
    List, ListMembers, Member, Members, Revoke, Revoked, SetLine,
};
use api::{Error, ErrorKind, Updates};
use jiff::Timestamp;
use os::random;
use parking_lot::RwLock;
use protocol::accounting::{Accounts, MAX_COMMUNITIES};
use protocol::community;
use protocol::community::invitation::Ticket;
use protocol::community::{
    ChangeError, DEFAULT_LINE, MAX_LINE, MAX_MEMBERS, Signer, Standing, invitation,
};
use protocol::credits::Credits;
use protocol::hint;
use protocol::hint::{Action, Param};
use protocol::ids::{AccountId, CommunityId};
use protocol::keyring::Name;
use protocol::text::printable;
use store::home::Home;
use store::settings::Settings;
use tokio::time::{Instant, sleep};

use crate::daemon::CurrentDaemon;
use crate::health::{Health, reach_note};
use crate::membership::unix_time;

const LONGEST_INVITATION: Duration = Duration::from_hours(365 * 24);
/// How long a join waits for the lenders' listings, so that the newcomer's first job finds them.
const AWAIT_LENDERS: Duration = Duration::from_secs(2);

/// Answers the calls about communities, credits and lending.
#[derive(Clone)]
pub(crate) struct CommunityService {
    pub home: Home,
    pub settings: Arc<RwLock<Settings>>,
    pub daemon: CurrentDaemon,
    pub health: Arc<Health>,
}

impl CommunityService {
    pub(crate) async fn create_community(
        &self,
        call: Create,
        _: &Updates,
    ) -> Result<Community, Error> {
        self.daemon.get().mesh.check_full()?;
        let (name, steward) = (name(call.name)?, self.display_name(call.display_name)?);
        if self.accounts(|accounts| {
            accounts.active().any(|it| it.charter().name.matches(name.as_str()))
        }) {
            return Err(ErrorKind::Conflict
                .because(format_args!("you are in a community called {name} already"))
                .with_hint(hint!["choose another name"]));
        }
        self.daemon.get().communities.go_online().await?;
        let found = |accounts: &mut Accounts| {
            let founded =
                community::Community::found(accounts.me(), name, &steward, random::bytes())
                    .map_err(refused)?;
            let full =
                format!("this computer holds {MAX_COMMUNITIES} communities, which is the limit");
            accounts
                .adopt(&founded)
                .then(|| describe(accounts, &founded))
                .ok_or(ErrorKind::Community.because(full))
        };
        self.update(found).await
    }

    pub(crate) async fn invite(&self, call: Invite, _: &Updates) -> Result<Invited, Error> {
        let (line, uses) = (call.line.map_or(Ok(DEFAULT_LINE), line)?, call.uses.unwrap_or(1));
        if call.uses.is_some() && call.line.is_none() {
            let why = "an invitation with several uses needs an explicit line, because whoever has \
                 the ticket gets that line once for each use";
            return Err(ErrorKind::Usage.because(why).with_hint(hint![
                "add ",
                Param::Line,
                ", where 0 risks nothing"
            ]));
        } else if !(1..=MAX_MEMBERS).contains(&(uses as usize)) {
            return Err(
                ErrorKind::Usage.because(format_args!("an invitation has 1 to {MAX_MEMBERS} uses"))
            );
        } else if call.expires_in.is_zero() || call.expires_in > LONGEST_INVITATION {
            return Err(ErrorKind::Usage
                .because("an invitation's lifetime must be more than 0 and at most 365d"));
        }
        self.update(|accounts| {
            let (community, me) = (choose(accounts, call.community.as_deref())?, accounts.me());
            if !call.returning && !community.is_steward(me) {
                return Err(refused(ChangeError::NotSteward));
            }
            let (id, issuer, addresses) =
                (community.id(), me.party().computer, me.addresses.clone());
            let (name, ticket) = (
                community.charter().name.to_string(),
                Ticket { community: id, issuer, secret: random::bytes(), addresses },
            );
            let expires_at = unix_time().saturating_add_unsigned(call.expires_in.as_secs().max(1));
            let invitation = (!call.returning).then_some(invitation::Invitation {
                community: id,
                id: ticket.id(),
                line,
                expires_at,
                uses,
            });
            if let Some(invitation) = invitation.clone() {
                accounts
                    .invite(invitation, unix_time())
                    .map_err(|full| ErrorKind::Conflict.caused_by(full))?;
            }
            let invitation = invitation.as_ref().map(describe_invitation);
            let note = reach_note(&ticket.addresses, self.daemon.get().mesh.port_mapping());
            Ok(Invited { community: name, ticket: ticket.to_string(), invitation, note })
        })
        .await
    }

    pub(crate) async fn revoke(&self, call: Revoke, _: &Updates) -> Result<Revoked, Error> {
        let ticket = call
            .invitation
            .as_deref()
            .and_then(Ticket::find)
            .transpose()
            .map_err(|error| ErrorKind::Usage.caused_by(error))?;
        let prefix =
            ticket.as_ref().map(|it| it.id().to_string()).or(call.invitation).unwrap_or_default();
        let community = ticket.map(|it| it.community.to_string()).or(call.community);
        self.update(|accounts| {
            let open =
                accounts.invitations(choose(accounts, community.as_deref())?.id(), unix_time());
            let ids: Vec<_> =
                open.map(|it| it.id).filter(|id| id.to_string().starts_with(&prefix)).collect();
            if ids.is_empty() && !prefix.is_empty() {
                return Err(ErrorKind::NotFound
                    .because("this computer has no open invitation that matches")
                    .with_hint(hint![
                        Action::ListCommunities,
                        " lists them, on the computer that made them"
                    ]));
            }
            ids.iter().for_each(|id| accounts.revoke(*id));
            Ok(Revoked { revoked: ids.iter().map(|id| format!("{id:.8}")).collect() })
        })
        .await
    }

    pub(crate) async fn join_community(&self, call: Join, _: &Updates) -> Result<Community, Error> {
        self.daemon.get().mesh.check_full()?;
        let ticket = Ticket::find(&call.ticket)
            .ok_or(ErrorKind::Usage.because("that is no invitation to a community"))?;
        let (ticket, daemon) =
            (ticket.map_err(|error| ErrorKind::Community.caused_by(error))?, self.daemon.get());
        if !self.accounts(|accounts| accounts.active().any(|it| it.id() == ticket.community)) {
            let joining = daemon.communities.join(&ticket, self.display_name(call.display_name)?);
            joining.await.map_err(|error| ErrorKind::Community.caused_by(error))?;
        }
        daemon.submitting.look_at_market();
        let deadline = Instant::now() + AWAIT_LENDERS;
        let is_unheard = || {
            daemon.submitting.inspect(|machine, _| {
                machine.fleet().values().any(|it| it.lender.is_some() && it.profile.is_none())
            })
        };
        while is_unheard() && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
        self.accounts(|accounts| {
            Ok(describe(accounts, choose(accounts, Some(&ticket.community.to_string()))?))
        })
    }

    pub(crate) async fn list_communities(
        &self,
        _: List,
        _: &Updates,
    ) -> Result<Communities, Error> {
        let mut communities: Vec<_> = self
            .accounts(|accounts| accounts.communities().map(|it| describe(accounts, it)).collect());
        communities.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Communities { communities })
    }

    pub(crate) async fn list_members(
        &self,
        call: ListMembers,
        _: &Updates,
    ) -> Result<Members, Error> {
        self.daemon.get().communities.settle().await;
        self.accounts(|accounts| {
            let community = choose(accounts, call.community.as_deref())?;
            let mut members: Vec<_> =
                community.members().keys().map(|id| member(accounts, community, *id)).collect();
            members.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(Members { community: community.charter().name.to_string(), members })
        })
    }

    pub(crate) async fn set_line(&self, call: SetLine, _: &Updates) -> Result<Member, Error> {
        let line = line(call.line)?;
        self.change_member(call.community, &call.member, |it, me, account| {
            it.set_line(me, account, line)
        })
        .await
    }

    pub(crate) async fn ban(&self, call: Ban, _: &Updates) -> Result<Member, Error> {
        self.change_member(call.community, &call.member, |it, me, account| {
            it.set_banned(me, account, !call.lift)
        })
        .await
    }

    pub(crate) async fn leave(&self, call: Leave, _: &Updates) -> Result<Community, Error> {
        let id = self.accounts(|accounts| {
            choose(accounts, call.community.as_deref()).map(community::Community::id)
        })?;
        let daemon = self.daemon.get();
        if daemon.submitting.inspect(|machine, _| machine.held(id)) > Credits::ZERO
            || daemon.lent().0.jobs > 0
        {
            return Err(ErrorKind::Conflict.because("paid jobs are under way").with_hint(hint![
                "wait for them, or end them with ",
                Action::Cancel,
                " and ",
                Action::Reclaim
            ]));
        }
        self.update(|accounts| {
            accounts.change(id, |it, me| it.leave(me)).transpose().map_err(refused)
        })
        .await?;
        self.describe_settled(id).await
    }

    pub(crate) async fn find_account(
        &self,
        call: FindAccount,
        _: &Updates,
    ) -> Result<AccountId, Error> {
        if let Ok(account) = call.member.parse() {
            return Ok(account);
        }
        self.accounts(|accounts| match &call.community {
            Some(name) => find([choose(accounts, Some(name))?], &call.member),
            None => find(accounts.communities(), &call.member),
        })
    }

    /// Changes one membership, as the steward.
    async fn change_member(
        &self,
        community: Option<String>,
        name: &str,
        change: impl FnOnce(&mut community::Community, &Signer, AccountId) -> Result<(), ChangeError>,
    ) -> Result<Member, Error> {
        let (id, account) =
            self.accounts(|accounts| choose_member(accounts, community.as_deref(), name))?;
        self.update(|accounts| {
            accounts.change(id, |it, me| change(it, me, account)).transpose().map_err(refused)
        })
        .await?;
        self.accounts(|accounts| {
            Ok(member(accounts, choose(accounts, Some(&id.to_string()))?, account))
        })
    }

    pub(crate) fn accounts<T>(&self, read: impl FnOnce(&Accounts) -> T) -> T {
        self.daemon.get().communities.read(read)
    }

    /// Changes the accounting records. Returns once the change is on disk, and placement takes it
    /// into account.
    pub(crate) async fn update<T>(
        &self,
        change: impl FnOnce(&mut Accounts) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let daemon = self.daemon.get();
        let result = daemon.communities.update(change).await.map_err(|cause| {
            ErrorKind::Node.because(format_args!(
                "cannot write to pitchin's home: {cause}; the change is made as soon as it can be, unless the node stops first"
            ))
        })?;
        daemon.submitting.look_at_market();
        result
    }

    fn display_name(&self, stated: Option<String>) -> Result<Name, Error> {
        stated.map_or_else(|| Ok(Name::nearest(&self.settings.read().name)), name)
    }
}

/// The community that `stated` names, or the only one if nothing is stated.
pub(crate) fn choose<'a>(
    accounts: &'a Accounts,
    stated: Option<&str>,
) -> Result<&'a community::Community, Error> {
    let is_meant = |it: &&community::Community| {
        stated.is_none_or(|text| {
            it.charter().name.matches(text)
                || (text.len() >= 8 && it.id().to_string().starts_with(text))
        })
    };
    let mut meant: Vec<_> = accounts.active().filter(is_meant).collect();
    if meant.is_empty() {
        meant.extend(accounts.communities().filter(is_meant));
    }
    let all = accounts.communities().map(|it| format!("{} ({:.8})", it.charter().name, it.id()));
    let all = all.collect::<Vec<_>>().join(", ");
    match (&meant[..], stated) {
        ([only], _) => Ok(only),
        _ if all.is_empty() => {
            Err(ErrorKind::NotFound.because("you are in no community").with_hint(hint![
                "create one with ",
                Action::CreateCommunity,
                ", or use ",
                Action::Join,
                " with an invitation"
            ]))
        }
        ([], Some(text)) => Err(ErrorKind::NotFound
            .because(format_args!("no community is called {text:?}"))
            .with_hint(hint![format!("yours are {all}")])),
        _ => Err(ErrorKind::Usage
            .because(format_args!("you are in several communities: {all}"))
            .with_hint(hint!["choose one with ", Param::Community, " and its name or id"])),
    }
}

pub(crate) fn choose_member(
    accounts: &Accounts,
    community: Option<&str>,
    name: &str,
) -> Result<(CommunityId, AccountId), Error> {
    let community = choose(accounts, community)?;
    Ok((community.id(), find([community], name)?))
}

fn find<'a>(
    communities: impl IntoIterator<Item = &'a community::Community>,
    name: &str,
) -> Result<AccountId, Error> {
    let found: std::collections::BTreeSet<_> =
        communities.into_iter().flat_map(|it| it.find(name)).collect();
    match Vec::from_iter(found)[..] {
        [only] => Ok(only),
        [] => Err(ErrorKind::NotFound
            .because(format_args!("no member is called {name:?}"))
            .with_hint(hint![Action::ListMembers, " lists them"])),
        _ => Err(ErrorKind::Usage
            .because(format_args!("several members are called {}", printable(name)))
            .with_hint(hint!["name one by the account that ", Action::ListMembers, " shows"])),
    }
}

pub(crate) fn name_in(community: &community::Community, account: AccountId) -> String {
    community.members().get(&account).map(|it| it.name.to_string()).unwrap_or_default()
}

fn describe(accounts: &Accounts, community: &community::Community) -> Community {
    let (me, stewards) = (accounts.account(), community.stewards());
    let names: Vec<_> = stewards.iter().map(|it| name_in(community, *it)).collect();
    Community {
        name: community.charter().name.to_string(),
        community_id: community.id(),
        steward: names.first().cloned().unwrap_or_default(),
        stewards: names,
        is_steward: stewards.contains(&me),
        display_name: name_in(community, me),
        standing: community.standing(me).unwrap_or(Standing::Left),
        line: community.line(me).to_number(),
        balance: community.ledger().balance(me).to_number(),
        members: community.size(),
        lenders: community
            .computers()
            .filter(|(it, card)| it.account != me && card.lends.is_some())
            .count(),
        invitations: accounts
            .invitations(community.id(), unix_time())
            .map(describe_invitation)
            .collect(),
    }
}

fn describe_invitation(invitation: &invitation::Invitation) -> Invitation {
    Invitation {
        invitation_id: format!("{:.8}", invitation.id),
        line: invitation.line.to_number(),
        uses: invitation.uses,
        expires_at: Timestamp::from_second(invitation.expires_at).unwrap_or(Timestamp::MAX),
    }
}

fn member(accounts: &Accounts, community: &community::Community, account: AccountId) -> Member {
    let frozen = community.frozen().iter().filter(|party| party.account == account);
    Member {
        name: name_in(community, account),
        account,
        is_self: account == accounts.account(),
        is_steward: community.stewards().contains(&account),
        standing: community.standing(account).unwrap_or(Standing::Left),
        balance: community.ledger().balance(account).to_number(),
        line: community.line(account).to_number(),
        parked: community.ledger().paid_by(account).parked().to_number(),
        frozen: frozen.map(|party| community.name_of(*party)).collect(),
    }
}

fn name(text: String) -> Result<Name, Error> {
    Name::try_from(text.clone()).map_err(|error| {
        ErrorKind::Usage.because(format_args!("{text:?} is not a valid name: {error}"))
    })
}

fn line(credits: f64) -> Result<Credits, Error> {
    let line = Credits::from_number(credits).filter(|line| *line <= MAX_LINE);
    line.ok_or_else(|| ErrorKind::Usage.because(format_args!("a line is 0 to {MAX_LINE} credits")))
}

fn refused(error: ChangeError) -> Error {
    ErrorKind::Community.caused_by(error)
}
