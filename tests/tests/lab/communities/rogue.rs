//! An account that is no pitchin. It speaks the protocol by hand, and keeps only the rules it likes.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use pitchin_tests::lab::{Host, Node, PATIENCE, eventually_some};
use pitchin_tests::peer::Peer;
use protocol::advert::{Abilities, Advert, Profile};
use protocol::codec::{self, Frame, Message};
use protocol::community::gossip::Notice;
use protocol::community::invitation::Ticket;
use protocol::community::wire::{Answer, Redeem, Request, Word};
use protocol::community::{Entry, Listing, Signer};
use protocol::credits::Credits;
use protocol::deal::Deal;
use protocol::ids::{AccountId, AttemptId, Blake3, CommunityId, ComputerId, JobId};
use protocol::image::{ImageRef, Platform};
use protocol::job::{Backend, Ending, JobSpec, Limit, Limits, Outcome};
use protocol::keyring::{Keyring, Name, Phrase};
use protocol::ledger::{Party, Route, Tally};
use protocol::receipt::Receipt;
use protocol::resources::Resources;
use protocol::signed::{SecretKey, Signed};
use protocol::units::{Bytes, Cpus};
use protocol::wire::{AttemptState, Offer, Report, ToSubmitter, ToWorker};

pub const DATA: &str = "/pitchin/data/2";
/// What the end that accepts a data stream says first.
const GO_AHEAD: [u8; 1] = [1];
/// A node answers a question about this attempt after all that came before it.
const ECHO: AttemptId = AttemptId { job: JobId([0xec; 6]), number: 1 };

/// A real node, as a rogue needs to know it.
#[derive(Clone, Copy)]
pub struct Target {
    pub party: Party,
    address: SocketAddr,
}

pub struct Rogue<'a> {
    pub me: Signer,
    pub community: CommunityId,
    pub name: Name,
    host: &'a Host,
}

/// A greeted link. The node ends one that is silent for 10 s.
pub struct Link {
    peer: Peer,
    pub heard: Vec<Frame>,
    stream: u32,
}

impl Target {
    pub fn of(node: &Node) -> Self {
        let status = node.json(["status"]);
        let identity = std::fs::read(node.home().join("keyring/identity")).unwrap();
        let computer = ComputerId(SecretKey::from_seed(identity.first_chunk().unwrap()).public());
        let account = status["account"].as_str().unwrap().parse().unwrap();
        let listening: SocketAddr = status["listening"][0].as_str().unwrap().parse().unwrap();
        Self { party: Party { account, computer }, address: (node.ip(), listening.port()).into() }
    }
}

impl<'a> Rogue<'a> {
    /// A stranger to the community of `ticket`, whose keys come from its name.
    pub fn new(host: &'a Host, name: &str, ticket: &Ticket) -> Self {
        let (seed, name) = (Blake3::of(name.as_bytes()).0, Name::nearest(name));
        let (key, phrase) = (SecretKey::from_seed(&seed), Phrase(*seed.first_chunk().unwrap()));
        let keyring = Keyring::found(&phrase, ComputerId(key.public()), name.clone());
        let me = Signer { key, keyring, addresses: Vec::new(), lends: Some(Credits::MAX) };
        Self { me, community: ticket.community, name, host }
    }

    /// The same, once `steward` has let it in.
    pub fn join(host: &'a Host, name: &str, steward: Target, ticket: &Ticket) -> Self {
        let rogue = Self::new(host, name, ticket);
        assert!(matches!(rogue.redeem(steward, ticket.secret), Answer::Begin(_)));
        rogue
    }

    pub fn account(&self) -> AccountId {
        self.me.party().account
    }

    pub fn call(&self, to: Target) -> Peer {
        eventually_some("the node shakes hands", || {
            let socket = self.host.on_network(|| TcpStream::connect(to.address)).ok()?;
            socket.set_nodelay(true).and_then(|()| socket.set_read_timeout(Some(PATIENCE))).ok()?;
            Peer::call(socket, self.me.key.seed()).ok()
        })
    }

    pub fn redeem(&self, steward: Target, secret: [u8; 16]) -> Answer {
        let (community, name) = (self.community, self.name.clone());
        let card = self.me.key.sign(&self.me.card(community, 1));
        let request = Request::Redeem(Box::new(Redeem { community, secret, name, card }));
        let mut peer = self.call(steward);
        let stream = ask(&mut peer, "/pitchin/invite/2", &request).unwrap();
        Answer::from_frame(&read(&mut peer, stream).unwrap()).unwrap().unwrap()
    }

