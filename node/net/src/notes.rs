//! The two streams, one each way, on which neighbours send each other their current [`Note`].

use std::io;
use std::time::Duration;

use libp2p::swarm::ConnectionId;
use os::frames;
use protocol::codec::Message;
use protocol::reach::{Note, NoteMessage};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::handle::{ConnectionHandle, lost};
use super::protocols::notes_id;

/// A pause after each received note, so that a neighbour cannot keep this computer busy.
const PAUSE: Duration = Duration::from_millis(100);

/// Receives the notes of all neighbours.
pub(super) type Inbox = mpsc::Sender<(ConnectionId, Note)>;

/// Sends `first` and each later change, and receives the peer's notes, until the connection closes.
pub(super) fn exchange(handle: ConnectionHandle, first: Note, inbox: Inbox) -> watch::Sender<Note> {
    let (sender, ours) = watch::channel(first);
    tokio::spawn(async move {
        let both = async { tokio::join!(write(&handle, ours), read(&handle, inbox)) };
        handle.closed.run_until_cancelled(both).await;
    });
    sender
}

async fn write(handle: &ConnectionHandle, mut ours: watch::Receiver<Note>) -> io::Result<()> {
    let stream = handle.negotiate(notes_id(handle.version)).await?;
    let mut stream = stream.ok_or(io::ErrorKind::Unsupported)?.compat();
    loop {
        let note = ours.borrow_and_update().clone();
        frames::send(&mut stream, &NoteMessage::Note(note)).await?;
        ours.changed().await.map_err(|_| lost())?;
    }
}

async fn read(handle: &ConnectionHandle, inbox: Inbox) -> io::Result<()> {
    let mut stream = handle.notes.lock().await.recv().await.ok_or_else(lost)?.compat();
    while let Some(frame) = frames::read(&mut stream, Note::MAX_BYTES).await? {
        if let Ok(Some(NoteMessage::Note(note))) = NoteMessage::from_frame(&frame) {
            inbox.send((handle.id, note.checked())).await.map_err(|_| lost())?;
        }
        sleep(PAUSE).await;
    }
    Ok(())
}
