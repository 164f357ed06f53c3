//! Joins a transfer's thread to its stream: a task carries frames both ways, through short queues.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use os::frames;
use os::frames::Stream;
use protocol::codec::{DecodeError, Frame};
use protocol::files::wire::PULSE_KIND;
use tokio::io::{AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{self, Receiver, Sender, WeakSender};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Error;
use super::gate::Gate;

/// How often progress is polled. Counting polls, not time, ignores the time that a computer sleeps.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// After this many polls with no frame and no work, the link is considered dead.
const IDLE_POLLS: u32 = 24;
/// How long the stream is still read at the end. Dropping a stream with unread bytes resets it,
/// which could cost the peer our last frame.
const LINGER: Duration = Duration::from_secs(10);
/// Frames on their way out: enough for the disk and the network to work at once.
const OUTBOX_FRAMES: usize = 3;

/// The bounds on what a peer has sent and the thread has not yet taken.
pub struct Inbox {
    pub frames: usize,
    pub frame_bytes: usize,
}

/// The thread's end of the stream. Its calls block. Dropping it closes the stream in good order.
pub struct Wire {
    incoming: Receiver<io::Result<Frame>>,
    outgoing: Sender<Frame>,
    waited: Cell<Duration>,
}

impl Wire {
    /// Queues `frame`. If the stream is broken, [`Self::take`] says so, but only after the frames
    /// that came first: they may hold the peer's reason for leaving.
    pub fn put(&self, frame: Frame) {
        let began = Instant::now();
        let _ = self.outgoing.blocking_send(frame);
        self.waited.update(|waited| waited + began.elapsed());
    }

    /// Waits for the next frame.
    pub fn take(&mut self) -> Result<Frame, Error> {
        let began = Instant::now();
        let frame = self.incoming.blocking_recv();
        self.waited.update(|waited| waited + began.elapsed());
        frame.unwrap_or_else(|| Err(stalled())).map_err(classify)
    }

    /// As [`Self::take`], for a thread that waits for something else too. Safe to cancel.
    pub async fn next(&mut self) -> Result<Frame, Error> {
        self.incoming.recv().await.unwrap_or_else(|| Err(stalled())).map_err(classify)
    }

    /// How long the thread has waited for the stream since it last asked.
    pub fn waited(&self) -> Duration {
        self.waited.take()
    }

    /// The next frame, if one has come. Once nothing can be sent, it waits for the reason.
    pub fn poll(&mut self) -> Result<Option<Frame>, Error> {
        match self.incoming.try_recv() {
            Ok(frame) => frame.map(Some).map_err(classify),
            Err(TryRecvError::Empty) if !self.outgoing.is_closed() => Ok(None),
            Err(_) => self.take().map(Some),
        }
    }
}

fn stalled() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "nothing moved for two minutes")
}

fn classify(error: io::Error) -> Error {
    error.downcast::<DecodeError>().map_or_else(Error::Link, Error::from)
}

/// Does `work` on a thread of its own, with `stream` at hand.
pub async fn run_on_thread<T: Send + 'static>(
    stream: Stream,
    inbox: Inbox,
    work: impl FnOnce(Wire, &Gate) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let gate = Arc::<Gate>::default();
    let (arrived, incoming) = mpsc::channel(inbox.frames);
    let (outgoing, leaving) = mpsc::channel(OUTBOX_FRAMES);
    let (watched, pulses) = (Arc::clone(&gate), outgoing.downgrade());
    let carrier = AbortOnDropHandle::new(tokio::spawn(async move {
        let (reader, writer) = tokio::io::split(stream);
        let carried = AtomicU64::new(0);
        let reading = read(reader, inbox.frame_bytes, arrived, &carried);
        let writing = async {
            let _ = write(writer, leaving, &carried).await;
            sleep(LINGER).await;
        };
        tokio::select! {
            // The thread learns of the end from its inbox; what it says then needs no delivery.
            () = reading => {}
            () = writing => {}
            () = watch(POLL_INTERVAL, &watched, &carried, pulses) => {}
        }
    }));
    let wire = Wire { incoming, outgoing, waited: Cell::default() };
    let result = gate.run(|gate| work(wire, gate)).await;
    if !matches!(result, Err(Error::Link(_))) {
        // Our last frame is still on its way, and the caller need not wait for that.
        carrier.detach();
    }
    result
}

async fn read(
    reader: ReadHalf<Stream>,
    limit: usize,
    arrived: Sender<io::Result<Frame>>,
    carried: &AtomicU64,
) {
    let mut reader = BufReader::new(reader);
    let error = loop {
        match frames::read(&mut reader, limit).await {
            Ok(Some(frame)) if frame.kind == PULSE_KIND => {}
            Ok(Some(frame)) => drop(arrived.send(Ok(frame)).await),
            Ok(None) => break io::Error::new(io::ErrorKind::UnexpectedEof, "the peer has left"),
            Err(error) => break error,
        }
        carried.fetch_add(1, Relaxed);
    };
    let _ = arrived.send(Err(error)).await;
    // A peer that sent a bad frame is still there, and is owed the refusal.
    let _ = timeout(LINGER, tokio::io::copy(&mut reader, &mut tokio::io::sink())).await;
}

async fn write(
    mut writer: WriteHalf<Stream>,
    mut leaving: Receiver<Frame>,
    carried: &AtomicU64,
) -> io::Result<()> {
    while let Some(frame) = leaving.recv().await {
        frames::write(&mut writer, &frame).await?;
        if leaving.is_empty() {
            writer.flush().await?;
        }
        carried.fetch_add(1, Relaxed);
    }
    writer.shutdown().await
}

/// Returns once the transfer has stalled. Meanwhile it tells the peer when the thread is at work.
async fn watch(interval: Duration, gate: &Gate, carried: &AtomicU64, pulses: WeakSender<Frame>) {
    let (mut before, mut idle) = ((0, 0), 0);
    while idle < IDLE_POLLS {
        sleep(interval).await;
        let now = (gate.steps(), carried.load(Relaxed));
        if let Some(pulses) = pulses.upgrade().filter(|_| now.0 != before.0) {
            let _ = pulses.try_send(Frame { kind: PULSE_KIND, body: Vec::new() });
        }
        idle = if now == before { idle + 1 } else { 0 };
        before = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn work_keeps_a_transfer_alive_and_silence_ends_it() {
        let (gate, carried) = (Gate::default(), AtomicU64::new(0));
        let (outgoing, mut leaving) = mpsc::channel(1);
        let watching = watch(Duration::from_millis(1), &gate, &carried, outgoing.downgrade());
        let mut watching = std::pin::pin!(watching);
        for _ in 0..2 * IDLE_POLLS {
            gate.step().unwrap();
            tokio::select! {
                () = &mut watching => panic!("gave up on a transfer at work"),
                pulse = leaving.recv() => assert_eq!(pulse.unwrap().kind, PULSE_KIND),
            }
        }
        timeout(Duration::from_secs(60), watching).await.unwrap();
        assert!(leaving.is_empty());
    }
}