    /// Says hello and shows nothing. Gives the node's answer.
    pub fn greet(&self, to: Target) -> (Link, Word) {
        let mut peer = self.call(to);
        let stream = ask(&mut peer, "/pitchin/member/2", &Word::Hello(Vec::new())).unwrap();
        let answer = Word::from_frame(&read(&mut peer, stream).unwrap()).unwrap().unwrap();
        (Link { peer, stream, heard: Vec::new() }, answer)
    }

    pub fn link(&self, to: Target) -> Link {
        eventually_some("the node knows the rogue", || {
            let (link, answer) = self.greet(to);
            matches!(answer, Word::Hello(_)).then_some(link)
        })
    }

    /// Its `sequence`th tally, as if it had paid nobody else.
    pub fn tally(
        &self,
        payee: AccountId,
        worker: Option<ComputerId>,
        credits: u64,
        sequence: u64,
    ) -> Signed<Tally> {
        let (route, total) =
            (Route { payer: self.me.party(), payee, worker }, Credits::whole(credits));
        self.me.key.sign(&Tally {
            community: self.community,
            route,
            total,
            sequence,
            total_to_all: total,
        })
    }

    /// Gives `credits` to `payee` by a first tally, which it shows on `link`.
    pub fn give(&self, link: &mut Link, payee: AccountId, credits: u64) {
        let entry = Entry::Tally(self.tally(payee, None, credits, 1));
        link.say(&Word::Hello(vec![(self.community, vec![entry.to_frame()])]));
        link.catch_up();
    }

    pub fn offer(&self, worker: Target, attempt: AttemptId, spec: JobSpec) -> ToWorker {
        let parties = (self.me.party(), worker.party);
        let deal = Deal::new(self.community, parties, (attempt, &spec), Blake3([1; 32]));
        ToWorker::Offer(Box::new(Offer { attempt, spec, deal: Some(deal) }))
    }

    /// Claims to be the fastest computer that there is.
    pub fn lend(&self, link: &mut Link) {
        let abilities = Abilities {
            platform: Platform::native(),
            backends: vec![Backend::Builtin],
            missing: Vec::new(),
            host_image: true,
            hard_limits: Limit::ALL.into(),
            gpus: 0,
            builtin_gpus: false,
            single_user: None,
            no_images: None,
        };
        let free = Resources {
            cpus: Cpus::cores(8),
            memory: Bytes::gib(64),
            disk: Bytes::gib(99),
            gpus: 0,
        };
        let profile = Profile {
            abilities,
            capacity: free,
            speed: u32::MAX,
            on_battery: false,
            folders: Default::default(),
            features: Default::default(),
            disk_when_empty: Default::default(),
        };
        let advert = Advert {
            sequence: 1,
            valid_for: PATIENCE,
            profile,
            free,
            busy_caches: Default::default(),
            claimed_by: None,
            prefetch: Default::default(),
            availability: Default::default(),
            used_memory: Default::default(),
        };
        link.say(&Notice::Listing(self.me.key.sign(&Listing::new(self.community, advert))));
        link.catch_up();
    }

    /// Runs nothing, and reports a silent success with a fair bill, as `spoil` leaves the two.
    pub fn pretend(
        &self,
        link: &mut Link,
        offer: &Offer,
        spoil: impl FnOnce(&mut Outcome, &mut Receipt),
    ) {
        let (cpus, memory, disk) = (Cpus::cores(1), Bytes::gib(2), Bytes::gib(10));
        let limits = Limits { cpus, memory, disk, processes: 1, timeout: PATIENCE };
        let mut outcome = Outcome::bare(Ending::Exited(0), limits);
        outcome.usage.run_time = Duration::from_millis(1);
        let digest =
            Blake3::of(&codec::encode(&(&outcome.ending, Blake3::of(b""), None::<Blake3>)));
        let mut receipt = offer.deal.unwrap().receipt(&outcome, digest, 0);
        spoil(&mut outcome, &mut receipt);
        outcome.bill = Some(self.me.key.sign(&receipt));
        let state = AttemptState::Finished(Box::new(outcome));
        link.say(&ToSubmitter::Report(Report { attempt: offer.attempt, state }));
    }
}

impl Link {
    pub fn say(&mut self, message: &impl Message) {
        self.peer.write(self.stream, &message.to_frame().to_bytes()).unwrap();
    }

    /// Returns once the node has dealt with all that was said.
    pub fn catch_up(&mut self) {
        self.say(&ToWorker::Ask(ECHO));
        let echo = ToSubmitter::Report(Report { attempt: ECHO, state: AttemptState::Unknown });
        let frames = std::iter::repeat_with(|| read(&mut self.peer, self.stream).unwrap());
        self.heard.extend(frames.take_while(|frame| *frame != echo.to_frame()));
    }

