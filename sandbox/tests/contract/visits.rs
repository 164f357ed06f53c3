//! What the stand-in node does inside a running sandbox, and the two servers that it provides.

use futures::future::BoxFuture;
use pitchin_sandbox::{AccessError, Sandbox, Stream};
use protocol::codec::{Frame, MAX_BODY_BYTES, Message};
use protocol::job::Ending;
use protocol::workspace::exec::{Command, Input, Output, Signal};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

#[derive(Debug, Serialize, Deserialize)]
pub enum Visit {
    /// Runs a command. The signal is sent when it has first printed.
    Exec { command: Command, stdin: Option<String>, signal: Option<Signal> },
    /// Asks the web server on this port for this path.
    Get(u16, String),
    /// Reads all that the file server says.
    Files,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Visited {
    pub stdout: String,
    pub stderr: String,
    /// Only a command has one.
    pub ending: Option<Ending>,
}

pub async fn make(sandbox: &Sandbox, name: &str, visit: Visit) -> Result<Visited, AccessError> {
    let mut stream = match visit {
        Visit::Exec { command, stdin, signal } => {
            return Ok(follow(sandbox.exec(name, command).await?, stdin, signal).await);
        }
        Visit::Get(port, path) => {
            let mut stream = sandbox.connect(name, port).await?;
            write(&mut stream, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await;
            stream
        }
        Visit::Files => sandbox.files(name).await?,
    };
    let mut visited = Visited::default();
    stream.read_to_string(&mut visited.stdout).await.unwrap();
    Ok(visited)
}

async fn follow(mut stream: Stream, stdin: Option<String>, mut signal: Option<Signal>) -> Visited {
    if let Some(text) = stdin {
        let frames = [Input::Stdin(text.into_bytes().into()), Input::CloseStdin(())];
        write(&mut stream, &frames.map(|input| input.to_frame().to_bytes()).concat()).await;
    }
    let mut visited = Visited::default();
    while visited.ending.is_none() {
        match read_output(&mut stream).await {
            Output::Stdout(bytes) => {
                visited.stdout.push_str(&String::from_utf8_lossy(&bytes));
                if let Some(signal) = signal.take() {
                    write(&mut stream, &Input::Signal(signal).to_frame().to_bytes()).await;
                }
            }
            Output::Stderr(bytes) => visited.stderr.push_str(&String::from_utf8_lossy(&bytes)),
            Output::Ended(ending) => visited.ending = Some(ending),
            Output::Took(_) | Output::Linked(_) | Output::Refusal(_) => {}
        }
    }
    visited
}

async fn read_output(stream: &mut Stream) -> Output {
    let mut header = [0; Frame::HEADER_BYTES];
    stream.read_exact(&mut header).await.unwrap();
    let (kind, length) = Frame::parse_header(header, MAX_BODY_BYTES).unwrap();
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await.unwrap();
    Output::from_frame(&Frame { kind, body }).unwrap().unwrap()
}

async fn write(stream: &mut Stream, bytes: &[u8]) {
    stream.write_all(bytes).await.unwrap();
    stream.flush().await.unwrap();
}

/// The file server. It says which folder it runs in.
pub fn name_the_folder(mut stream: Stream) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let folder = std::env::current_dir().unwrap();
        write(&mut stream, folder.as_os_str().as_encoded_bytes()).await;
        stream.shutdown().await.unwrap();
    })
}

/// A mock proxy that connects to nothing. It answers each request with that request's first line.
pub fn proxy() -> mpsc::Sender<Stream> {
    let (sender, mut connections) = mpsc::channel::<Stream>(1);
    tokio::spawn(async move {
        while let Some(mut stream) = connections.recv().await {
            let mut lines = BufReader::new(&mut stream).lines();
            let first = lines.next_line().await.unwrap().unwrap();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            let length = first.len();
            let answer = format!("HTTP/1.0 200 OK\r\nContent-Length: {length}\r\n\r\n{first}");
            write(&mut stream, answer.as_bytes()).await;
            stream.shutdown().await.ok();
        }
    });
    sender
}
