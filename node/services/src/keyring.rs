//! Pairs, lists, removes and recovers the account's computers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use api::keyring::{
    Backup, ConfirmBackup, Invitation, Join, Joined, Keyring, List, Lower, Lowered, Member, Pair,
    Recover, Recovered, RecoveryPhrase, Remove, Removed, Rename, Renamed,
};
use api::node::GetStatus;
use api::record::Relation;
use api::{Error, ErrorKind, Update, Updates};
use net::mesh;
use net::mesh::Mesh;
use parking_lot::RwLock;
use protocol::address::Address;
use protocol::hint;
use protocol::hint::Param;
use protocol::keyring::{Name, Phrase};
use protocol::pairing::{LIFETIME, Pass};
use protocol::units::show_duration;
use store::settings::Settings;
use tokio::time::{Instant, sleep};

use crate::communities::CommunityService;
use crate::daemon::CurrentDaemon;
use crate::health::reach_note;
use crate::status::StatusService;

/// How long a call waits for a change to take effect. The change is on disk either way.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct KeyringService {
    pub settings: Arc<RwLock<Settings>>,
    pub daemon: CurrentDaemon,
    pub communities: Arc<CommunityService>,
    pub status: Arc<StatusService>,
}

impl KeyringService {
    pub(crate) async fn pair(
        &self,
        Pair { expires_in, role }: Pair,
        _: &Updates,
    ) -> Result<Invitation, Error> {
        if expires_in.is_zero() || expires_in > LIFETIME {
            return Err(ErrorKind::Usage.because(format_args!(
                "an invitation's lifetime must be more than 0 and at most {}",
                show_duration(LIFETIME)
            )));
        }
        self.mesh().set_communities(self.community_names());
        let mesh::Invitation { code, code_works, ticket } =
            self.mesh().invite(expires_in, role).await?;
        Ok(Invitation {
            code: code.to_string(),
            ticket: ticket.to_string(),
            expires_in_sec: expires_in.as_secs_f64(),
            role,
            code_works,
            reach: ticket.reach(),
            addresses: ticket.addresses.iter().map(Address::to_string).collect(),
            note: reach_note(&ticket.addresses, self.mesh().port_mapping()),
        })
    }

    pub(crate) async fn join(&self, request: Join, updates: &Updates) -> Result<Joined, Error> {
        let pass = request.invitation.parse::<Pass>();
        let pass = pass.map_err(|error| ErrorKind::Keyring.caused_by(error))?;
        self.guard_credits(request.leave)?;
        self.guard_workspaces().await?;
        let joined = self.mesh().join(&pass, request.leave).await?;
        let issuer = joined.issuer.peer_id();
        let deadline = Instant::now() + PATIENCE;
        while self.mesh().me() != joined.id || !self.can_use(&issuer, updates).await {
            if Instant::now() >= deadline {
                let warning = "joined, but the other computer has stopped answering; this one \
                               keeps dialling it";
                let _ = updates.send(Update::Warning(warning.into())).await;
                break;
            }
            sleep(Duration::from_millis(20)).await;
        }
        let names = joined.communities.into_iter().chain(self.community_names());
        Ok(Joined {
            invited_by: joined.issuer_name.to_string(),
            communities: BTreeSet::from_iter(names).into_iter().collect(),
            placement: self.settings.read().jobs.placement,
            keyring: describe(&self.mesh()),
        })
    }

    pub(crate) fn community_names(&self) -> Vec<Name> {
        self.communities
            .accounts(|accounts| accounts.active().map(|it| it.charter().name.clone()).collect())
    }

    /// Whether the computer is linked, and has sent an advert.
    async fn can_use(&self, peer_id: &str, updates: &Updates) -> bool {
        let computers = self.status.status(GetStatus, updates).await.map(|status| status.computers);
        computers.is_ok_and(|all| all.iter().any(|it| it.peer_id == peer_id && it.online))
    }

    pub(crate) async fn list_keyring(&self, _: List, _: &Updates) -> Result<Keyring, Error> {
        Ok(describe(&self.mesh()))
    }

    pub(crate) async fn rename_computer(
        &self,
        request: Rename,
        _: &Updates,
    ) -> Result<Renamed, Error> {
        let mesh = self.mesh();
        let member = mesh.find(&request.computer.unwrap_or_else(|| mesh.name()))?;
        mesh.rename(member.id, request.name.clone()).await?;
        Ok(Renamed { name: request.name, was: member.name })
    }

