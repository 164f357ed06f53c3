//! Shows and switches lending.

use api::community::{GetLending, Lending, Named, Reclaim, SetLending, Unpaid};
use api::{Error, Updates};
use os::blocking;
use protocol::hint::Notice;
use protocol::ids::AccountId;
use store::settings;
use store::settings::Key;

use super::CommunityService;

impl CommunityService {
    pub(crate) async fn lending(&self, _: GetLending, _: &Updates) -> Result<Lending, Error> {
        let (rules, (lent, owner_load)) =
            (self.settings.read().lend.clone(), self.daemon.get().lent());
        let on_battery = blocking::run(os::on_battery).await;
        Ok(self.accounts(|accounts| {
            let named = |account: AccountId| {
                let membership = accounts.communities().find_map(|it| it.members().get(&account));
                Named { account, name: membership.map(|it| it.name.to_string()) }
            };
            let unpaid = accounts.debtors().filter_map(|(id, account, credits)| {
                let community = accounts.community(id)?.charter().name.to_string();
                Some(Unpaid { member: named(account), community, credits: credits.to_number() })
            });
            Lending {
                enabled: rules.enabled,
                paused: lent.pause.filter(|_| rules.enabled).map(|pause| Notice::of(&pause)),
                communities: accounts.active().map(|it| it.charter().name.to_string()).collect(),
                cpus: lent.capacity.cpus.as_cores(),
                memory_bytes: lent.capacity.memory.0,
                disk_bytes: lent.capacity.disk.0,
                jobs: lent.jobs,
                lent_cpus: lent.reserved.cpus.as_cores(),
                owner_load,
                on_battery,
                host_image: rules.host_image,
                blocked: rules.blocked.iter().copied().map(named).collect(),
                unpaid: unpaid.collect(),
            }
        }))
    }

    pub(crate) async fn set_lending(
        &self,
        SetLending { enabled }: SetLending,
        updates: &Updates,
    ) -> Result<Lending, Error> {
        let (home, key) = (self.home.clone(), Key::named("lend.enabled")?);
        blocking::run(move || settings::set(&home, key, &enabled.to_string())).await?;
        self.daemon.get().reload().await?;
        self.lending(GetLending, updates).await
    }

    pub(crate) async fn reclaim(&self, _: Reclaim, _: &Updates) -> Result<(), Error> {
        self.daemon.get().reclaim();
        Ok(())
    }
}
