//! A file server that lists and sends whatever it likes.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use api::workspaces::{Phase, Synced};
use os::frames;
use protocol::codec::Frame;
use protocol::files::wire::DATA_KIND;
use protocol::files::{LinkTarget, TreePath};
use protocol::workspace::merge::Item;
use protocol::workspace::merge::wire::{Generation, Listed, Mark, Opened, Reply, Request};
use tokio::io::{DuplexStream, duplex};

use super::{Pair, paths, read, write};

const TEXT: &[u8] = b"planted";

fn file(size: u64) -> Item {
    Item::File { size, hash: blake3::hash(TEXT).into(), mode: 0o6755 }
}

fn link(target: &str) -> Item {
    Item::Link(LinkTarget(target.into()))
}

async fn send_file(
    stream: &mut DuplexStream,
    path: TreePath,
    contents: &[u8],
) -> std::io::Result<()> {
    frames::send(stream, &Reply::File(path)).await?;
    frames::write(stream, &Frame { kind: DATA_KIND, body: contents.into() }).await?;
    frames::send(stream, &Mark::End(Some(blake3::hash(TEXT).into()))).await
}

/// Lists `items`, and sends `contents` for each file, with the hash of [`TEXT`]. With `is_unasked`,
/// it sends the first at once.
async fn serve(
    mut stream: DuplexStream,
    items: &[(&str, Item)],
    contents: &[u8],
    is_unasked: bool,
) -> std::io::Result<()> {
    let (generation, mut wanted) = (Generation::default(), Vec::new());
    loop {
        match frames::receive::<Request>(&mut stream).await? {
            Request::Open(open) => {
                let opened = Reply::Opened(Opened { generation, view: open.view });
                frames::send(&mut stream, &opened).await?;
            }
            Request::List(_) => {
                let changes = items
                    .iter()
                    .map(|(path, item)| (TreePath::new(*path).unwrap(), Some(item.clone())));
                frames::send(&mut stream, &Reply::Changed(changes.collect())).await?;
                frames::send(&mut stream, &Reply::Listed(Listed::default())).await?;
                if is_unasked {
                    send_file(&mut stream, TreePath::new(items[0].0).unwrap(), contents).await?;
                }
                frames::send(&mut stream, &Reply::Finished(generation)).await?;
            }
            Request::Want(paths) => wanted.extend(paths),
            Request::Fetch(()) => {
                for path in std::mem::take(&mut wanted) {
                    send_file(&mut stream, path, contents).await?;
                }
            }
            _ => {}
        }
    }
}

async fn fetch(pair: &Pair, items: &[(&str, Item)], contents: &[u8]) -> Result<Synced, api::Error> {
    let (near, far) = duplex(1 << 16);
    let client = pair.sync_over(Box::new(near), Phase::AfterCommand);
    tokio::join!(client, serve(far, items, contents, false)).0
}

#[tokio::test]
async fn nothing_is_written_outside_the_project_or_into_git() {
    let pair = Pair::new();
    let outside = &pair.there;
    symlink(outside, pair.here.join("door")).unwrap();
    write(&pair.here, "repo/.git/config", "mine");
    symlink("repo/.git", pair.here.join("shortcut")).unwrap();
    let items = [
        ("door/a", file(7)),
        ("shortcut/config", file(7)),
        ("repo/.git/config", file(7)),
        ("repo/.GIT/hooks/pre-commit", file(7)),
        ("sub/.git", file(7)),
        ("absolute", link("/nowhere")),
        ("climbing", link("../there")),
        ("through", link("door/a")),
        ("into-git", link("repo/.git")),
        ("own", link("repo")),
        ("own/b", file(7)),
        ("setuid", file(7)),
    ];
    fetch(&pair, &items, TEXT).await.unwrap();
    assert!(paths(outside).is_empty());
    assert_eq!(paths(&pair.here), ["door", "own", "setuid", "shortcut"]);
    assert_eq!(paths(&pair.here.join("repo/.git")), ["config"]);
    assert_eq!(read(&pair.here, "repo/.git/config").unwrap(), "mine");
    assert!(!pair.here.join("sub").exists());
    let mode = fs::metadata(pair.here.join("setuid")).unwrap().permissions().mode();
    let allowed = fs::metadata(&pair.here).unwrap().permissions().mode();
    assert_eq!(mode & 0o7777, 0o755 & allowed);
}

#[tokio::test]
async fn wrong_contents_and_impossible_sizes_change_nothing() {
    for (size, contents, reason) in
        [(7, &b"swapped"[..], "does not match its hash"), (u64::MAX, TEXT, "not enough disk space")]
    {
        let pair = Pair::new();
        let error = fetch(&pair, &[("a", file(size))], contents).await.unwrap_err();
        assert!(error.message.contains(reason), "{error}");
        assert_eq!(fs::read_dir(&pair.here).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn a_change_that_cannot_be_written_is_a_failure_and_a_refused_link_is_not() {
    let too_long = "n".repeat(300);
    for (item, has_failed) in [((&*too_long, file(7)), true), (("out", link("/nowhere")), false)] {
        let synced = fetch(&Pair::new(), &[item], TEXT).await.unwrap();
        assert_eq!((synced.skipped.len(), synced.has_failed_writes), (1, has_failed));
    }
}

#[tokio::test]
async fn a_file_that_is_sent_unasked_is_checked_like_any_other() {
    for (path, contents, error) in [
        (".GIT/config", TEXT.to_vec(), None),
        ("a", b"swapped".to_vec(), Some("does not match its hash")),
        ("a", vec![0; 1 << 20], Some("too much that was not asked for")),
    ] {
        let (pair, (near, far), items) = (Pair::new(), duplex(1 << 16), [(path, file(7))]);
        let client = pair.sync_over(Box::new(near), Phase::AfterCommand);
        match (tokio::join!(client, serve(far, &items, &contents, true)).0, error) {
            (Ok(synced), None) => assert_eq!(synced.skipped.len(), 1),
            (Err(found), Some(expected)) => assert!(found.message.contains(expected), "{found}"),
            other => panic!("{other:?}"),
        }
        assert_eq!(fs::read_dir(&pair.here).unwrap().count(), 0);
    }
}
