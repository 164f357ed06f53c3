//! Real stacks on loopback.

mod gossip;
mod reach;

use std::sync::Arc;

use futures::future::join_all;
use os::frames::Stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::behaviour::MAX_STRANGERS_PER_IP;
use super::connection::MAX_DATA_STREAMS;
use super::*;

const DEADLINE: Duration = Duration::from_secs(120);

/// Long enough to take a writer for blocked. Too short a wait can only make a test pass.
const STALL: Duration = Duration::from_millis(500);

async fn stack(number: u8, version: u8, trusting: bool) -> (Net, Address) {
    let access = Access { own_peers: Arc::new(move |_| trusting), ..Access::nobody() };
    let options = Options::new(SecretKey::from_seed(&[number; 32]), access);
    let net = Net::start(Options { version, ..options }).unwrap();
    let port = net.listen(([127, 0, 0, 1], 0).into()).await.unwrap();
    (net, Address::Ip(([127, 0, 0, 1], port).into()))
}

struct Pair {
    near: Connection,
    far: Connection,
    nets: [Net; 2],
}

async fn pair(far_version: u8, trusting: bool) -> Pair {
    let ((a, _), (b, address)) = (stack(1, 1, true).await, stack(2, far_version, trusting).await);
    let (near, _) = a.dial(b.me, &[address]).await.unwrap();
    Pair { near, far: b.accept().await.unwrap(), nets: [a, b] }
}

impl Pair {
    async fn stream(&self, purpose: Purpose) -> (Stream, Stream) {
        let accept = async { self.far.incoming().await.unwrap().accept().await.unwrap() };
        let both = async { tokio::join!(self.near.open(purpose), accept) };
        let (near, far) = timeout(DEADLINE, both).await.unwrap();
        (near.unwrap(), far)
    }
}

/// Writes until the stream blocks, and gives the bytes that it took.
async fn fill(stream: &mut Stream) -> usize {
    let mut written = 0;
    while let Ok(taken) = timeout(STALL, stream.write(&[7; 16 << 10])).await {
        written += taken.unwrap();
        assert!(written < 64 << 20, "the stream never blocks");
    }
    written
}

#[test]
fn a_peer_id_is_the_one_that_libp2p_gives_the_key() {
    let theirs = libp2p::identity::Keypair::ed25519_from_bytes([5; 32]).unwrap();
    let computer = ComputerId(SecretKey::from_seed(&[5; 32]).public());
    assert_eq!(computer.peer_id(), theirs.public().to_peer_id().to_string());
    assert_eq!(ids::to_computer(theirs.public().to_peer_id()), Some(computer));
}

#[tokio::test]
async fn an_address_that_leads_to_another_computer_does_not_spoil_the_dial() {
    let ((a, _), (b, right)) = (stack(1, 1, true).await, stack(2, 1, true).await);
    let (_other, wrong) = stack(3, 1, true).await;
    assert!(a.dial(b.me, std::slice::from_ref(&wrong)).await.is_err());
    assert_eq!(a.dial(b.me, &[wrong, right.clone()]).await.unwrap().1, right);
}

#[tokio::test]
async fn a_busy_port_is_not_shared() {
    let ((a, _), (_b, Address::Ip(busy))) = (stack(1, 1, true).await, stack(2, 1, true).await)
    else {
        panic!()
    };
    assert_eq!(a.listen(busy).await.unwrap_err().kind(), io::ErrorKind::AddrInUse);
}

#[tokio::test]
async fn each_side_of_a_version_gap_knows_which_computer_to_upgrade() {
    let pair = pair(2, true).await;
    assert!(matches!(pair.near.open(Purpose::Link).await, Err(OpenError::PeerIsNewer)));
    assert!(matches!(pair.far.open(Purpose::Pair).await, Err(OpenError::PeerIsOlder)));
}

#[tokio::test]
async fn a_lost_link_is_an_error_and_a_finished_stream_is_not() {
    let pair = pair(1, true).await;
    let (mut near, mut far) = pair.stream(Purpose::Data).await;
    near.write_all(b"all").await.unwrap();
    near.shutdown().await.unwrap();
    assert_eq!(far.read_to_end(&mut Vec::new()).await.unwrap(), 3);

    let (near, far) = pair.stream(Purpose::Data).await;
    pair.nets[0].stop().await;
    for mut stream in [near, far] {
        let read = timeout(DEADLINE, stream.read_u8()).await.unwrap();
        assert_eq!(read.unwrap_err().kind(), io::ErrorKind::ConnectionAborted);
    }
}

