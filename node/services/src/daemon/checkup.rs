//! Asks an own computer for its release and its clock, and answers that question.

use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use os::frames;
use os::frames::Stream;
use protocol::ids::ComputerId;
use protocol::wire::Checkup;
use tokio::io::AsyncWriteExt;

use super::Daemon;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_RELEASE_BYTES: usize = 64;

impl Daemon {
    /// The release of `computer`, and by how many milliseconds its clock is ahead of this one.
    pub async fn check_up(&self, computer: ComputerId) -> io::Result<(String, i64)> {
        let talk = async {
            let mut stream = self.context.transport.open(computer, Checkup::Ask(())).await?;
            let asked = Instant::now();
            match frames::receive(&mut stream).await? {
                Checkup::Answer((release, theirs)) if release.len() <= MAX_RELEASE_BYTES => {
                    let ours = Timestamp::now() - asked.elapsed() / 2;
                    Ok((release, theirs.saturating_sub(ours.as_millisecond())))
                }
                _ => Err(io::ErrorKind::InvalidData.into()),
            }
        };
        tokio::time::timeout(PATIENCE, talk).await?
    }
}

pub(super) async fn answer(mut stream: Stream) -> io::Result<()> {
    let about = (env!("CARGO_PKG_VERSION").into(), Timestamp::now().as_millisecond());
    frames::send(&mut stream, &Checkup::Answer(about)).await?;
    stream.shutdown().await
}
