//! The joiner's side of pairing.
//!
//! It uses a separate network stack that never listens. So a failed join leaves no socket open, and
//! a removed computer can try a new key before it gives up its old one.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use os::frames::Stream;
use os::{frames, random};
use protocol::address::Address;
use protocol::ids::ComputerId;
use protocol::job::Placement;
use protocol::keyring::{Facts, Name};
use protocol::pairing::wire::{PairMessage, Refusal, Reply};
use protocol::pairing::{Code, Invitations, Pass, PendingJoin, Ticket};
use protocol::signed::SecretKey;
use tokio::time::{sleep, timeout};

use super::link::{HANDSHAKE_TIMEOUT, receive};
use super::redial::next_found;
use super::{Error, Mesh, finish, lock};
use crate::{Connection, Net, OpenError, Purpose};

/// How long the LAN is searched for a code's issuer, and how often the query is repeated.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(8);
const SEARCH_PERIOD: Duration = Duration::from_secs(2);

/// The most addresses from mDNS that one join considers.
const MAX_CANDIDATES: usize = 64;

/// The most computers that may match a code's prefix by chance before the join gives up.
const MAX_BYSTANDERS: usize = 3;

/// The result of a successful join.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Joined {
    /// This computer's id in the keyring. If it differs from [`Mesh::me`], the computer has a new
    /// key, and links only after the restart that [`Event::KeyChanged`](super::Event::KeyChanged)
    /// asks for.
    pub id: ComputerId,

    /// The computer that invited it.
    pub issuer: ComputerId,
    pub issuer_name: Name,
    /// The account's communities, as the issuer knew them.
    pub communities: Vec<Name>,
}

/// What the issuer sends to a computer that it has admitted.
struct Welcome {
    facts: Facts,
    communities: Vec<Name>,
}

/// A connection to the issuer, with the network stack that owns it.
struct IssuerConnection {
    connection: Connection,
    address: Address,
    _net: Net,
}

impl Mesh {
    /// Joins the keyring that `pass` invites to, and starts to dial its computers. If the current
    /// keyring has other computers, it is left only if `may_leave`.
    pub async fn join(&self, pass: &Pass, may_leave: bool) -> Result<Joined, Error> {
        let _one_at_a_time = self.0.joining.lock().await;
        let (mut key, mut passed_over) = (self.key().clone(), Vec::new());
        if self.check_not_a_copy().is_err() {
            // The old key stays with the copy that the own peers are linked to.
            key = SecretKey::from_seed(&random::bytes());
        }
        let (found, welcome) = loop {
            let found = self.find_issuer(pass, &key, &passed_over).await?;
            let peer = found.connection.peer();
            let talk = timeout(
                HANDSHAKE_TIMEOUT,
                self.request_join(&found.connection, pass, &key, may_leave),
            );
            match talk.await.map_err(io::Error::from)? {
                Ok(Some(welcome)) => break (found, welcome),
                Ok(None) => key = SecretKey::from_seed(&random::bytes()),
                // Another computer can match the code's prefix by chance. That uses up no guess at
                // the secret.
                Err(Error::Refused(Refusal::Unknown))
                    if matches!(pass, Pass::Code(code) if code.points_to(peer))
                        && passed_over.len() < MAX_BYSTANDERS =>
                {
                    passed_over.push(peer);
                }
                Err(error) => return Err(error),
            }
        };
        let (mesh, issuer, address) =
            (self.clone(), found.connection.peer(), found.address.clone());
        drop(found);
        finish(async move { mesh.settle_in(key, issuer, address, welcome).await }).await
    }

    async fn find_issuer(
        &self,
        pass: &Pass,
        key: &SecretKey,
        passed_over: &[ComputerId],
    ) -> Result<IssuerConnection, Error> {
        let net = Net::start(crate::Options::new(key.clone(), crate::Access::nobody()));
        let net = net.map_err(Error::Network)?;
        let joiner = ComputerId(key.public());
        let (connection, address) = match pass {
            Pass::Ticket(ticket) => dial_ticket(&net, joiner, ticket).await?,
            Pass::Code(code) => self.dial_code(&net, joiner, code, passed_over).await?,
        };
        Ok(IssuerConnection { connection, address, _net: net })
    }

    /// Dials the computer whose id matches the code's prefix.
    ///
    /// If none on the LAN matches and there is only one other, the code is tried there. A typo in
    /// the prefix is then reported and counted like any other wrong guess.
    async fn dial_code(
        &self,
        net: &Net,
        joiner: ComputerId,
        code: &Code,
        passed_over: &[ComputerId],
    ) -> Result<(Connection, Address), Error> {
        if lock(&self.0.invitations).has_issued(code) {
            return Err(Error::OwnInvitation);
        }
        if !self.uses_lan() {
            return Err(Error::NoLan);
        }
        let mut lan = Some(net.search(SEARCH_PERIOD).map_err(Error::Network)?);
        let (mut fitting, mut others) = (BTreeSet::new(), BTreeSet::new());
        let dial = async |peer, socket| net.dial(peer, &[Address::Ip(socket)]).await;
        let mut dials = FuturesUnordered::new();
        let mut deadline = std::pin::pin!(sleep(SEARCH_TIMEOUT));
        loop {
            let (peer, socket) = tokio::select! {
                Some(dialled) = dials.next() => match dialled {
                    Ok(dialled) => return Ok(dialled),
                    Err(_) => continue,
                },
                found = next_found(&mut lan) => found,
                () = &mut deadline => break,
            };
            let fits = code.points_to(peer);
            let seen = if fits { &mut fitting } else { &mut others };
            let wanted = peer != joiner && !passed_over.contains(&peer);
            if wanted && seen.len() < MAX_CANDIDATES && seen.insert((peer, socket)) && fits {
                dials.push(dial(peer, socket));
            }
        }
        if let Some((_, socket)) = fitting.first() {
            return Err(Error::Unreachable(socket.to_string()));
        }
        match (others.first(), others.last()) {
            _ if !passed_over.is_empty() => Err(Refusal::Unknown.into()),
            (Some(&(peer, socket)), Some(&(last, _))) if peer == last => {
                dial(peer, socket).await.map_err(|_| Error::NobodyFound)
            }
            _ => Err(Error::NobodyFound),
        }
    }

