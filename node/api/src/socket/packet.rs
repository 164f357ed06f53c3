//! What travels on the local socket.
//!
//! | Kind     | Body                                                 |
//! |----------|------------------------------------------------------|
//! | `0x7f00` | The start of a body that the next frame continues    |
//! | `0x7f01` | A call's name, a newline, and its request as JSON    |
//! | `0x7f02` | The reply, as JSON                                   |
//! | `0x7f03` | An error, as JSON                                    |
//! | `0x7f10` | Bytes of a job's stdout; `0x7f11`, of its stderr     |
//! | `0x7f12` | Progress, as JSON                                    |
//! | `0x7f13` | A note's text; `0x7f14`, a warning's                 |
//! | `0x7f15` | A warning that has a hint, as JSON                   |
//!
//! JSON lets a command speak to a node that an older release started.

use std::io;

use os::frames;
use protocol::codec::{Frame, MAX_BODY_BYTES};
use protocol::hint::Notice;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::Update;

/// The most in one packet, over all its frames.
pub const LARGEST_BYTES: usize = 64 << 20;

const PART: u16 = 0x7f00;
const REQUEST: u16 = 0x7f01;
const REPLY: u16 = 0x7f02;
const ERROR: u16 = 0x7f03;
const STDOUT: u16 = 0x7f10;
const STDERR: u16 = 0x7f11;
const PROGRESS: u16 = 0x7f12;
const NOTE: u16 = 0x7f13;
const WARNING: u16 = 0x7f14;
const HINTED_WARNING: u16 = 0x7f15;

/// One step of a call.
#[derive(Debug, Clone, PartialEq)]
pub enum Packet {
    /// Comes first.
    Request {
        /// Which call.
        name: String,
        /// Its request.
        json: Vec<u8>,
    },
    /// Any number of these follow.
    Update(Update),
    /// Comes last.
    Answer(Result<Vec<u8>, crate::Error>),
}

impl Packet {
    /// Writes it, and flushes.
    pub async fn send(self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let (kind, mut body) = match self {
            Self::Request { name, json } => (REQUEST, [name.as_bytes(), b"\n", &json].concat()),
            Self::Answer(Ok(json)) => (REPLY, json),
            Self::Answer(Err(error)) => (ERROR, serde_json::to_vec(&error)?),
            Self::Update(Update::Stdout(bytes)) => (STDOUT, bytes),
            Self::Update(Update::Stderr(bytes)) => (STDERR, bytes),
            Self::Update(Update::Progress(progress)) => (PROGRESS, serde_json::to_vec(&progress)?),
            Self::Update(Update::Note(text)) => (NOTE, text.into_bytes()),
            Self::Update(Update::Warning(Notice { text, hint: None })) => {
                (WARNING, text.into_bytes())
            }
            Self::Update(Update::Warning(notice)) => (HINTED_WARNING, serde_json::to_vec(&notice)?),
        };
        while body.len() > MAX_BODY_BYTES {
            let rest = body.split_off(MAX_BODY_BYTES);
            frames::write(stream, &Frame { kind: PART, body }).await?;
            body = rest;
        }
        frames::write(stream, &Frame { kind, body }).await?;
        stream.flush().await
    }

    /// The next packet that this release understands. The stream's end is an error.
    pub async fn receive(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        loop {
            let Frame { kind, body } = whole(stream).await?;
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            return Ok(match kind {
                REQUEST => {
                    let mut parts = body.splitn(2, |&byte| byte == b'\n');
                    let name = text(parts.next().unwrap_or_default());
                    Self::Request { name, json: parts.next().unwrap_or_default().into() }
                }
                REPLY => Self::Answer(Ok(body)),
                ERROR => Self::Answer(Err(serde_json::from_slice(&body)?)),
                STDOUT => Self::Update(Update::Stdout(body)),
                STDERR => Self::Update(Update::Stderr(body)),
                PROGRESS => match serde_json::from_slice(&body) {
                    Ok(progress) => Self::Update(Update::Progress(progress)),
                    Err(_) => continue,
                },
                NOTE => Self::Update(Update::Note(text(&body))),
                WARNING => Self::Update(Update::Warning(text(&body).into())),
                HINTED_WARNING => Self::Update(Update::Warning(serde_json::from_slice(&body)?)),
                _ => continue,
            });
        }
    }
}

/// The next frame, joined to the parts before it.
async fn whole(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame> {
    let mut start = Vec::new();
    loop {
        let limit = LARGEST_BYTES - start.len();
        let mut frame = frames::read(stream, limit).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        if !start.is_empty() {
            start.append(&mut frame.body);
            frame.body = start;
        }
        if frame.kind != PART {
            return Ok(frame);
        }
        start = frame.body;
    }
}
