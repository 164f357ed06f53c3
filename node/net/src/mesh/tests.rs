//! Real meshes on loopback. What needs a LAN or a process of its own is in the lab.

use std::time::Duration;

use os::frames;
use protocol::keyring::wire::{Hello, LinkMessage};
use protocol::keyring::{Instance, Name, Phrase};
use protocol::pairing::wire::Refusal;
use protocol::pairing::{LIFETIME, Pass};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::*;
use crate::Route;

const DEADLINE: Duration = Duration::from_secs(120);

struct Node {
    mesh: Mesh,
    events: mpsc::Receiver<Event>,
    folder: TempDir,
}

fn options(folder: &TempDir, name: &str) -> Options {
    let (folder, listen) = (folder.path().into(), Some(([127, 0, 0, 1], 0).into()));
    Options {
        folder,
        name: name.into(),
        listen,
        announce: Vec::new(),
        mdns: false,
        upnp: false,
        relay: false,
        placement: Placement::Auto,
        keep_jobs_home: Arc::new(|| Ok(())),
    }
}

impl Node {
    async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let (mesh, events) = Mesh::start(options(&folder, "host")).await.unwrap();
        Self { mesh, events, folder }
    }

    async fn restart(&mut self, name: &str) {
        self.mesh.stop().await;
        (self.mesh, self.events) = Mesh::start(options(&self.folder, name)).await.unwrap();
    }

    async fn ticket(&self) -> Pass {
        Pass::Ticket(self.mesh.invite(LIFETIME, protocol::role::Role::Full).await.unwrap().ticket)
    }

    async fn adds(&self) -> Self {
        let newcomer = Self::new().await;
        newcomer.mesh.join(&self.ticket().await, false).await.unwrap();
        newcomer.linked(self).await;
        newcomer
    }

    /// Skips events until `pick` takes one.
    async fn next<T>(&mut self, mut pick: impl FnMut(Event) -> Option<T>) -> T {
        loop {
            let event = timeout(DEADLINE, self.events.recv()).await.unwrap().unwrap();
            if let Some(picked) = pick(event) {
                return picked;
            }
        }
    }

    async fn linked(&self, other: &Self) {
        let (a, b) = (&self.mesh, &other.mesh);
        until(|| a.is_connected(b.me()) && b.is_connected(a.me())).await;
    }

    fn names(&self) -> Vec<String> {
        self.mesh.view().members.into_iter().map(|member| member.name).collect()
    }
}

async fn until(condition: impl Fn() -> bool) {
    let waiting = async {
        while !condition() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(DEADLINE, waiting).await.unwrap();
}

#[tokio::test]
async fn members_come_first_then_the_link_then_frames_in_order() {
    let mut a = Node::new().await;
    assert!(a.mesh.view().listening.is_empty());
    let b = a.adds().await;
    let frame = |number: u16, bytes| Frame { kind: 0x0200 + number, body: vec![7; bytes] };
    // A kind of the mesh's own that is not yet known is skipped, and one too large is not sent.
    b.mesh.send(a.mesh.me(), Frame { kind: 0x01ff, body: vec![7] });
    b.mesh.send(a.mesh.me(), frame(9, MAX_FRAME_BYTES + 1));
    b.mesh.send(a.mesh.me(), frame(1, MAX_FRAME_BYTES));
    b.mesh.send(a.mesh.me(), frame(2, 0));
    let describe = |event| match event {
        Event::Members(members) => Some(format!("{} members", members.len())),
        Event::Connected(_) => Some("connected".into()),
        Event::Frame { frame, .. } => Some(format!("{:#x}", frame.kind)),
        _ => Some("other".into()),
    };
    for expected in ["1 members", "2 members", "connected", "0x201", "0x202"] {
        assert_eq!(a.next(describe).await, expected);
    }
}

#[tokio::test]
async fn own_peers_find_each_other_without_mdns_and_again_after_restarts() {
    let a = Node::new().await;
    let (mut b, mut c) = (a.adds().await, a.adds().await);
    b.linked(&c).await;
    assert_eq!(c.names(), ["host-3", "host", "host-2"]);
    a.mesh.stop().await;
    let listening = b.mesh.view().listening;
    b.restart("host").await;
    c.restart("host").await;
    b.linked(&c).await;
    assert_eq!(b.mesh.view().listening, listening);
}

#[tokio::test]
async fn a_restart_is_announced_while_the_old_link_lingers() {
    let mut a = Node::new().await;
    let b = a.adds().await;
    let connected = |event| matches!(event, Event::Connected(_)).then_some(());
    a.next(connected).await;
    b.mesh.stop().await;
    // A run of b that stops answering with its link still open, as after a power cut.
    let (freeze, frozen) = tokio::sync::oneshot::channel::<()>();
    let (_thaw, thawed) = std::sync::mpsc::sync_channel::<()>(0);
    let lingering = options(&b.folder, "host");
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let _mesh = runtime.block_on(async { (Mesh::start(lingering).await, frozen.await) });
        thawed.recv().ok();
    });
    a.next(connected).await;
    drop(freeze);

    let _again = Mesh::start(options(&b.folder, "host")).await.unwrap();
    assert!(a.next(|event| Some(connected(event).is_some())).await);
}

