//! Shows and switches lending.

use api::community::{Block, GetLending, Lending, Named, Reclaim, SetLending, Unpaid};
use api::{Error, Updates};
use os::blocking;
use protocol::credits::Rate;
use protocol::hint::Notice;
use protocol::ids::AccountId;
use store::settings;
use store::settings::{Key, Settings};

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
                gpus: lent.capacity.gpus,
                gpu_credits_per_minute: Rate::GPU.to_number(),
                hours: rules.hours.as_ref().map(ToString::to_string),
                hours_left_sec: lent.time_left.filter(|_| rules.enabled).map(|left| left.as_secs()),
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

    pub(crate) async fn block(&self, call: Block, updates: &Updates) -> Result<Lending, Error> {
        let Block { account, blocked, now } = call;
        let (home, key) = (self.home.clone(), Key::named("lend.blocked")?);
        blocking::run(move || {
            let mut all = Settings::load(&home)?.lend.blocked;
            all.remove(&account);
            all.extend(blocked.then_some(account));
            let all: Vec<_> = all.iter().map(ToString::to_string).collect();
            settings::set(&home, key, &all.join(","))
        })
        .await?;
        let daemon = self.daemon.get();
        // The rule comes first, or a stopped job could be taken again.
        daemon.reload().await?;
        if now {
            daemon.reclaim_from(account);
        }
        self.lending(GetLending, updates).await
    }

    pub(crate) async fn reclaim(&self, _: Reclaim, _: &Updates) -> Result<(), Error> {
        self.daemon.get().reclaim();
        Ok(())
    }
}
