//! Passes one command's frames between its sandbox and its session.
//!
//! On the way it adds the proxy's refusals to the output, copies the output of a job's own command
//! to that job, and supplies an ending if the sandbox goes first.

use std::io;
use std::pin::pin;

use os::frames;
use os::frames::Stream;
use protocol::job::Ending;
use protocol::workspace::exec::{Output, PIECE_BYTES};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use super::Entry;

pub(super) struct Relay {
    pub entry: Entry,
    /// From [`Entry::refusals`].
    pub refusals: mpsc::Receiver<String>,
    pub has_terminal: bool,
    /// From [`Entry::claim_terminal`].
    pub job: Option<mpsc::Sender<Output>>,
}

impl Relay {
    /// The stream for the session, and the future that serves it until the session drops that.
    pub fn to(self, command: Stream) -> (Stream, impl Future<Output = ()>) {
        let (near, far) = tokio::io::duplex(2 * PIECE_BYTES);
        let serving = async move {
            let (from_session, to_session) = tokio::io::split(near);
            let (from_command, to_command) = tokio::io::split(command);
            tokio::select! {
                () = pass_input(from_session, to_command) => {}
                Err(_) = self.pass_output(from_command, to_session) => {}
            }
        };
        (Box::new(far), serving)
    }

    async fn pass_output(
        mut self,
        mut command: impl AsyncRead + Unpin,
        mut session: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        loop {
            let output = match self.next_output(&mut command, &mut session).await? {
                Some(Output::Linked(_) | Output::Refusal(_)) => continue,
                Some(output) => output,
                None => {
                    let ending = self.entry.cause_of_break().await;
                    if ending == Ending::Cancelled {
                        let note = "the command was killed because its sandbox stopped";
                        frames::send(&mut session, &self.line(note)).await?;
                    }
                    Output::Ended(ending)
                }
            };
            if let Some(job) = &self.job {
                job.send(output.clone()).await.ok();
            }
            frames::send(&mut session, &output).await?;
            if matches!(output, Output::Ended(_)) {
                return session.shutdown().await;
            }
        }
    }

    /// `None` if the command's stream is broken. Refusals are sent while it waits.
    async fn next_output(
        &mut self,
        command: &mut (impl AsyncRead + Unpin),
        session: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<Option<Output>> {
        let mut next = pin!(frames::receive::<Output>(command));
        loop {
            let note = tokio::select! {
                biased;
                Some(note) = self.refusals.recv() => note,
                output = &mut next => return Ok(output.ok()),
            };
            frames::send(session, &Output::Refusal(note)).await?;
        }
    }

    fn line(&self, note: &str) -> Output {
        if self.has_terminal {
            Output::Stdout(format!("pitchin: {note}\r\n").into_bytes().into())
        } else {
            Output::Stderr(format!("pitchin: {note}\n").into_bytes().into())
        }
    }
}

/// Returns when the session has closed its stream.
async fn pass_input(mut session: impl AsyncRead + Unpin, mut command: impl AsyncWrite + Unpin) {
    let (mut piece, mut is_open) = (Vec::<u8>::with_capacity(PIECE_BYTES), true);
    // It reads on after the command has gone, whose last output may still be on its way.
    while session.read_buf(&mut piece).await.is_ok_and(|read| read > 0) {
        is_open =
            is_open && command.write_all(&piece).await.is_ok() && command.flush().await.is_ok();
        piece.clear();
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::DuplexStream;
    use tokio_util::sync::CancellationToken;

    use super::*;

    /// The run, the session's stream, and the sandbox's end of the command's.
    fn relay() -> (Entry, Stream, DuplexStream) {
        let entry = Entry::new(CancellationToken::new());
        let (command, sandbox) = tokio::io::duplex(1024);
        let refusals = entry.refusals();
        let relay = Relay { entry: entry.clone(), refusals, has_terminal: false, job: None };
        let (session, serving) = relay.to(Box::new(command));
        tokio::spawn(serving);
        (entry, session, sandbox)
    }

    async fn next(session: &mut Stream) -> Output {
        frames::receive(session).await.unwrap()
    }

    #[tokio::test]
    async fn a_command_that_dies_with_its_sandbox_gets_the_sandboxs_ending() {
        let (entry, mut session, mut sandbox) = relay();
        let last_words = Output::Stdout(b"half".to_vec().into());
        frames::send(&mut sandbox, &Output::Linked(false)).await.unwrap();
        frames::send(&mut sandbox, &last_words).await.unwrap();
        entry.mark_ended(&Ending::DiskLimit);
        drop(sandbox);
        assert_eq!(next(&mut session).await, last_words);
        assert_eq!(next(&mut session).await, Output::Ended(Ending::DiskLimit));
    }

    #[tokio::test]
    async fn a_refusal_comes_before_the_ending_that_it_causes() {
        let (entry, mut session, mut sandbox) = relay();
        entry.report_refusal("example.test:443");
        frames::send(&mut sandbox, &Output::Ended(Ending::Exited(7))).await.unwrap();
        assert!(matches!(next(&mut session).await, Output::Refusal(_)));
        assert_eq!(next(&mut session).await, Output::Ended(Ending::Exited(7)));
    }

    #[tokio::test]
    async fn closing_the_session_closes_the_command() {
        let (_entry, session, mut sandbox) = relay();
        drop(session);
        assert_eq!(sandbox.read(&mut [0]).await.unwrap(), 0);
    }
}
