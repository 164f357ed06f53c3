//! Peers that break the rules, or follow those of a later release.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use pitchin_tests::images::noise;
use pitchin_tests::lab::{PATIENCE, eventually_some};
use pitchin_tests::peer::{Peer, frame};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::*;

const LINK: &str = "/pitchin/link/2";

/// Every protocol on which a node takes a stream.
const PROTOCOLS: [&str; 14] = [
    LINK,
    "/pitchin/pair/2",
    "/pitchin/data/2",
    "/pitchin/spare/2",
    "/pitchin/invite/2",
    "/pitchin/member/2",
    "/pitchin/gossip/2",
    "/pitchin/notes/2",
    "/pitchin/kad/2",
    "/ipfs/ping/1.0.0",
    "/libp2p/autonat/1.0.0",
    "/libp2p/dcutr",
    "/libp2p/circuit/relay/0.2.0/hop",
    "/libp2p/circuit/relay/0.2.0/stop",
];

/// Misbehaves on one connection, in the way that `turn` picks, until the node stops reading.
fn misbehave(mut socket: TcpStream, turn: usize, shaken: &AtomicUsize) -> io::Result<()> {
    let (protocol, garbage) = (PROTOCOLS[turn % PROTOCOLS.len()], noise(&turn.to_string(), 60_000));
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(Duration::from_millis(50)))?;
    if turn % 5 == 4 {
        return socket.write_all(&garbage);
    }
    let mut peer = Peer::call(socket, *blake3::hash(&garbage[..32]).as_bytes())?;
    shaken.fetch_add(1, Ordering::Relaxed);
    match turn % 5 {
        0 => peer.write_raw(&garbage),
        1 => peer.open(protocol).and_then(|stream| peer.write(stream, &garbage)),
        2 => peer.open(protocol).and_then(|stream| peer.write(stream, &frame(0x0101, !0, &[]))),
        // Frames that never end, on as many streams as it can.
        _ => PROTOCOLS.iter().cycle().take(1000).try_for_each(|protocol| {
            let stream = peer.open(protocol)?;
            peer.write(stream, &frame(0x0101, 200_000, &garbage))
        }),
    }
}

#[test]
fn a_thousand_hostile_connections_cost_little_memory_and_stop_no_job() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.node(name));
    desk.set("network.listen", "0.0.0.0:4100").start().pair(&laptop);
    let target = SocketAddr::from((desk.ip(), 4100));
    let (made, shaken) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let harass = || {
        let mut held = Vec::new();
        while held.len() < 250 {
            let socket = TcpStream::connect(target).unwrap();
            held.push(socket.try_clone().unwrap());
            misbehave(socket, made.fetch_add(1, Ordering::Relaxed), &shaken).ok();
        }
        held
    };
    let strangers = [(); 4].map(|()| lab.host("stranger"));
    let run_a_job =
        || laptop.run(["run", "--on", "desk", "--", "echo", "fine"]).ok().prints("fine");
    let held = std::thread::scope(|scope| {
        let threads = strangers.each_ref().map(|host| scope.spawn(|| host.on_network(harass)));
        while !threads.iter().all(|thread| thread.is_finished()) {
            run_a_job();
        }
        threads.map(|thread| thread.join().unwrap())
    });
    run_a_job();

    println!("{shaken:?} shook hands; the node held at most {} MiB", desk.peak_memory() >> 20);
    assert_eq!(held.iter().map(Vec::len).sum::<usize>(), 1000);
    assert!(shaken.into_inner() >= 32);
    assert!(desk.peak_memory() < 200 << 20);
    assert!(!laptop.log().contains("the link has ended"));
}

/// Fills stream after stream that nobody reads, until the node stops reading or hangs up.
fn flood(mut peer: Peer, frame_bytes: usize) -> io::Result<()> {
    (0..1000).try_for_each(|_| {
        let stream = peer.open("/pitchin/data/2")?;
        let header = [[0; 4], stream.to_be_bytes(), (frame_bytes as u32).to_be_bytes()];
        let frame = [header.as_flattened(), &vec![0; frame_bytes]].concat();
        peer.write_raw(&frame.repeat(250_000 / frame_bytes))
    })
}