    /// Runs the pairing exchange. Returns `None` if this computer must try again with a new key.
    async fn request_join(
        &self,
        connection: &Connection,
        pass: &Pass,
        key: &SecretKey,
        may_leave: bool,
    ) -> Result<Option<Welcome>, Error> {
        let (joiner, stream) = (ComputerId(key.public()), &mut open(connection).await?);
        let (joining, request) =
            PendingJoin::start(pass, joiner, connection.peer(), random::bytes());
        let PairMessage::Challenge(challenge) =
            ask(stream, PairMessage::JoinRequest(request)).await?
        else {
            return Err(out_of_turn());
        };
        let proof = joining.answer(&challenge).ok_or(Refusal::Wrong)?;
        let PairMessage::Offer(offer) = ask(stream, PairMessage::Proof(proof)).await? else {
            return Err(out_of_turn());
        };
        let identity = self.0.identity_file.read();
        let stake = identity.at_stake(self.me()).filter(|_| !may_leave);
        match offer.weigh(&identity.keyring, self.me(), connection.peer(), stake.is_some()) {
            Reply::NewKey if joiner == self.me() => return Ok(None),
            Reply::Accept | Reply::NewKey => {}
            Reply::WouldLeave => return Err(Error::WouldLeave(stake.unwrap_or_default())),
            Reply::IssuerIsOut => return Err(Error::IssuerIsOut),
        }
        let was_mine = offer.follows_recovery_of(&identity.keyring)
            && self.strictest_placement() == Placement::Mine;
        if was_mine {
            frames::send(stream, &PairMessage::KeepJobsHome(())).await?;
        }
        // The setting is on disk before this computer is in any of the account's communities.
        if was_mine || offer.placement == Placement::Mine {
            self.keep_jobs_home().await?;
        }
        let is_copy = self.check_not_a_copy().is_err();
        let name = if is_copy { &identity.setting } else { identity.name(self.me()) };
        match ask(stream, PairMessage::Accept(name.clone())).await? {
            PairMessage::Welcome(facts) => {
                Ok(Some(Welcome { facts, communities: offer.communities }))
            }
            _ => Err(out_of_turn()),
        }
    }

    async fn settle_in(
        &self,
        key: SecretKey,
        issuer: ComputerId,
        address: Address,
        Welcome { facts, communities }: Welcome,
    ) -> Result<Joined, Error> {
        let id = ComputerId(key.public());
        let saved = self.0.identity_file.update(move |identity| {
            let keyring = identity.keyring.joined(id, issuer, &facts).ok_or(Error::IssuerIsOut)?;
            identity.adopt(&key, keyring);
            Ok(identity.name(issuer).clone())
        });
        let issuer_name = saved.await?;
        *lock(&self.0.invitations) = Invitations::new(self.me());
        self.0.address_file.edit(|known| known.book.confirm(issuer, &[address]));
        self.0.address_file.save().await;
        if id == self.me() {
            self.net().await?;
        } else {
            self.0.links.announce_key_change().await;
        }
        Ok(Joined { id, issuer, issuer_name, communities })
    }
}

async fn dial_ticket(
    net: &Net,
    joiner: ComputerId,
    ticket: &Ticket,
) -> Result<(Connection, Address), Error> {
    if ticket.issuer == joiner {
        return Err(Error::OwnInvitation);
    }
    net.dial(ticket.issuer, &ticket.addresses).await.map_err(|_| {
        let addresses: Vec<_> = ticket.addresses.iter().map(Address::to_string).collect();
        Error::Unreachable(addresses.join(", "))
    })
}

async fn open(connection: &Connection) -> Result<Stream, Error> {
    connection.open(Purpose::Pair).await.map_err(|error| match error {
        // mDNS also finds other programs that are built on libp2p.
        OpenError::Io(error) if error.kind() == io::ErrorKind::Unsupported => {
            Refusal::Unknown.into()
        }
        OpenError::Io(error) => Error::Interrupted(error),
        version => Error::Version(version),
    })
}

async fn ask(stream: &mut Stream, message: PairMessage) -> Result<PairMessage, Error> {
    frames::send(stream, &message).await?;
    match receive(stream).await? {
        PairMessage::Refused(refusal) => Err(refusal.into()),
        answer => Ok(answer),
    }
}

fn out_of_turn() -> Error {
    io::Error::new(io::ErrorKind::InvalidData, "the other computer spoke out of turn").into()
}