    /// Takes the first message that `pick` wants, of those that have come.
    pub fn take<M: Message, T>(&mut self, pick: impl Fn(M) -> Option<T>) -> Option<T> {
        self.catch_up();
        let picked = |(at, frame)| Some((at, pick(M::from_frame(frame).unwrap()?)?));
        let (at, found) = self.heard.iter().enumerate().find_map(picked)?;
        self.heard.remove(at);
        Some(found)
    }

    /// Waits for the offer of this attempt at the node's job.
    pub fn offer_number(&mut self, number: u32) -> Box<Offer> {
        eventually_some("an offer comes", || {
            self.take(|message| match message {
                ToWorker::Offer(offer) if offer.attempt.number == number => Some(offer),
                _ => None,
            })
        })
    }

    /// Waits for the result of `attempt`, or for the reason why there is none.
    pub fn result_of(&mut self, attempt: AttemptId) -> Result<Box<Outcome>, String> {
        eventually_some("the attempt ends", || {
            self.take(|message| match message {
                ToSubmitter::Report(report) if report.attempt == attempt => match report.state {
                    AttemptState::Finished(outcome) => Some(Ok(outcome)),
                    AttemptState::Refused(why) => Some(Err(why.to_string())),
                    AttemptState::Unknown | AttemptState::HandedBack => Some(Err("unknown".into())),
                    AttemptState::Preparing | AttemptState::Running => None,
                },
                _ => None,
            })
        })
    }

    /// Answers the next data stream that the node opens, whatever that asks for.
    pub fn serve(&mut self, messages: &[impl Message]) {
        let stream = self.peer.accept(DATA).unwrap();
        self.peer.write(stream, &GO_AHEAD).unwrap();
        for message in messages {
            self.peer.write(stream, &message.to_frame().to_bytes()).unwrap();
        }
    }

    /// Answers the next data stream with `message`, up to `most` times. Returns whether the node
    /// ended the stream before that, and kept the link.
    pub fn flood(&mut self, message: &impl Message, most: u64) -> bool {
        let (stream, bytes) = (self.peer.accept(DATA).unwrap(), message.to_frame().to_bytes());
        self.peer.write(stream, &GO_AHEAD).unwrap();
        (0..most).any(|_| {
            let written = self.peer.write_paced(stream, &bytes);
            self.catch_up();
            written.is_err()
        })
    }

    /// All that the node sends on a stream that opens with `opening`.
    pub fn fetch(&mut self, opening: &impl Message) -> Vec<Frame> {
        self.fetch_with(opening, &[])
    }

    /// The same, where `more` follows the opening.
    pub fn fetch_with(&mut self, opening: &impl Message, more: &[Frame]) -> Vec<Frame> {
        let stream = ask(&mut self.peer, DATA, opening).unwrap();
        more.iter().for_each(|frame| self.peer.write(stream, &frame.to_bytes()).unwrap());
        let frames = std::iter::from_fn(|| read(&mut self.peer, stream).ok()).collect();
        // It was the stream that ended, and not the link.
        self.catch_up();
        frames
    }
}

/// A ticket from `community invite OPTIONS`.
pub fn ticket<'a>(steward: &Node, options: impl IntoIterator<Item = &'a str>) -> Ticket {
    Ticket::find(&steward.invite(options)).unwrap().unwrap()
}

/// A job on the `host` image that reserves `gib` of memory, and so costs `gib / 120` a second.
pub fn job(script: &str, gib: u64, timeout: Duration) -> JobSpec {
    let mut spec = JobSpec::new(ImageRef::Host, ["sh", "-c", script].map(String::from).into());
    let wants = &mut spec.wants;
    (wants.cpus, wants.memory, wants.timeout) =
        (Some(Cpus::cores(1)), Some(Bytes::gib(gib)), Some(timeout));
    spec
}

pub fn attempt(number: u32) -> AttemptId {
    AttemptId { job: JobId([7; 6]), number }
}

/// Opens a stream for `protocol` with `first`.
pub fn ask(peer: &mut Peer, protocol: &str, first: &impl Message) -> io::Result<u32> {
    let stream = peer.agree_on(protocol)?;
    if protocol == DATA {
        peer.read(stream, GO_AHEAD.len())?;
    }
    peer.write(stream, &first.to_frame().to_bytes()).map(|()| stream)
}

pub fn read(peer: &mut Peer, stream: u32) -> io::Result<Frame> {
    let header = peer.read(stream, Frame::HEADER_BYTES)?.try_into().unwrap();
    let (kind, length) = Frame::parse_header(header, usize::MAX).unwrap();
    Ok(Frame { kind, body: peer.read(stream, length)? })
}
