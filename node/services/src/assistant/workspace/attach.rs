//! Gives a running command its standard input, and records its output.

use std::io;

use os::frames;
use os::frames::Stream;
use protocol::job::{Ending, JobSpec};
use protocol::units::Bytes;
use protocol::workspace::exec::{INPUT_WINDOW_BYTES, Input, Output, PIECE_BYTES, Signal};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::daemon::logs::{Caps, Channel, Logs};

/// How much of each log is kept.
const CAPS: Caps = Caps { head: Bytes::mib(2), tail: Bytes::mib(1) };

/// Returns how the command on `stream` ended, and how much of its output was dropped.
pub(super) async fn attach(
    stream: Stream,
    stdin: &[u8],
    logs: &Logs,
    cancelled: &CancellationToken,
) -> (Ending, Bytes) {
    let (from_command, mut to_command) = tokio::io::split(stream);
    let ((stdout, from_stdout), (stderr, from_stderr)) = (duplex(PIECE_BYTES), duplex(PIECE_BYTES));
    let taken = watch::Sender::new(0);
    let sending = async {
        // A send fails if the command has ended, and its last frames are then still to be read.
        feed(&mut to_command, stdin, &taken, cancelled).await.ok();
        cancelled.cancelled().await;
        for signal in [Signal::Terminate, Signal::Kill] {
            frames::send(&mut to_command, &Input::Signal(signal)).await.ok();
            sleep(JobSpec::DEFAULT_GRACE).await;
        }
    };
    let running = async {
        tokio::select! {
            ending = receive(from_command, stdout, stderr, &taken) => ending,
            () = sending => Ending::Fault("it did not answer the request to stop".into()),
        }
    };
    let (ending, dropped_stdout, dropped_stderr) = tokio::join!(
        running,
        logs.record_ends(Channel::Stdout, from_stdout, CAPS, || ()),
        logs.record_ends(Channel::Stderr, from_stderr, CAPS, || ()),
    );
    (ending, dropped_stdout + dropped_stderr)
}

/// If it is cancelled, it leaves the input open, so that a part is not taken for the whole.
async fn feed(
    to_command: &mut (impl AsyncWrite + Unpin),
    stdin: &[u8],
    taken: &watch::Sender<u64>,
    cancelled: &CancellationToken,
) -> io::Result<()> {
    let (mut taken, mut sent) = (taken.subscribe(), 0_u64);
    for piece in stdin.chunks(PIECE_BYTES) {
        sent += piece.len() as u64;
        while sent.saturating_sub(*taken.borrow_and_update()) > INPUT_WINDOW_BYTES as u64 {
            if cancelled.run_until_cancelled(taken.changed()).await.is_none() {
                return Ok(());
            }
        }
        frames::send(to_command, &Input::Stdin(piece.to_vec().into())).await?;
    }
    frames::send(to_command, &Input::CloseStdin(())).await
}

async fn receive(
    mut from_command: impl AsyncRead + Unpin,
    mut stdout: DuplexStream,
    mut stderr: DuplexStream,
    taken: &watch::Sender<u64>,
) -> Ending {
    loop {
        match frames::receive::<Output>(&mut from_command).await {
            Ok(Output::Stdout(bytes)) => drop(stdout.write_all(&bytes).await),
            Ok(Output::Stderr(bytes)) => drop(stderr.write_all(&bytes).await),
            Ok(Output::Took(count)) => taken.send_modify(|all| *all = all.saturating_add(count)),
            Ok(Output::Linked(_)) => {}
            Ok(Output::Refusal(note)) => {
                stderr.write_all(format!("pitchin: {note}\n").as_bytes()).await.ok();
            }
            Ok(Output::Ended(ending)) => return ending,
            Err(_) => return Ending::Fault("the connection to it ended before it did".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Prints how much input it got, and then exits on the first signal.
    async fn count_input(mut stream: DuplexStream, cancelled: &CancellationToken) {
        let mut count = 0;
        loop {
            let reply = match frames::receive::<Input>(&mut stream).await.unwrap() {
                Input::Stdin(bytes) => {
                    count += bytes.len();
                    Output::Took(bytes.len() as u64)
                }
                Input::CloseStdin(()) => {
                    cancelled.cancel();
                    Output::Stdout(count.to_string().into_bytes().into())
                }
                Input::Signal(_) | Input::Resize(_) => break,
            };
            frames::send(&mut stream, &reply).await.unwrap();
        }
        frames::send(&mut stream, &Output::Ended(Ending::Exited(143))).await.unwrap();
    }

    #[tokio::test]
    async fn input_beyond_the_window_arrives_and_a_cancel_is_passed_on() {
        let folder = tempfile::tempdir().unwrap();
        let (logs, cancelled) = (Logs(folder.path().into()), CancellationToken::new());
        let ((near, far), stdin) = (duplex(PIECE_BYTES), vec![0; 3_000_000]);
        let attached = attach(Box::new(near), &stdin, &logs, &cancelled);
        let (ended, ()) = tokio::join!(attached, count_input(far, &cancelled));
        assert_eq!(ended, (Ending::Exited(143), Bytes::ZERO));
        assert_eq!(logs.read_at(Channel::Stdout, Bytes::ZERO, 100).unwrap(), b"3000000");
    }
}