#[tokio::test]
async fn a_removed_computer_loses_its_streams_and_returns_with_a_new_key() {
    let mut a = Node::new().await;
    let mut b = a.adds().await;
    let old = b.mesh.me();
    let mut near = b.mesh.open(a.mesh.me()).await.unwrap();
    near.write_u8(7).await.unwrap();
    let stream = |event| if let Event::Stream { stream, .. } = event { Some(stream) } else { None };
    let mut far = a.next(stream).await;
    assert_eq!(far.read_u8().await.unwrap(), 7);

    a.mesh.remove(old).await.unwrap();
    assert!(a.mesh.open(old).await.is_err());
    assert!(far.read(&mut [0]).await.is_err() && near.read(&mut [0]).await.is_err());
    assert!(a.next(|event| Some(matches!(event, Event::Disconnected(id) if id == old))).await);
    until(|| !b.mesh.is_member()).await;
    assert!(matches!(
        b.mesh.invite(LIFETIME, protocol::role::Role::Full).await,
        Err(Error::Change(_))
    ));

    let joined = b.mesh.join(&a.ticket().await, false).await.unwrap();
    b.next(|event| matches!(event, Event::KeyChanged).then_some(())).await;
    b.restart("host").await;
    assert!(b.mesh.me() == joined.id && joined.id != old);
    b.linked(&a).await;
}

#[tokio::test]
async fn a_keyring_with_own_peers_is_left_only_on_request() {
    let (a, other) = (Node::new().await, Node::new().await);
    let (b, ticket) = (a.adds().await, other.ticket().await);
    assert!(matches!(b.mesh.join(&ticket, false).await, Err(Error::WouldLeave(_))));
    assert!(matches!(b.mesh.recover(Phrase([1; 16]), false).await, Err(Error::WouldReplace(_))));
    assert_eq!(b.mesh.view().account, a.mesh.view().account);

    b.mesh.join(&ticket, true).await.unwrap();
    assert_eq!(b.mesh.view().account, other.mesh.view().account);
    until(|| a.mesh.problem(b.mesh.me()).is_some_and(|it| it.contains("has left"))).await;
    assert!(matches!(a.mesh.join(&ticket, true).await, Err(Error::Refused(Refusal::Used))));
}

#[tokio::test]
async fn a_computer_that_a_thief_removed_keeps_the_phrase_until_told_otherwise() {
    let (first, other) = (Node::new().await, Node::new().await);
    let (stolen, ticket) = (first.adds().await, other.ticket().await);
    stolen.mesh.remove(first.mesh.me()).await.unwrap();
    until(|| !first.mesh.is_member()).await;
    let refusal = first.mesh.join(&ticket, false).await.unwrap_err().to_string();
    assert!(refusal.contains("keyring backup"), "{refusal}");
    let recovery = first.mesh.recover(Phrase([1; 16]), false).await;
    assert!(matches!(recovery, Err(Error::WouldReplace(_))));

    first.mesh.confirm_backup(first.mesh.phrase().unwrap()).await.unwrap();
    first.mesh.join(&ticket, false).await.unwrap();
}

