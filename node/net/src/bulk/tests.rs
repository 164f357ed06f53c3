//! Bulk connections on loopback. Firewalls and captures are the lab's.

use std::net::Ipv4Addr;

use protocol::codec::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::*;

const HERE: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const IDS: [ComputerId; 2] = [ComputerId([1; 32]), ComputerId([2; 32])];

fn link(peer: ComputerId) -> Link {
    Link { peer, address: HERE, closed: CancellationToken::new() }
}

/// Both ends, after a handshake in which each side took the other for `peers`.
async fn shake(links: [Option<Link>; 2]) -> [io::Result<Stream>; 2] {
    let ([opener, answerer], [theirs, ours]) =
        (IDS.map(|id| BulkConnections::new(id, None)), links);
    let (near, mut far) = tokio::io::duplex(1024);
    let answering = async {
        let frame = frames::read(&mut far, 1024).await?.unwrap();
        let Ok(Some(Handshake::Ask(ask))) = Handshake::from_frame(&frame) else { panic!() };
        answerer.answer(Box::new(far), ask, ours).await
    };
    tokio::join!(opener.open(Box::new(near), theirs), answering).into()
}

async fn sealed(socket: DuplexStream, noise: HandshakeState, bulk: &BulkConnections) -> Stream {
    let (lease, _) = bulk.prepare(Some(link(IDS[1])), Side::Opener).await.unwrap();
    let noise = noise.into_transport_mode().unwrap();
    Box::new(EncryptedStream::new(socket, noise, lease, Box::new(tokio::io::empty())))
}

fn keys(cipher: Cipher) -> [HandshakeState; 2] {
    let [mut a, mut b] = [Side::Answerer, Side::Opener].map(|it| noise(cipher, b"", it).unwrap());
    b.read_message(&next_noise_message(&mut a).unwrap(), &mut []).unwrap();
    a.read_message(&next_noise_message(&mut b).unwrap(), &mut []).unwrap();
    [a, b]
}

#[tokio::test]
async fn a_bulk_connection_carries_any_amount_and_ends_with_its_link() {
    let theirs = link(IDS[1]);
    let closed = theirs.closed.clone();
    let [mut near, mut far] = shake([Some(theirs), Some(link(IDS[0]))]).await.map(Result::unwrap);
    let (sent, mut got) = (Vec::from_iter((0..3_000_001_u32).map(|n| (n % 251) as u8)), Vec::new());
    let writing = async {
        // More messages than one key may seal, then messages of the greatest size.
        let (small, large) = sent.split_at(70_000);
        for piece in small.chunks(1).chain([large]) {
            near.write_all(piece).await.unwrap();
        }
        near.shutdown().await.unwrap();
    };
    tokio::join!(writing, far.read_to_end(&mut got)).1.unwrap();
    assert!(got == sent);
    closed.cancel();
    assert_eq!(near.read_u8().await.unwrap_err().kind(), io::ErrorKind::ConnectionAborted);
}

#[tokio::test]
async fn the_keys_are_bound_to_both_computers() {
    let [_, far] = shake([Some(link(ComputerId([3; 32]))), Some(link(IDS[0]))]).await;
    assert!(far.is_err_and(|error| error.to_string().contains("decrypt")));
}

#[tokio::test]
async fn a_declined_bulk_connection_leaves_the_stream_as_it_was() {
    let [mut near, mut far] = shake([Some(link(IDS[1])), None]).await.map(Result::unwrap);
    // A bulk connection would hold this back until a flush.
    near.write_u8(7).await.unwrap();
    assert_eq!(far.read_u8().await.unwrap(), 7);
}

#[tokio::test]
async fn a_changed_byte_is_never_delivered_and_the_next_try_takes_no_bulk_connection() {
    for (cipher, at) in [(Cipher::AesGcm, 30), (Cipher::ChaChaPoly, 30), (Cipher::AesGcm, 24)] {
        let (bulk, [a, b]) = (BulkConnections::new(IDS[0], None), keys(cipher));
        let ((near, mut tap), (mut onward, far)) = (tokio::io::duplex(99), tokio::io::duplex(99));
        let (mut near, mut far) = (sealed(near, a, &bulk).await, sealed(far, b, &bulk).await);
        for text in [b"first", b"later"] {
            near.write_all(text).await.unwrap();
        }
        near.shutdown().await.unwrap();
        let (mut wire, mut got) = (Vec::new(), Vec::new());
        tap.read_to_end(&mut wire).await.unwrap();
        wire[at] ^= 1;
        onward.write_all(&wire).await.unwrap();
        let refusal = far.read_to_end(&mut got).await.unwrap_err();
        assert!(refusal.to_string().contains("changed on their way") && got == b"first");
        assert!(bulk.prepare(Some(link(IDS[1])), Side::Opener).await.is_none());
    }
}

#[tokio::test]
async fn a_caller_without_the_proof_hears_nothing_and_keeps_nobody_out() {
    let ask = Ask { port: 0, cipher: Cipher::AesGcm, secret: [7; 32] };
    let ours = Rendezvous::listen(Side::Answerer, None, HERE).await.unwrap();
    let theirs = Rendezvous::listen(Side::Opener, None, HERE).await.unwrap();
    let mut stranger = TcpStream::connect((HERE, ours.port)).await.unwrap();
    stranger.write_all(&[0; 32]).await.unwrap();
    tokio::try_join!(ours.accept(&ask), theirs.dial(&ask, ours.port)).unwrap();
    assert_eq!(stranger.read(&mut [0]).await.unwrap(), 0);
}