    pub(crate) async fn remove_computer(
        &self,
        request: Remove,
        _: &Updates,
    ) -> Result<Removed, Error> {
        let mesh = self.mesh();
        let member = mesh.find(&request.computer)?;
        let kept = mesh.remove(member.id).await?;
        let offline = describe(&mesh).computers.into_iter().filter(|computer| !computer.online);
        Ok(Removed { removed: member.name, kept, not_told: offline.map(|it| it.name).collect() })
    }

    pub(crate) async fn lower_computer(
        &self,
        request: Lower,
        _: &Updates,
    ) -> Result<Lowered, Error> {
        let mesh = self.mesh();
        let member = mesh.find(&request.computer)?;
        mesh.lower(member.id, request.role).await?;
        let keyring = mesh.keyring();
        let added = keyring.added_by(member.id).filter(|id| *id != mesh.me());
        let offline = describe(&mesh).computers.into_iter().filter(|computer| !computer.online);
        Ok(Lowered {
            name: member.name,
            role: request.role,
            was: member.role,
            was_first: keyring.founder() == member.id,
            kept: added.filter_map(|id| keyring.members().get(&id).cloned()).collect(),
            not_told: offline.map(|it| it.name).collect(),
        })
    }

    pub(crate) async fn backup(&self, _: Backup, _: &Updates) -> Result<RecoveryPhrase, Error> {
        let phrase = self.mesh().phrase()?;
        Ok(RecoveryPhrase { phrase: phrase.words(), account: phrase.account() })
    }

    pub(crate) async fn confirm_backup(
        &self,
        copy: ConfirmBackup,
        _: &Updates,
    ) -> Result<Keyring, Error> {
        self.mesh().confirm_backup(read_phrase(&copy.phrase)?).await?;
        Ok(describe(&self.mesh()))
    }

    pub(crate) async fn recover(&self, request: Recover, _: &Updates) -> Result<Recovered, Error> {
        let phrase = read_phrase(&request.phrase)?;
        self.guard_credits(request.leave || phrase.account() == self.mesh().view().account)?;
        self.guard_workspaces().await?;
        let recovered = self.mesh().recover(phrase, request.leave).await?;
        // A new key takes effect when the daemon has restarted.
        let deadline = Instant::now() + PATIENCE;
        while self.mesh().me() != recovered.id && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
        let placement = self.settings.read().jobs.placement;
        Ok(Recovered { shut_out: recovered.shut_out, placement, keyring: describe(&self.mesh()) })
    }

    /// Refuses to let an account's last computer leave by accident, since its credits would be
    /// lost. The mesh makes the same check for a computer that has own peers.
    fn guard_credits(&self, may_leave: bool) -> Result<(), Error> {
        let community = self
            .communities
            .accounts(|accounts| accounts.active().next().map(|it| it.charter().name.to_string()));
        match community.filter(|_| !may_leave && self.mesh().view().members.len() == 1) {
            Some(name) => Err(ErrorKind::Keyring
                .because(format_args!(
                    "this computer's account is a member of {name}, and would lose its credits"
                ))
                .with_hint(hint!["pair the other way round, or give it up with ", Param::Leave])),
            None => Ok(()),
        }
    }

    async fn guard_workspaces(&self) -> Result<(), Error> {
        let daemon = self.daemon.get();
        daemon.prepare_to_leave_account().await.map_err(|cause| {
            ErrorKind::Node
                .unless_disk_full(&cause)
                .because(format_args!("cannot record which account has the workspaces: {cause}"))
        })
    }

    fn mesh(&self) -> Mesh {
        self.daemon.get().mesh
    }
}

fn read_phrase(text: &str) -> Result<Phrase, Error> {
    text.parse::<Phrase>().map_err(|error| ErrorKind::Keyring.because(error))
}

fn describe(mesh: &Mesh) -> Keyring {
    let view = mesh.view();
    let computer = |mesh::Member { id, name, role }| Member {
        name,
        role,
        peer_id: id.peer_id(),
        relation: if id == mesh.me() { Relation::This } else { Relation::Own },
        online: id == mesh.me() || mesh.is_connected(id),
        problem: mesh.problem(id),
    };
    Keyring {
        name: mesh.name(),
        role: mesh.role(),
        account: view.account,
        removed: !mesh.is_member(),
        holds_phrase: mesh.phrase().is_ok(),
        computers: view.members.into_iter().map(computer).collect(),
    }
}
