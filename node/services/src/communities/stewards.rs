//! Answers the calls that change a community's stewards or forgive a debt.

use api::community::{AddSteward, Community, Forgive, Forgiven, RemoveSteward};
use api::{Error, Updates};
use protocol::community::{self, ChangeError, Signer};
use protocol::ids::{AccountId, CommunityId};

use super::{CommunityService, choose, choose_member, describe, member, refused};

impl CommunityService {
    pub(crate) async fn add_steward(
        &self,
        call: AddSteward,
        _: &Updates,
    ) -> Result<Community, Error> {
        self.change_stewards(call.community, &call.member, community::Community::appoint).await
    }

    pub(crate) async fn remove_steward(
        &self,
        call: RemoveSteward,
        _: &Updates,
    ) -> Result<Community, Error> {
        let remove = community::Community::remove_steward;
        self.change_stewards(call.community, &call.member, remove).await
    }

    pub(crate) async fn forgive(&self, call: Forgive, _: &Updates) -> Result<Forgiven, Error> {
        let (id, account) = self.accounts(|accounts| {
            choose_member(accounts, call.community.as_deref(), &call.member)
        })?;
        let daemon = self.daemon.get();
        daemon.communities.settle().await;
        let held = daemon.submitting.inspect(|machine, _| machine.held(id));
        self.update(|accounts| {
            let debt = accounts.change(id, |it, me| it.forgive(me, account, held));
            let debt = debt.transpose().map_err(refused)?.unwrap_or_default();
            let community = choose(accounts, Some(&id.to_string()))?;
            Ok(Forgiven {
                credits: debt.to_number(),
                member: member(accounts, community, account),
                steward: member(accounts, community, accounts.account()),
            })
        })
        .await
    }

    /// The community `id`, with every payment counted that can be.
    pub(super) async fn describe_settled(&self, id: CommunityId) -> Result<Community, Error> {
        self.daemon.get().communities.settle().await;
        self.accounts(|accounts| Ok(describe(accounts, choose(accounts, Some(&id.to_string()))?)))
    }

    async fn change_stewards(
        &self,
        community: Option<String>,
        name: &str,
        change: fn(&mut community::Community, &Signer, AccountId) -> Result<(), ChangeError>,
    ) -> Result<Community, Error> {
        let (id, account) =
            self.accounts(|accounts| choose_member(accounts, community.as_deref(), name))?;
        self.update(|accounts| {
            accounts.change(id, |it, me| change(it, me, account)).transpose().map_err(refused)
        })
        .await?;
        self.describe_settled(id).await
    }
}
