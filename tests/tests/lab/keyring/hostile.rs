//! A hostile build that has the keys of a paired computer, and sends whatever it likes.

use std::cell::Cell;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};

use pitchin_tests::lab::{Node, PATIENCE, eventually_some};
use pitchin_tests::peer::Peer;
use protocol::address::Address;
use protocol::codec::{self, Frame, Message};
use protocol::ids::ComputerId;
use protocol::keyring::wire::{Hello, LinkMessage};
use protocol::keyring::{Facts, Instance, Keyring, Name, Phrase};
use protocol::signed::{SecretKey, Signed};
use protocol::wire::Checkup;

use crate::communities::rogue::{DATA, ask, read};

/// The layout of [`Facts`]: the generation, then the certificates, removals and renamings.
type RawFacts = (Signed<()>, [Vec<Signed<()>>; 3]);

/// What a node's identity file holds.
pub struct Identity {
    pub key: SecretKey,
    pub id: ComputerId,
    pub phrase: Option<Phrase>,
    facts: Facts,
}

pub struct Hostile<'a> {
    pub identity: Identity,
    node: &'a Node,
    target: SocketAddr,
    /// Numbers its links.
    links: Cell<u16>,
}

/// A greeted link, which the node ends once it has been silent for a while.
struct Link {
    peer: Peer,
    stream: u32,
}

impl Identity {
    pub fn of(node: &Node) -> Self {
        let bytes = std::fs::read(node.home().join("keyring/identity")).unwrap();
        let (seed, phrase, _, facts): ([u8; 32], _, Name, _) = codec::decode(&bytes).unwrap();
        let key = SecretKey::from_seed(&seed);
        Self { id: ComputerId(key.public()), key, phrase, facts }
    }
}

impl<'a> Hostile<'a> {
    /// Stops `node`, and takes its place towards `target`.
    pub fn replace(node: &'a Node, target: &Node) -> Self {
        node.stop();
        let status = target.json(["status"]);
        let listening: SocketAddr = status["listening"][0].as_str().unwrap().parse().unwrap();
        let target = (target.ip(), listening.port()).into();
        Self { identity: Identity::of(node), node, target, links: Cell::new(0) }
    }

    /// Sends `message` on a link, and returns once the node has dealt with it.
    pub fn say(&self, message: &impl Message) {
        let mut link = self.link();
        link.say(message);
        // The node repeats a new address, so it has then read all that came before.
        let address = Address::Ip((self.node.ip(), 20_000 + self.links.get()).into());
        link.say(&LinkMessage::Addresses(vec![(self.identity.id, vec![address.clone()])]));
        while !matches!(
            LinkMessage::from_frame(&read(&mut link.peer, link.stream).unwrap()),
            Ok(Some(LinkMessage::Addresses(all))) if all.iter().any(|(_, it)| it.contains(&address))
        ) {}
        // A stream waits in the same queue as the frames that were read.
        assert!(link.is_answered(&Checkup::Ask(()).to_frame(), &[]));
    }

    /// Sends a `message` that makes the node end the link, and waits for that.
    pub fn say_last(&self, message: &impl Message) {
        let mut link = self.link();
        link.say(message);
        while read(&mut link.peer, link.stream).is_ok() {}
    }

    /// Whether the node answers a stream that begins with `opening` and `more`.
    pub fn is_answered(&self, opening: &Frame, more: &[Frame]) -> bool {
        let mut link = self.link();
        let is_answered = link.is_answered(opening, more);
        // It was the stream that ended, and not the link.
        assert!(link.is_answered(&Checkup::Ask(()).to_frame(), &[]));
        is_answered
    }

    /// The first frame of the node's answer to `opening`, which is sent on a new link.
    pub fn answer(&self, opening: &impl Message) -> Frame {
        self.link().answer(&opening.to_frame(), &[]).unwrap()
    }

    /// Its true facts, and those that `change` makes it sign as if it were full. The key of the
    /// `founder` only builds that pretence, and nothing that it signs here is sent.
    pub fn forge(
        &self,
        founder: &SecretKey,
        change: impl FnOnce(&mut Keyring, &SecretKey),
    ) -> LinkMessage {
        let raw = |facts: &Facts| codec::decode::<RawFacts>(&codec::encode(facts)).unwrap();
        let typed = |raw: &RawFacts| codec::decode::<Facts>(&codec::encode(raw)).unwrap();
        let (Identity { key, id, .. }, mut facts) = (&self.identity, raw(&self.identity.facts));
        let founded = typed(&(facts.0.clone(), Default::default()));
        let mut pretended = Keyring::from_facts(&founded).unwrap();
        pretended.add(founder, *id, &Name::nearest("pretender")).unwrap();
        change(&mut pretended, key);
        for (list, more) in facts.1.iter_mut().zip(raw(&pretended.facts()).1) {
            list.extend(more.into_iter().filter(|fact| codec::encode(fact).starts_with(&id.0)));
        }
        LinkMessage::Facts(typed(&facts))
    }

    fn link(&self) -> Link {
        eventually_some("the node accepts the link", || {
            self.links.set(self.links.get() + 1);
            let target = self.target;
            let socket = self.node.on_network(|| TcpStream::connect(target)).ok()?;
            socket.set_nodelay(true).and_then(|()| socket.set_read_timeout(Some(PATIENCE))).ok()?;
            let mut peer = Peer::call(socket, self.identity.key.seed()).ok()?;
            let (session, facts) = (self.links.get().into(), self.identity.facts.clone());
            let hello = LinkMessage::Hello(Hello { session, facts, instance: Instance::default() });
            let stream = ask(&mut peer, "/pitchin/link/2", &hello).ok()?;
            let answer = LinkMessage::from_frame(&read(&mut peer, stream).ok()?);
            // The node's next frame shows that it has taken the link into use.
            let is_linked = matches!(answer, Ok(Some(LinkMessage::Hello(_))))
                && read(&mut peer, stream).is_ok();
            is_linked.then_some(Link { peer, stream })
        })
    }
}

impl Link {
    fn say(&mut self, message: &impl Message) {
        self.peer.write(self.stream, &message.to_frame().to_bytes()).unwrap();
    }

    fn is_answered(&mut self, opening: &Frame, more: &[Frame]) -> bool {
        self.answer(opening, more).is_some()
    }

    fn answer(&mut self, opening: &Frame, more: &[Frame]) -> Option<Frame> {
        let stream = self.peer.agree_on(DATA).unwrap();
        // The end that accepts a data stream sends one byte first.
        self.peer.read(stream, 1).unwrap();
        let bytes: Vec<_> = [opening].into_iter().chain(more).flat_map(Frame::to_bytes).collect();
        self.peer.write(stream, &bytes).unwrap();
        let answer = read(&mut self.peer, stream).map_err(|error| error.kind());
        assert!(matches!(answer, Ok(_) | Err(ErrorKind::UnexpectedEof)), "{answer:?}");
        answer.ok()
    }
}
