use std::io;
use std::path::PathBuf;
use std::time::Duration;

use protocol::codec::{Frame, MAX_BODY_BYTES};
use protocol::hint;
use protocol::hint::Notice;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use super::packet::Packet;
use super::*;
use crate::{Activity, ErrorKind, Progress, StreamCall, Update, Updates};

#[derive(Serialize, Deserialize)]
enum Sample {
    Echo(String),
    Refuse,
    Hang,
}

crate::calls! {
    Sample = "sample" => String;
}

/// Holds a token that is cancelled when a hanging call is dropped.
#[derive(Clone, Default)]
struct Answers(CancellationToken);

impl Handler for Answers {
    async fn handle(
        &self,
        _: &str,
        json: &[u8],
        updates: Updates,
    ) -> Result<Vec<u8>, crate::Error> {
        match serde_json::from_slice(json).unwrap() {
            Sample::Echo(text) => {
                for byte in 0..=255 {
                    updates.send(Update::Stdout(vec![byte])).await.unwrap();
                }
                Ok(serde_json::to_vec(&text).unwrap())
            }
            Sample::Refuse => Err(ErrorKind::NotFound.because("no")),
            Sample::Hang => {
                let _dropped = self.0.drop_guard_ref();
                updates.send(Update::Note("hanging".into())).await.unwrap();
                std::future::pending().await
            }
        }
    }
}

/// Serves in a home whose path is too long for an address, where a dead node left its socket.
fn serve(answers: impl Handler) -> (TempDir, PathBuf) {
    let scratch = tempfile::tempdir().unwrap();
    let home = scratch.path().join("h".repeat(150));
    std::fs::create_dir(&home).unwrap();
    std::mem::forget(Server::bind(&home).unwrap());
    tokio::spawn(Server::bind(&home).unwrap().serve(answers));
    (scratch, home)
}

#[tokio::test]
async fn updates_come_in_order_before_a_reply_of_several_frames() {
    let (_scratch, home) = serve(Answers::default());
    let (text, mut seen) = ("x".repeat(MAX_BODY_BYTES + 1), Vec::new());
    let reply = Client::connect(&home).await.unwrap().call(Sample::Echo(text.clone()), |update| {
        seen.push(update);
        Ok(())
    });
    assert!(reply.await.unwrap() == text);
    assert_eq!(seen, Vec::from_iter((0..=255).map(|byte| Update::Stdout(vec![byte]))));
}

#[tokio::test]
async fn a_refusal_keeps_its_code() {
    let (_scratch, home) = serve(Answers::default());
    let refusal = Client::connect(&home).await.unwrap().call(Sample::Refuse, |_| Ok(())).await;
    assert_eq!(crate::Error::from(refusal.unwrap_err()), ErrorKind::NotFound.because("no"));
}

#[tokio::test]
async fn a_call_is_dropped_when_its_caller_goes_away() {
    let answers = Answers::default();
    let (_scratch, home) = serve(answers.clone());
    let client = Client::connect(&home).await.unwrap();
    let left = client.call(Sample::Hang, |_| Err(io::ErrorKind::BrokenPipe.into())).await;
    assert!(matches!(left, Err(CallError::Abandoned(_))));
    tokio::time::timeout(Duration::from_secs(60), answers.0.cancelled()).await.unwrap();
}

impl StreamCall for Sample {}

/// Follows each reply with a stream that echoes five bytes after a greeting, and then closes.
#[derive(Clone)]
struct Echoes;

impl Handler for Echoes {
    async fn handle(&self, _: &str, _: &[u8], _: Updates) -> Result<Vec<u8>, crate::Error> {
        Ok(br#""opened""#.into())
    }

    async fn handle_connection(
        &self,
        name: &str,
        json: &[u8],
        updates: Updates,
    ) -> Result<Answer, crate::Error> {
        let (near, mut far) = tokio::io::duplex(64);
        far.write_all(b"hello ").await.unwrap();
        tokio::spawn(async move {
            let mut word = [0; 5];
            far.read_exact(&mut word).await.unwrap();
            far.write_all(&word).await.unwrap();
        });
        Ok(Answer { reply: self.handle(name, json, updates).await?, stream: Some(Box::new(near)) })
    }
}

#[tokio::test]
async fn a_stream_follows_its_reply_and_delivers_all_even_if_it_stops_reading() {
    let (_scratch, home) = serve(Echoes);
    let client = Client::connect(&home).await.unwrap();
    let (reply, mut stream) = client.open(Sample::Hang, |_| Ok(())).await.unwrap();
    assert_eq!(reply, "opened");
    stream.write_all(&b"world".repeat(100)).await.unwrap();
    let mut text = [0; 11];
    stream.read_exact(&mut text).await.unwrap();
    assert_eq!(&text, b"hello world");
    assert_eq!(stream.read(&mut text).await.unwrap_or(0), 0);
}

#[tokio::test]
async fn packets_keep_their_bytes_and_unknown_kinds_are_skipped() {
    let progress =
        Progress { activity: Activity::Inputs, computer: None, done_bytes: 1, total_bytes: 2 };
    let packets = [
        Packet::Request { name: "job.show".into(), json: br#"{"job":"last"}"#.into() },
        Packet::Update(Update::Stdout(vec![0xff])),
        Packet::Update(Update::Stderr(vec![0])),
        Packet::Update(Update::Progress(progress)),
        Packet::Update(Update::Note("note".into())),
        Packet::Update(Update::Warning("warning".into())),
        Packet::Update(Update::Warning(Notice::new("warning", hint!["hint"]))),
        Packet::Answer(Ok(b"null".into())),
        Packet::Answer(Err(ErrorKind::NotFound.because("no"))),
    ];
    let mut shown = Vec::new();
    for packet in packets {
        let mut bytes = Vec::new();
        packet.clone().send(&mut bytes).await.unwrap();
        shown.push(format!("{:02x?} {}", &bytes[..6], bytes[6..].escape_ascii()));
        let stream = [Frame { kind: 0x7fff, body: vec![1] }.to_bytes(), bytes].concat();
        assert_eq!(Packet::receive(&mut stream.as_slice()).await.unwrap(), packet);
    }
    insta::assert_snapshot!(shown.join("\n"));
}