#[test]
fn a_proven_peer_that_fills_every_stream_costs_little_memory_and_stops_no_job() {
    let lab = Lab::new();
    let [laptop, desk, stolen] = ["laptop", "desk", "stolen"].map(|name| lab.node(name));
    desk.set("network.listen", "0.0.0.0:4100").start().pair(&laptop);
    desk.pair(&stolen);
    stolen.stop();
    let identity = std::fs::read(stolen.home().join("keyring/identity")).unwrap();
    let call = |frame_bytes| {
        let socket = stolen.on_network(|| TcpStream::connect((desk.ip(), 4100))).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut peer = Peer::call(socket, *identity.first_chunk().unwrap()).unwrap();
        // With a first stream that says nothing, the others wait.
        peer.agree_on(LINK).unwrap();
        (peer, frame_bytes)
    };
    let before = desk.peak_memory();
    let peers: Vec<_> = [1, 100, 16_000, 250_000].repeat(3).into_iter().map(call).collect();
    let floods: Vec<_> = peers
        .into_iter()
        .map(|(peer, size)| std::thread::spawn(move || flood(peer, size)))
        .collect();
    eventually("the streams fill", || desk.peak_memory() > before + (20 << 20));
    laptop.run(["run", "--on", "desk", "--", "echo", "fine"]).ok().prints("fine");
    assert!(floods.into_iter().all(|flood| flood.join().unwrap().is_err()));

    println!("the node held at most {} MiB", desk.peak_memory() >> 20);
    assert!(desk.peak_memory() < 200 << 20);
    // The laptop's first link was to the desk. It may also have had one to the computer that stopped.
    let log = laptop.log();
    let to_desk = log.split_once("linked ").unwrap().1.split(' ').next().unwrap();
    assert!(!log.contains(&format!("the link has ended {to_desk}")));
}

/// A laptop whose own peer has stopped, and a way to answer its next dial with that own peer's key.
fn with_a_stand_in() -> (Node, impl Fn() -> Peer) {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.node(name));
    desk.set("network.listen", "0.0.0.0:4100").pair(&laptop);
    desk.stop();
    let listener = desk.on_network(|| TcpListener::bind("0.0.0.0:4100")).unwrap();
    listener.set_nonblocking(true).unwrap();
    let answer = move || {
        let identity = std::fs::read(desk.home().join("keyring/identity")).unwrap();
        eventually_some("the laptop dials", || {
            let socket = listener.accept().ok()?.0;
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            Peer::answer(socket, *identity.first_chunk().unwrap()).ok()
        })
    };
    (laptop, answer)
}

#[test]
fn an_own_peers_unknown_and_damaged_messages_are_skipped_and_an_oversized_one_ends_the_link() {
    let (laptop, answer) = with_a_stand_in();
    let mut peer = answer();
    let link = peer.accept(LINK).unwrap();
    // The laptop's own greeting holds the keyring, so it will do as an answer.
    let header = peer.read(link, 6).unwrap();
    let body = peer.read(link, u32::from_be_bytes(*header.first_chunk().unwrap()) as usize);
    peer.write(link, &[header, body.unwrap()].concat()).unwrap();

    for kind in [0x01ff, 0x02ff, 0x6001, 0x0201] {
        peer.write(link, &frame(kind, 3, &[0xff; 3])).unwrap();
    }
    eventually("the last of them is read", || {
        assert_eq!(peer.versions().unwrap(), [2, 2]);
        laptop.log().contains("a malformed message was passed over")
    });
    assert_eq!(laptop.json(["keyring", "ls"])["computers"][1]["online"], true);

    peer.write(link, &frame(0x0201, 1 << 20, &[])).unwrap();
    let sent = std::time::Instant::now();
    // It keeps talking, so that it is not silence that ends the link.
    while peer.versions().is_ok() {
        assert!(sent.elapsed() < PATIENCE);
    }
    laptop.run(["run", "--", "true"]).ok();
}

#[test]
fn status_says_which_computer_to_upgrade_when_an_own_peer_is_newer() {
    let (laptop, answer) = with_a_stand_in();
    let mut peer = answer();
    let versions = peer.accept("/pitchin/versions").unwrap();
    peer.write(versions, &[3, 4]).unwrap();
    eventually("status explains", || {
        laptop.run(["status"]).text().contains("upgrade this computer")
    });
}

#[test]
fn status_says_which_computer_to_upgrade_when_an_own_peer_speaks_version_1() {
    let (laptop, answer) = with_a_stand_in();
    let mut peer = answer();
    let versions = peer.accept("/pitchin/versions").unwrap();
    peer.write(versions, &[1, 1]).unwrap();
    eventually("status explains", || {
        let status = laptop.run(["status"]).text();
        status.lines().any(|line| line.contains("desk") && line.contains("upgrade that computer"))
    });
}
