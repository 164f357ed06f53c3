use std::collections::{BTreeMap, BTreeSet};

use super::decide::{Decision, decide, decide_ignored};
use super::*;
use crate::files::{Modified, TreePath, Version};

const FOLDER: Item = Item::Folder { mode: 0o755 };

fn file(text: &str) -> Item {
    Item::File { size: text.len() as u64, hash: blake3::hash(text.as_bytes()).into(), mode: 0o644 }
}

fn path(text: &str) -> TreePath {
    TreePath::new(text).unwrap()
}

fn listing(items: &[(&str, Item)]) -> Listing {
    items.iter().map(|(name, item)| (path(name), item.clone())).collect()
}

/// Plans for the paths that are not in sync, as a merge does.
fn plan(state: &mut MergeState, local: &Listing, remote: &Listing) -> Vec<(TreePath, Action)> {
    let all: BTreeSet<_> =
        state.bases.keys().chain(local.keys()).chain(remote.keys()).cloned().collect();
    let paths: Vec<_> = all.iter().filter(|path| !state.is_in_sync(path, local, remote)).collect();
    state.plan(&paths, local, remote)
}

fn agreed_on(listing: &Listing) -> MergeState {
    let mut state = MergeState::default();
    assert!(plan(&mut state, listing, listing).is_empty());
    state
}

fn push(item: Item) -> Action {
    Action::Push(Some(item))
}

fn stamp(inode: u64) -> Stamp {
    let changed = Modified { seconds: 100, nanoseconds: 0 };
    Stamp { version: Some(Version { inode, changed }), ..Stamp::default() }
}

#[test]
fn the_side_that_changed_wins_and_two_changes_conflict() {
    let base = Base::Agreed { local: file("1"), remote: file("1") };
    for (local, remote, expected) in [
        (Some("1"), Some("1"), Decision::Unchanged),
        (Some("2"), Some("2"), Decision::Agree),
        (None, None, Decision::Agree),
        (Some("2"), Some("1"), Decision::Act(push(file("2")))),
        (None, Some("1"), Decision::Act(Action::Push(None))),
        (Some("1"), Some("2"), Decision::Act(Action::Pull)),
        (Some("1"), None, Decision::Act(Action::Pull)),
        (Some("2"), Some("3"), Decision::Act(Action::Conflict)),
        (Some("2"), None, Decision::Act(Action::Conflict)),
        (None, Some("2"), Decision::Act(Action::Conflict)),
    ] {
        let decided = decide(Some(&base), local.map(file).as_ref(), remote.map(file).as_ref());
        assert_eq!(decided, expected, "{local:?} {remote:?}");
    }
}

#[test]
fn an_edit_keeps_permissions_that_this_computer_cannot_store() {
    let base = Base::Agreed { local: file("1"), remote: file("1").with_mode(0o755) };
    let decided = |local: Item| decide(Some(&base), Some(&local), base.remote());
    assert_eq!(decided(file("1")), Decision::Unchanged);
    assert_eq!(decided(file("2")), Decision::Act(push(file("2").with_mode(0o755))));
    let private = file("2").with_mode(0o600);
    assert_eq!(decided(private.clone()), Decision::Act(push(private)));
}

#[test]
fn an_ignored_file_is_never_changed_here_and_never_left_stale_there() {
    let base = Base::Agreed { local: file("1"), remote: file("1") };
    for (local, remote, expected) in [
        (Some("1"), Some("2"), Decision::Unchanged),
        (Some("1"), None, Decision::Forget),
        (None, Some("2"), Decision::Forget),
        (Some("2"), Some("1"), Decision::Act(Action::Push(None))),
    ] {
        let (local, remote) = (local.map(file), remote.map(file));
        assert_eq!(decide_ignored(Some(&base), local.as_ref(), remote.as_ref()), expected);
    }
}

#[test]
fn a_deleted_file_stays_ignored() {
    let before = listing(&[("app", file("1"))]);
    let mut state = agreed_on(&before);
    state.note_ignored([(path("app"), ())].into(), &before);
    state.note_ignored(BTreeMap::new(), &Listing::new());
    assert!(plan(&mut state, &Listing::new(), &listing(&[("app", file("2"))])).is_empty());
}

#[test]
fn an_unreadable_folder_is_not_a_deletion() {
    let local = listing(&[("d", FOLDER), ("d/a", file("1"))]);
    let remote = listing(&[("d", Item::Opaque(Obstacle::Unreadable))]);
    assert!(plan(&mut agreed_on(&local), &local, &remote).is_empty());
    assert!(plan(&mut agreed_on(&local), &remote, &local).is_empty());
}

#[test]
fn a_revert_after_an_interrupted_push_is_sent() {
    let (old, new) = (listing(&[("a", file("1"))]), listing(&[("a", file("2"))]));
    let mut state = agreed_on(&old);
    let intent =
        Intent::Push { from: Some(file("1")), to: Some(file("2")), local: Some(file("2")) };
    state.journal.set(&path("a"), Some(intent));
    state.recover(&old, &new, |_| None);
    assert_eq!(plan(&mut state, &old, &new), [(path("a"), push(file("1")))]);
}

#[test]
fn an_interrupted_pull_is_repeated_only_on_the_same_file() {
    let (old, new) = (listing(&[("a", file("1"))]), listing(&[("a", file("2"))]));
    for (inode, expected) in [(1, Action::Pull), (2, Action::Conflict)] {
        let mut state = agreed_on(&old);
        let (from, to) = (Some(file("1")), Some(file("2")));
        state.journal.set(&path("a"), Some(Intent::Pull { from, to, stamp: Some(stamp(1)) }));
        state.recover(&old, &new, |_| Some(stamp(inode)));
        assert_eq!(plan(&mut state, &old, &new), [(path("a"), expected)]);
    }
}

#[test]
fn a_damaged_workspace_overwrites_nothing() {
    let names = ["cut", "emptied", "lost", "old"];
    let local = listing(&names.map(|name| (name, file("22"))));
    let mut state = agreed_on(&listing(&[("old", file("1")), ("removed", file("1"))]));
    assert!(plan(&mut state, &local, &local).is_empty());

    let remote = listing(&[
        ("cut", file("2")),
        ("emptied", file("")),
        ("old", file("1")),
        ("removed", file("1")),
    ]);
    state.distrust(&remote);
    let actions: Vec<_> = plan(&mut state, &local, &remote).into_iter().map(|it| it.1).collect();
    let resend = push(file("22"));
    assert_eq!(
        actions,
        [Action::Conflict, resend.clone(), resend.clone(), resend, Action::Push(None)]
    );
}

#[test]
fn a_fresh_stamp_is_not_trusted() {
    let at = |seconds| Modified { seconds, nanoseconds: 0 };
    assert_eq!([50, 102, 103].map(|now| stamp(1).is_settled(at(now))), [false, false, true]);
}