#[tokio::test]
async fn a_rename_outlives_a_restart_and_yields_to_a_new_setting() {
    let a = Node::new().await;
    let mut b = a.adds().await;
    a.mesh.rename(b.mesh.me(), Name::nearest("desk")).await.unwrap();
    until(|| b.names()[0] == "desk").await;
    b.restart("host").await;
    b.mesh.set_name("host".into()).await;
    assert_eq!(b.names()[0], "desk");
    b.restart("attic").await;
    until(|| a.names() == ["host", "attic"]).await;
}

#[tokio::test]
async fn a_recovery_ends_open_invitations_and_tells_the_shut_out() {
    let a = Node::new().await;
    let b = a.adds().await;
    let (phrase, ticket) = (a.mesh.phrase().unwrap(), b.ticket().await);
    assert!(matches!(b.mesh.phrase(), Err(Error::NoPhrase)));
    // A computer hears that it is shut out when it dials, so it must have the address by then.
    until(|| !a.mesh.0.address_file.read().book.of(b.mesh.me()).is_empty()).await;
    assert_eq!(b.mesh.recover(phrase, false).await.unwrap().shut_out, [Name::nearest("host")]);
    until(|| !a.mesh.is_member()).await;
    assert!(matches!(a.mesh.join(&ticket, false).await, Err(Error::Refused(Refusal::Unknown))));
    a.mesh.join(&b.ticket().await, false).await.unwrap();
    a.linked(&b).await;
}

#[tokio::test]
async fn a_confirmed_backup_leaves_no_phrase_on_disk() {
    let a = Node::new().await;
    let phrase = a.mesh.phrase().unwrap();
    let path = a.folder.path().join("identity");
    let on_disk = || std::fs::read(&path).unwrap().windows(16).any(|bytes| bytes == phrase.0);
    assert!(matches!(a.mesh.confirm_backup(Phrase([1; 16])).await, Err(Error::OtherPhrase)));
    assert!(on_disk());
    a.mesh.confirm_backup(phrase.clone()).await.unwrap();
    assert!(!on_disk());
}

#[tokio::test]
async fn a_damaged_identity_is_refused_and_left_as_it_is() {
    let a = Node::new().await;
    a.adds().await;
    a.mesh.stop().await;
    let path = a.folder.path().join("identity");
    let mut bytes = std::fs::read(&path).unwrap();
    *bytes.iter_mut().nth_back(9).unwrap() ^= 1;
    std::fs::write(&path, &bytes).unwrap();
    assert!(matches!(Mesh::start(options(&a.folder, "host")).await, Err(Error::Damaged(_))));
    assert_eq!(std::fs::read(&path).unwrap(), bytes);
}

#[test]
fn the_files_are_frozen() {
    let identity = identity::Identity::new([1; 32], Phrase([2; 16]), Name::nearest("laptop"));
    let mut known = addresses::SavedAddresses { port: 4100, ..Default::default() };
    known
        .book
        .confirm(ComputerId([3; 32]), &[protocol::address::Address::parse("::1", 7).unwrap()]);
    let hex = |bytes: Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    insta::assert_snapshot!(
        [identity.to_bytes(), protocol::codec::encode(&known)].map(hex).join("\n")
    );
}

#[tokio::test]
async fn a_join_across_a_version_gap_says_which_computer_to_upgrade() {
    let (a, b) = (Node::new().await, Node::new().await);
    let Pass::Ticket(mut ticket) = a.ticket().await else { panic!() };
    let options = crate::Options::new(a.mesh.key().clone(), crate::Access::nobody());
    let version = crate::VERSION + 1;
    let newer = Net::start(crate::Options { version, ..options }).unwrap();
    let port = newer.listen(([127, 0, 0, 1], 0).into()).await.unwrap();
    ticket.addresses = vec![protocol::address::Address::parse("127.0.0.1", port).unwrap()];
    let error = b.mesh.join(&Pass::Ticket(ticket), false).await.unwrap_err();
    assert!(error.to_string().contains("upgrade this computer"), "{error}");
}

