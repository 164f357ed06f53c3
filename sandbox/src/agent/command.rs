//! Runs one command, and carries its input and output as frames.

use std::future::pending;
use std::io;

use futures::future::join_all;
use protocol::codec::Message;
use protocol::job::Ending;
use protocol::workspace::exec::{self, INPUT_WINDOW_BYTES, Input, Output, PIECE_BYTES};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::group::Group;
use super::streams::{Descriptor, Streams};
use super::terminal::Terminal;
use crate::step::Step;
use crate::tunnel::Exec;
use crate::{Stream, framing};

/// `unreported` is dropped once the command has ended, and its ending has been sent if it can be.
pub(super) async fn run(
    exec: Exec,
    stream: Stream,
    unreported: TaskTrackerToken,
) -> io::Result<()> {
    let (mut from_node, mut to_node) = tokio::io::split(stream);
    let (output, mut frames) = mpsc::channel(1);
    let running = async {
        let output = output;
        let ending =
            if exec.detach { detach(exec) } else { attend(&exec, &mut from_node, &output).await };
        output.send(Output::Ended(ending.unwrap_or_else(|failure| failure))).await.ok();
    };
    let sending = async move {
        while let Some(frame) = frames.recv().await {
            framing::send(&mut to_node, &frame).await?;
        }
        to_node.shutdown().await
    };
    let ((), sent) = tokio::join!(running, sending);
    drop(unreported);
    // Input that is still on its way must not fail before the node has read the ending.
    tokio::io::copy(&mut from_node, &mut tokio::io::sink()).await.and(sent)
}

fn detach(exec: Exec) -> Result<Ending, Ending> {
    let group = Group::start(&exec, None)?;
    tokio::spawn(async move { group.wait(&exec, &CancellationToken::new()).await });
    Ok(Ending::Exited(0))
}

/// Returns when the command has ended and all of its output is in `output`. It fails if the command
/// could not be started.
async fn attend(
    exec: &Exec,
    from_node: &mut ReadHalf<Stream>,
    output: &mpsc::Sender<Output>,
) -> Result<Ending, Ending> {
    let opened = Streams::open(exec.terminal).step("open the command's pipes or terminal");
    let (streams, theirs) = opened.map_err(|error| Ending::Fault(error.to_string()))?;
    let Streams { stdin, sources, terminal } = streams;
    let group = Group::start(exec, Some(theirs))?;

    let [hung_up, exited] = [(); 2].map(|()| CancellationToken::new());
    // It holds a whole window, so that a signal never waits behind input.
    let (queue, queued) = tokio::io::duplex(INPUT_WINDOW_BYTES);
    let listening = async {
        take_input(from_node, queue, group, terminal.as_ref(), output).await.ok();
        hung_up.cancel();
    };
    let input = async {
        tokio::join!(listening, feed(queued, stdin, terminal.as_ref(), output));
        pending().await
    };
    let waiting = async {
        let _exited = exited.clone().drop_guard();
        tokio::select! { ending = group.wait(exec, &hung_up) => ending, never = input => never }
    };
    let mut pumps = Vec::new();
    for source in sources {
        pumps.push(source.pump(output, &exited));
    }
    let (ending, _) = tokio::join!(waiting, join_all(pumps));
    Ok(ending)
}

/// Acts on the node's frames until its stream ends. Standard input goes to `queue`.
async fn take_input(
    from_node: &mut ReadHalf<Stream>,
    mut queue: DuplexStream,
    group: Group,
    terminal: Option<&Terminal>,
    output: &mpsc::Sender<Output>,
) -> io::Result<()> {
    loop {
        let frame = framing::receive_frame(from_node).await?;
        let input = Input::from_frame(&frame).map_err(io::Error::other)?;
        match (input, terminal) {
            (Some(Input::Stdin(bytes)), _) => {
                if queue.write_all(&bytes).await.is_err() {
                    output.send(Output::Took(bytes.len() as u64)).await.ok();
                }
            }
            (Some(Input::CloseStdin(())), _) => queue.shutdown().await?,
            (Some(Input::Resize(size)), Some(terminal)) => terminal.resize(size),
            (Some(Input::Signal(signal)), _) => group.signal(native(signal)),
            (Some(Input::Resize(_)), None) | (None, _) => {}
        }
    }
}

/// Passes what is `queued` to the command, and then ends its input.
async fn feed(
    mut queued: DuplexStream,
    stdin: Descriptor,
    terminal: Option<&Terminal>,
    output: &mpsc::Sender<Output>,
) {
    let mut buffer = vec![0; PIECE_BYTES];
    let mut is_within_line = false;
    while let Ok(length @ 1..) = queued.read(&mut buffer).await {
        // If the command has closed its input, the rest is discarded.
        stdin.write_all(&buffer[..length]).await.ok();
        is_within_line = !matches!(buffer[length - 1], b'\n' | b'\r');
        output.send(Output::Took(length as u64)).await.ok();
    }
    if let Some(terminal) = terminal {
        stdin.write_all(&terminal.end_of_input(is_within_line)).await.ok();
    }
}

fn native(signal: exec::Signal) -> Signal {
    match signal {
        exec::Signal::Hangup => Signal::HUP,
        exec::Signal::Interrupt => Signal::INT,
        exec::Signal::Quit => Signal::QUIT,
        exec::Signal::Terminate => Signal::TERM,
        exec::Signal::Kill => Signal::KILL,
        exec::Signal::User1 => Signal::USR1,
        exec::Signal::User2 => Signal::USR2,
    }
}
