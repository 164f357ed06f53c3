//! The answers about the keyring.

use std::time::Duration;

use protocol::address::{Address, Reach};
use protocol::keyring::Phrase;
use protocol::pairing::{LIFETIME, Pass};
use protocol::units::show_duration;
use tokio::time::{Instant, sleep};

use super::Api;
use crate::api::keyring::{
    Backup, ConfirmBackup, Invitation, Join, Joined, Keyring, List, Member, Pair, Recover,
    Recovered, RecoveryPhrase, Remove, Removed, Rename, Renamed,
};
use crate::api::node::GetStatus;
use crate::api::record::Relation;
use crate::api::{Error, ErrorKind, Update, Updates};
use crate::mesh::{self, Mesh};

/// How long a change is given to take effect. It is on disk either way.
const PATIENCE: Duration = Duration::from_secs(30);

impl Api {
    pub(super) async fn pair(
        &self,
        Pair { expires_in }: Pair,
        _: &Updates,
    ) -> Result<Invitation, Error> {
        if expires_in.is_zero() || expires_in > LIFETIME {
            return Err(ErrorKind::Usage.because(format_args!(
                "--expires must be more than 0 and at most {}",
                show_duration(LIFETIME)
            )));
        }
        let mesh::Invitation { code, code_works, ticket } = self.mesh().invite(expires_in).await?;
        Ok(Invitation {
            code: code.to_string(),
            ticket: ticket.to_string(),
            expires_in_sec: expires_in.as_secs_f64(),
            code_works,
            reach: ticket.reach(),
            addresses: ticket.addresses.iter().map(Address::to_string).collect(),
            note: reach_note(&ticket.addresses),
        })
    }

    pub(super) async fn join(&self, request: Join, updates: &Updates) -> Result<Joined, Error> {
        let pass = request.invitation.parse::<Pass>();
        let pass = pass.map_err(|error| ErrorKind::Keyring.because(error))?;
        self.guard_credits(request.leave)?;
        let joined = self.mesh().join(&pass, request.leave).await?;
        let issuer = mesh::peer_id(joined.issuer);
        let deadline = Instant::now() + PATIENCE;
        while !self.can_use(&issuer, updates).await {
            if Instant::now() >= deadline {
                let warning = "joined, but the other computer has stopped answering; this one \
                               keeps dialling it";
                let _ = updates.send(Update::Warning(warning.into())).await;
                break;
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(Joined { invited_by: joined.issuer_name.to_string(), keyring: describe(&self.mesh()) })
    }

    /// Whether the computer is linked, and has said what it has free.
    async fn can_use(&self, peer_id: &str, updates: &Updates) -> bool {
        let computers = self.status(GetStatus, updates).await.map(|status| status.computers);
        computers.is_ok_and(|all| all.iter().any(|it| it.peer_id == peer_id && it.online))
    }

    pub(super) async fn list_keyring(&self, _: List, _: &Updates) -> Result<Keyring, Error> {
        Ok(describe(&self.mesh()))
    }

    pub(super) async fn rename_computer(
        &self,
        request: Rename,
        _: &Updates,
    ) -> Result<Renamed, Error> {
        let mesh = self.mesh();
        let member = mesh.find(&request.computer.unwrap_or_else(|| mesh.name()))?;
        mesh.rename(member.id, request.name.clone()).await?;
        Ok(Renamed { name: request.name, was: member.name })
    }

    pub(super) async fn remove_computer(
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

    pub(super) async fn backup(&self, _: Backup, _: &Updates) -> Result<RecoveryPhrase, Error> {
        let phrase = self.mesh().phrase()?;
        Ok(RecoveryPhrase { phrase: phrase.words(), account: phrase.account() })
    }

    pub(super) async fn confirm_backup(
        &self,
        copy: ConfirmBackup,
        _: &Updates,
    ) -> Result<Keyring, Error> {
        self.mesh().confirm_backup(read_phrase(&copy.phrase)?).await?;
        Ok(describe(&self.mesh()))
    }

    pub(super) async fn recover(&self, request: Recover, _: &Updates) -> Result<Recovered, Error> {
        let phrase = read_phrase(&request.phrase)?;
        self.guard_credits(request.leave || phrase.account() == self.mesh().view().account)?;
        let recovered = self.mesh().recover(phrase, request.leave).await?;
        // A new key is taken up by a new daemon.
        let deadline = Instant::now() + PATIENCE;
        while self.mesh().me() != recovered.id && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
        Ok(Recovered { shut_out: recovered.shut_out, keyring: describe(&self.mesh()) })
    }

    /// An account's last computer takes its credits with it. One that has siblings is asked by the mesh.
    fn guard_credits(&self, may_leave: bool) -> Result<(), Error> {
        let community =
            self.books(|books| books.active().next().map(|it| it.charter().name.to_string()));
        match community.filter(|_| !may_leave && self.mesh().view().members.len() == 1) {
            Some(name) => Err(ErrorKind::Keyring.because(format_args!(
                "this computer's account is a member of {name}, and its credits would stay behind; \
                 pair the other way round, or give it up with --leave"
            ))),
            None => Ok(()),
        }
    }

    fn mesh(&self) -> Mesh {
        self.daemon().mesh
    }
}

/// What to say about a ticket with these addresses, unless it works from everywhere.
pub(super) fn reach_note(addresses: &[Address]) -> Option<String> {
    let note = match addresses.iter().map(Address::reach).max().unwrap_or(Reach::Computer) {
        Reach::Computer => Some(
            "The ticket works only on this computer, which listens on no network. Connect it \
             to one, and see that `network.listen` is not a loopback address.",
        ),
        Reach::Lan => Some(
            "The ticket works only on this LAN or VPN. For a computer elsewhere, pair this \
             one with a server that both can reach, turn on `network.upnp`, or forward a port \
             here and name it with `pitchin config set network.announce HOST:PORT`.",
        ),
        Reach::Internet => None,
    };
    note.map(String::from)
}

fn read_phrase(text: &str) -> Result<Phrase, Error> {
    text.parse::<Phrase>().map_err(|error| ErrorKind::Keyring.because(error))
}

fn describe(mesh: &Mesh) -> Keyring {
    let view = mesh.view();
    let computer = |mesh::Member { id, name }| Member {
        name,
        peer_id: mesh::peer_id(id),
        relation: if id == mesh.me() { Relation::This } else { Relation::Own },
        online: id == mesh.me() || mesh.is_connected(id),
        problem: mesh.problem(id),
    };
    Keyring {
        name: mesh.name(),
        account: view.account,
        removed: !mesh.is_member(),
        holds_phrase: mesh.phrase().is_ok(),
        computers: view.members.into_iter().map(computer).collect(),
    }
}