#[tokio::test]
async fn a_stranger_gets_no_stream_and_no_facts_and_the_daemon_never_hears_of_it() {
    let mut a = Node::new().await;
    let Pass::Ticket(ticket) = a.ticket().await else { panic!() };
    let stranger = identity::Identity::new([1; 32], Phrase([2; 16]), Name::nearest("stranger"));
    let access = crate::Access { own_peers: Arc::new(|_| true), ..crate::Access::nobody() };
    let net = Net::start(crate::Options::new(stranger.key(), access)).unwrap();
    let dial = async || net.dial(ticket.issuer, &ticket.addresses).await.unwrap().0;
    assert!(dial().await.open(Purpose::Data).await.is_err());

    // With its own keyring, and with a copy of the one that it is not in.
    for facts in [stranger.keyring.facts(), a.mesh.0.identity_file.read().keyring.facts()] {
        let connection = dial().await;
        let mut stream = connection.open(Purpose::Link).await.unwrap();
        let hello = Hello { session: 1, facts, instance: Instance::default() };
        frames::send(&mut stream, &LinkMessage::Hello(hello)).await.unwrap();
        let _ = frames::write(&mut stream, &Frame { kind: 0x0201, body: vec![7] }).await;
        let answer: LinkMessage = frames::receive(&mut stream).await.unwrap();
        assert_eq!(answer, LinkMessage::Dismissed(None));
    }
    assert!(a.next(|event| Some(matches!(event, Event::Members(all) if all.len() == 1))).await);
    assert!(a.events.is_empty());
}

#[tokio::test]
async fn a_guest_is_handed_over_and_is_rationed_only_until_it_is_trusted() {
    let (host, visitor) = (Node::new().await, Node::new().await);
    let (proven, trusted) = watch::channel(false);
    let mut guests = host.mesh.receive_guests(Arc::new(move |_| *trusted.borrow()));
    host.mesh.go_online().await.unwrap();
    let connection = visitor.mesh.visit(host.mesh.me(), &host.mesh.own_addresses()).await.unwrap();
    let mut stream = connection.open(Purpose::Member).await.unwrap();
    let mut guest = timeout(DEADLINE, guests.recv()).await.unwrap().unwrap();
    assert_eq!((guest.connection.peer(), guest.purpose), (visitor.mesh.me(), Purpose::Member));
    proven.send_replace(true);
    let (sent, mut received) = (vec![7; 1 << 20], vec![0; 1 << 20]);
    tokio::try_join!(stream.write_all(&sent), guest.stream.read_exact(&mut received)).unwrap();
    assert!(!host.mesh.is_connected(visitor.mesh.me()));
}

#[tokio::test]
async fn a_relayed_visit_ends_once_a_direct_one_is_to_be_had() {
    let folder = TempDir::new().unwrap();
    let announcing = Options { announce: vec!["127.0.0.1".into()], ..options(&folder, "relay") };
    let (mesh, events) = Mesh::start(announcing).await.unwrap();
    let relay = Node { mesh, events, folder };
    let (host, visitor) = (relay.adds().await, Node::new().await);
    let [mut guests, _] = [&host, &visitor].map(|it| it.mesh.receive_guests(Arc::new(|_| true)));
    let relayed = || host.mesh.own_addresses().into_iter().find(|address| address.is_relayed());
    until(|| relayed().is_some()).await;

    let through = [relayed().unwrap()];
    for route in [Route::Relayed, Route::Direct] {
        let connection = visitor.mesh.visit(host.mesh.me(), &through).await.unwrap();
        let _stream = connection.open(Purpose::Member).await.unwrap();
        let guest = timeout(DEADLINE, guests.recv()).await.unwrap().unwrap();
        assert_eq!([connection.route(), guest.connection.route()], [route; 2]);
        until(|| route == Route::Direct || connection.is_closed()).await;
    }
}
