//! The streams on which two neighbours keep each other's [`Note`] up to date, one each way.

use std::io;
use std::time::Duration;

use libp2p::swarm::ConnectionId;
use os::frames;
use protocol::codec::Message;
use protocol::reach::{Note, NoteMessage};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::handler::notes_id;
use super::port::{Port, lost};

/// After each note that is read, so that a neighbour cannot keep this computer busy with them.
const PAUSE: Duration = Duration::from_millis(100);

/// Where the neighbours' notes go.
pub(super) type Inbox = mpsc::Sender<(ConnectionId, Note)>;

/// Sends `first`, and each change to it, for as long as the connection lasts.
pub(super) fn exchange(port: Port, first: Note, inbox: Inbox) -> watch::Sender<Note> {
    let (sender, ours) = watch::channel(first);
    tokio::spawn(async move {
        let both = async { tokio::join!(write(&port, ours), read(&port, inbox)) };
        port.closed.run_until_cancelled(both).await;
    });
    sender
}

async fn write(port: &Port, mut ours: watch::Receiver<Note>) -> io::Result<()> {
    let stream = port.negotiate(notes_id(port.version)).await?;
    let mut stream = stream.ok_or(io::ErrorKind::Unsupported)?.compat();
    loop {
        let note = ours.borrow_and_update().clone();
        frames::send(&mut stream, &NoteMessage::Note(note)).await?;
        ours.changed().await.map_err(|_| lost())?;
    }
}

async fn read(port: &Port, inbox: Inbox) -> io::Result<()> {
    let mut stream = port.notes.lock().await.recv().await.ok_or_else(lost)?.compat();
    while let Some(frame) = frames::read(&mut stream, Note::MAX_BYTES).await? {
        if let Ok(Some(NoteMessage::Note(note))) = NoteMessage::from_frame(&frame) {
            inbox.send((port.id, note.checked())).await.map_err(|_| lost())?;
        }
        sleep(PAUSE).await;
    }
    Ok(())
}
