//! What an upgraded connection carries: `kind (1 byte) | length (4 bytes, big-endian) | payload`.
//!
//! The node's own frames are CBOR and need flow control, so they are translated here.

use std::io;
use std::pin::pin;
use std::time::Duration;

use api::ending::Ended;
use api::v1::{CommandEnd, Event, TerminalSize};
use api::workspaces::Entered;
use hints::Reader;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use os::frames::Stream;
use protocol::workspace::exec::{Input, Output, Signal};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf, copy, sink};
use tokio::time::timeout;

use super::command::{self, FromCommand, ToCommand};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const SIGNAL: u8 = 3;
const RESIZE: u8 = 4;
const EVENT: u8 = 5;
const END: u8 = 6;

/// The largest payload from a client.
const MAX_PAYLOAD_BYTES: u32 = 1 << 20;
/// How often a silent command's client is written to. While its input is not being read, only a
/// failed write shows that it has gone.
const PROBE: Duration = Duration::from_secs(5);
/// How long input is still read after the end. Closing with unread input would reset the
/// connection, and the client could lose the last frames.
const LINGER: Duration = Duration::from_secs(10);

/// Keeps `held` open until it ends or the client leaves.
pub async fn hold(upgrade: OnUpgrade, mut held: Stream) {
    let Some(mut client) = connection(upgrade).await else { return };
    let (mut from_client, mut from_node) = (sink(), sink());
    tokio::select! {
        _ = copy(&mut client, &mut from_client) => {}
        _ = copy(&mut held, &mut from_node) => {}
    }
}

/// Connects the client to the command on `stream`, until one of them ends.
pub async fn attach(upgrade: OnUpgrade, entered: Entered, stream: Stream) {
    if let Some(client) = connection(upgrade).await {
        relay(client, entered, stream).await;
    }
}

async fn connection(upgrade: OnUpgrade) -> Option<Stream> {
    let client: Stream = Box::new(TokioIo::new(upgrade.await.ok()?));
    Some(client)
}

async fn relay(client: Stream, entered: Entered, stream: Stream) {
    let (from_client, to_client) = tokio::io::split(client);
    let (to_command, from_command) = command::split(stream);
    let mut input = pin!(pass_input(from_client, to_command));
    let has_ended = tokio::select! {
        _ = &mut input => false,
        sent = pass_output(from_command, to_client, entered) => sent.is_ok(),
    };
    if has_ended {
        timeout(LINGER, input).await.ok();
    }
}

/// Returns when the client closes the connection, or sends a frame that is malformed.
async fn pass_input(client: ReadHalf<Stream>, mut command: ToCommand) -> io::Result<()> {
    let mut client = BufReader::new(client);
    loop {
        let (kind, length) = (client.read_u8().await?, client.read_u32().await?);
        if length > MAX_PAYLOAD_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut payload = vec![0; length as usize];
        client.read_exact(&mut payload).await?;
        let input = match kind {
            STDIN if payload.is_empty() => Input::CloseStdin(()),
            STDIN => {
                command.write(&payload).await.ok();
                continue;
            }
            SIGNAL => Input::Signal(signal(&payload).ok_or(io::ErrorKind::InvalidData)?),
            RESIZE => Input::Resize(serde_json::from_slice::<TerminalSize>(&payload)?.into()),
            _ => continue,
        };
        // A command that has ended takes no input, and the output side reports its end.
        command.send(input).await.ok();
    }
}

fn signal(name: &[u8]) -> Option<Signal> {
    Some(match name {
        b"HUP" => Signal::Hangup,
        b"INT" => Signal::Interrupt,
        b"QUIT" => Signal::Quit,
        b"TERM" => Signal::Terminate,
        b"KILL" => Signal::Kill,
        b"USR1" => Signal::User1,
        b"USR2" => Signal::User2,
        _ => return None,
    })
}

async fn pass_output(
    mut command: FromCommand,
    mut client: WriteHalf<Stream>,
    entered: Entered,
) -> io::Result<()> {
    let ended = loop {
        let mut next = pin!(command.next());
        let output = loop {
            match timeout(PROBE, &mut next).await {
                Ok(output) => break output,
                Err(_) => send(&mut client, json_frame(EVENT, &Event::Took { bytes: 0 })).await?,
            }
        };
        let bytes = match output {
            Some(Output::Stdout(bytes)) => frame(STDOUT, &bytes),
            Some(Output::Stderr(bytes)) => frame(STDERR, &bytes),
            Some(Output::Took(bytes)) => json_frame(EVENT, &Event::Took { bytes }),
            Some(Output::Linked(up)) => json_frame(EVENT, &Event::Link { up }),
            Some(Output::Refusal(note)) => {
                json_frame(EVENT, &Event::Note { text: command::explain_refusal(&note) })
            }
            Some(Output::Ended(ending)) => break Ended::of(&ending, &entered.ran_on),
            None => break Ended::lost(&entered.ran_on),
        };
        send(&mut client, bytes).await?;
    };
    let end = json_frame(END, &CommandEnd { entered, ended });
    send(&mut client, end).await?;
    client.shutdown().await
}

async fn send(client: &mut WriteHalf<Stream>, frame: Vec<u8>) -> io::Result<()> {
    client.write_all(&frame).await?;
    client.flush().await
}

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [[kind].as_slice(), length.as_slice(), payload].concat()
}

fn json_frame(kind: u8, value: &impl Serialize) -> Vec<u8> {
    frame(kind, Reader::Program.json(value).to_string().as_bytes())
}
