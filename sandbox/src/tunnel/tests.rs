use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

/// The client's opener, and the streams that the server accepts.
fn connect() -> (Opener, mpsc::Receiver<Stream>) {
    let (near, far) = tokio::io::duplex(64 << 10);
    let (mut client, opener) = Tunnel::new(Box::new(near), Side::Client);
    let (mut server, _) = Tunnel::new(Box::new(far), Side::Server);
    let (accept, accepted) = mpsc::channel(MAX_STREAMS);
    tokio::spawn(async move { client.accept().await.is_some() });
    tokio::spawn(async move {
        while let Some(stream) = server.accept().await {
            accept.try_send(stream).ok();
        }
    });
    (opener, accepted)
}

async fn pair(opener: &Opener, accepted: &mut mpsc::Receiver<Stream>) -> (Stream, Stream) {
    let mut near = opener.open().await.unwrap();
    near.write_u8(7).await.unwrap();
    let mut far = accepted.recv().await.unwrap();
    assert_eq!(far.read_u8().await.unwrap(), 7);
    far.write_u8(8).await.unwrap();
    assert_eq!(near.read_u8().await.unwrap(), 8);
    (near, far)
}

async fn rest(stream: &mut Stream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).await.unwrap();
    bytes
}

#[tokio::test]
async fn a_half_closed_stream_is_answered_while_another_is_stalled() {
    let (opener, mut accepted) = connect();
    let (mut stalled, _unread) = pair(&opener, &mut accepted).await;
    let flood = tokio::spawn(async move { stalled.write_all(&vec![0; 4 << 20]).await });
    let (mut near, mut far) = pair(&opener, &mut accepted).await;
    tokio::spawn(async move {
        let question = rest(&mut far).await;
        far.write_all(&question).await
    });
    let sent = Vec::from_iter((0..=250_u8).cycle().take(1 << 20));
    near.write_all(&sent).await.unwrap();
    near.shutdown().await.unwrap();
    assert_eq!(blake3::hash(&rest(&mut near).await), blake3::hash(&sent));
    assert!(!flood.is_finished());
}

#[tokio::test]
async fn a_writer_learns_that_a_half_closed_stream_was_dropped() {
    let (opener, mut accepted) = connect();
    let (mut near, mut far) = pair(&opener, &mut accepted).await;
    near.shutdown().await.unwrap();
    assert!(rest(&mut far).await.is_empty());
    drop(near);
    let error = far.write_all(&vec![0; 1 << 20]).await.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::BrokenPipe);
}

#[tokio::test]
async fn one_stream_too_many_is_refused_and_the_others_stay_open() {
    let (opener, mut accepted) = connect();
    let mut pairs = Vec::new();
    for _ in 0..MAX_STREAMS {
        pairs.push(pair(&opener, &mut accepted).await);
    }
    let refusal = opener.open().await.err().map(|error| error.kind());
    assert_eq!(refusal, Some(io::ErrorKind::QuotaExceeded));
    pairs.pop();
    pair(&opener, &mut accepted).await;
}
