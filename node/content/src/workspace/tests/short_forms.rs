//! The syncs that wait for no answer: an offer before a command, and a report after it.

use std::fs;

use api::workspaces::{Phase, Synced};
use os::frames;
use protocol::codec::{Frame, Message};
use protocol::files::wire::PULSE_KIND;
use protocol::workspace::merge::wire::{Reply, is_finished, report_request};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::git::{git, repository};
use super::{Pair, files, opener, read, remove, write};
use crate::transfer::ByteCounter;

impl Pair {
    /// The frames of a sync before a command, from both ends.
    async fn frames_before(&self) -> Vec<Frame> {
        let mut frames = Vec::new();
        let record = |frame: &Frame| {
            frames.extend((frame.kind != PULSE_KIND).then(|| frame.clone()));
            None
        };
        self.sync(Phase::BeforeCommand, record).await.unwrap();
        frames
    }

    /// What a worker gets from the file server after the command whose sync began with `first`.
    async fn report(&self, first: &Frame) -> Vec<u8> {
        let ((mut near, far), server) = (duplex(1 << 16), self.server());
        frames::write(&mut near, &report_request(first).unwrap()).await.unwrap();
        let mut report = Vec::new();
        tokio::join!(server.answer(Box::new(far)), near.read_to_end(&mut report)).1.unwrap();
        report
    }

    /// Also says whether the workspace had to be asked after all.
    async fn take_report(&self, report: &[u8]) -> (Synced, bool) {
        let ((stream, mut feed), (near, mut far)) = (duplex(report.len() + 1), duplex(1 << 16));
        feed.write_all(report).await.unwrap();
        drop(feed);
        let (request, counter) = (self.request(Phase::AfterCommand), ByteCounter::default());
        let client = async {
            let open = opener(Box::new(near));
            self.merger
                .sync_reported(Box::new(stream), &*open, &self.state, &request, &counter)
                .await
        };
        let serving = async {
            let ((mut relay, inner), server) = (duplex(1 << 16), self.server());
            let copying = async move { tokio::io::copy_bidirectional(&mut far, &mut relay).await };
            let copied = tokio::join!(server.answer(Box::new(inner)), copying).1;
            !matches!(copied, Ok((0, 0)))
        };
        let (synced, has_asked) = tokio::join!(client, serving);
        (synced.unwrap(), has_asked)
    }
}

/// Whether all that this computer sent came before the first reply.
fn waits_for_nothing(frames: &[Frame]) -> bool {
    let is_reply = |frame: &&Frame| matches!(Reply::from_frame(frame), Ok(Some(_)));
    assert!(is_finished(frames.last().unwrap()));
    frames.iter().skip_while(|frame| !is_reply(frame)).all(|frame| is_reply(&frame))
}

async fn pair_with(paths: &[&str]) -> Pair {
    let pair = Pair::new();
    repository(&pair.here);
    for path in paths {
        write(&pair.here, path, "1");
    }
    pair.before().await;
    pair
}

#[tokio::test]
async fn small_changes_are_sent_unasked_and_large_ones_after_the_listing() {
    let pair = pair_with(&["edited", "deleted"]).await;
    write(&pair.here, "edited", "2");
    write(&pair.here, "d/new", "2");
    remove(&pair.here, "deleted");
    assert!(waits_for_nothing(&pair.frames_before().await));
    assert_eq!(files(&pair.there), files(&pair.here));

    write(&pair.here, "edited", &"long".repeat(100_000));
    assert!(!waits_for_nothing(&pair.frames_before().await));
    assert_eq!(files(&pair.there), files(&pair.here));
}

#[tokio::test]
async fn an_offer_overwrites_nothing_that_has_changed_in_the_workspace() {
    let pair = pair_with(&["both", "mine"]).await;
    write(&pair.there, "both", "theirs");
    for path in ["both", "mine"] {
        write(&pair.here, path, "mine");
    }
    let conflicts = pair.before().await.conflicts;
    assert_eq!(conflicts.iter().map(|it| it.path.as_str()).collect::<Vec<_>>(), ["both"]);
    assert_eq!(read(&pair.here, "both.pitchin-conflict").unwrap(), "theirs");
    assert_eq!(files(&pair.there), files(&pair.here));
}

#[tokio::test]
async fn a_file_that_stays_in_the_workspace_does_not_prevent_an_offer() {
    let pair = pair_with(&["a"]).await;
    write(&pair.here, ".venv/.gitignore", "*\n");
    write(&pair.there, ".venv/site.py", "theirs");
    pair.after().await;
    write(&pair.here, "a", "2");
    assert!(waits_for_nothing(&pair.frames_before().await));
    assert_eq!(read(&pair.there, "a").unwrap(), "2");
}

#[tokio::test]
async fn a_sync_that_changes_nothing_writes_nothing() {
    let pair = Pair::new();
    // A file's hash is stored once the file is a few seconds old, so there is none.
    fs::create_dir_all(pair.here.join("a/b")).unwrap();
    pair.before().await;
    let stored = || [pair.state.join("sync"), pair.scratch.path().join("memory")].map(fs::read);
    let earlier = stored().map(Result::unwrap);
    pair.after().await;
    pair.before().await;
    assert_eq!(stored().map(Result::unwrap), earlier);
}

#[tokio::test]
async fn a_report_is_enough_unless_it_lacks_a_file_or_is_cut_short() {
    let mut pair = pair_with(&["deleted"]).await;
    pair.project.get = vec!["target/app".into()];
    for (text, lost_bytes, must_ask) in
        [("small".into(), 0, false), ("long".repeat(100_000), 0, true), ("cut".into(), 1, true)]
    {
        let first = pair.frames_before().await.remove(0);
        write(&pair.there, "new", &text);
        write(&pair.there, "target/app", "built");
        remove(&pair.there, "deleted");
        git(&pair.there, "add new");
        let report = pair.report(&first).await;
        let (synced, has_asked) = pair.take_report(&report[..report.len() - lost_bytes]).await;
        assert_eq!(has_asked, must_ask);
        assert_eq!(files(&pair.here), files(&pair.there));
        assert_eq!(synced.git_changes, [".git/index"]);
    }
}

#[tokio::test]
async fn a_report_that_another_sync_has_overtaken_undoes_nothing() {
    let pair = pair_with(&["a"]).await;
    let first = pair.frames_before().await.remove(0);
    write(&pair.there, "a", "2");
    let report = pair.report(&first).await;
    write(&pair.there, "a", "3");
    pair.after().await;
    assert!(pair.take_report(&report).await.1);
    assert_eq!(read(&pair.here, "a").unwrap(), "3");
}

#[tokio::test]
async fn a_moved_ref_is_told_once_although_its_report_was_lost() {
    let pair = pair_with(&[]).await;
    let first = pair.frames_before().await.remove(0);
    git(&pair.there, "-c core.hooksPath=/dev/null commit -q --allow-empty -m second");
    pair.report(&first).await;
    assert!(pair.take_report(&[]).await.0.moved_refs);
    assert!(!pair.after().await.moved_refs);
}