#[tokio::test]
async fn a_spare_is_written_to_with_no_answer_from_the_peer() {
    let pair = pair(1, true).await;
    let near = pair.near.clone();
    tokio::spawn(async move { near.keep_spares().await });
    let incoming = pair.far.incoming().await.unwrap();
    assert_eq!(incoming.purpose, Purpose::Spare);
    // No other stream is accepted, so only the spare can be opened.
    let sending = async {
        loop {
            if let Ok(opened) = timeout(STALL / 10, pair.near.open(Purpose::Data)).await {
                let mut stream = opened.unwrap();
                stream.write_u8(7).await.unwrap();
                return stream;
            }
        }
    };
    let both = async { tokio::join!(sending, incoming.accept()) };
    let (_near, far) = timeout(DEADLINE, both).await.unwrap();
    assert_eq!(far.unwrap().read_u8().await.unwrap(), 7);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_slows_down_holds_back_the_writer() {
    let pair = pair(1, true).await;
    let (mut near, mut far) = pair.stream(Purpose::Data).await;
    // A quick start, in which the window grows.
    let (sent, mut received) = (vec![7; 16 << 20], vec![0; 16 << 20]);
    tokio::try_join!(near.write_all(&sent), far.read_exact(&mut received)).unwrap();
    assert!(fill(&mut near).await <= 9 << 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn hundreds_of_full_streams_are_bounded_and_leave_room_for_frames() {
    let pair = pair(1, true).await;
    let (mut link, mut far_link) = pair.stream(Purpose::Link).await;
    let opening = join_all((0..MAX_DATA_STREAMS).map(|_| pair.near.open(Purpose::Data)));
    let accepting = async {
        let mut accepted = Vec::new();
        while accepted.len() < MAX_DATA_STREAMS {
            accepted.push(pair.far.incoming().await.unwrap().accept().await.unwrap());
        }
        accepted
    };
    let (opened, mut unread) = tokio::join!(opening, accepting);
    let mut opened: Vec<_> = opened.into_iter().map(Result::unwrap).collect();
    let buffered: usize = join_all(opened.iter_mut().map(fill)).await.into_iter().sum();
    assert!(buffered <= 50 << 20, "{buffered}");

    link.write_u8(1).await.unwrap();
    assert_eq!(timeout(DEADLINE, far_link.read_u8()).await.unwrap().unwrap(), 1);

    assert!(timeout(STALL, pair.near.open(Purpose::Data)).await.is_err());
    drop((opened.pop(), unread.pop()));
    pair.stream(Purpose::Data).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_is_ahead_of_its_readers_waits_for_them_and_loses_nothing() {
    const STREAM_BYTES: usize = 240 << 10;
    let access = Access { guests: Arc::new(|_| true), ..Access::nobody() };
    let far = Net::start(Options::new(SecretKey::from_seed(&[2; 32]), access)).unwrap();
    let port = far.listen(([127, 0, 0, 1], 0).into()).await.unwrap();
    let (net, _) = stack(1, VERSION, true).await;
    let (near, _) = net.dial(far.me, &[Address::Ip(([127, 0, 0, 1], port).into())]).await.unwrap();
    let pair = Pair { near, far: far.accept().await.unwrap(), nets: [net, far] };
    let (mut writers, mut readers) = (Vec::new(), Vec::new());
    while writers.len() * STREAM_BYTES < backlog::OTHERS_BYTES * 3 / 2 {
        let (mut near, far) = pair.stream(Purpose::Data).await;
        readers.push(far);
        writers.push(async move {
            near.write_all(&vec![7; STREAM_BYTES]).await.unwrap();
            near.shutdown().await.unwrap();
        });
    }
    let writing = tokio::spawn(join_all(writers));
    let stalled = async { while timeout(STALL, pair.near.versions()).await.is_ok() {} };
    timeout(DEADLINE, stalled).await.unwrap();

    let read = async |mut far: Stream| far.read_to_end(&mut Vec::new()).await.unwrap();
    let lengths = timeout(DEADLINE, join_all(readers.into_iter().map(read))).await.unwrap();
    assert!(lengths.iter().all(|length| *length == STREAM_BYTES));
    writing.await.unwrap();
}

#[tokio::test]
async fn a_stranger_is_slowed_and_then_cut_off() {
    let pair = pair(1, false).await;
    let started = tokio::time::Instant::now();
    let (mut near, mut far) = pair.stream(Purpose::Pair).await;
    let (sent, mut received) = (vec![7; 4 << 20], Vec::new());
    let talk = async { tokio::join!(near.write_all(&sent), far.read_to_end(&mut received)) };
    let (written, read) = timeout(DEADLINE, talk).await.unwrap();
    assert!(written.is_err() && read.is_err());
    assert!(received.len() <= monitor::STRANGER_BYTES);
    let rations = u32::try_from(received.len() / monitor::RATE_BYTES).unwrap();
    assert!(started.elapsed() >= monitor::RATE_PERIOD * rations.saturating_sub(2));
}

#[tokio::test]
async fn one_address_can_hold_only_a_few_strangers_connections() {
    let ((a, _), (b, address)) = (stack(1, 1, true).await, stack(2, 1, false).await);
    let dial = async || a.dial(b.me, std::slice::from_ref(&address)).await;
    let mut held = Vec::new();
    for _ in 0..MAX_STRANGERS_PER_IP {
        held.push(dial().await.unwrap());
    }
    assert!(dial().await.is_err());
    held.pop();
    let freed = async {
        while dial().await.is_err() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(DEADLINE, freed).await.unwrap();
}
