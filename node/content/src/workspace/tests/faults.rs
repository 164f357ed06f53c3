use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use api::workspaces::Phase;
use protocol::codec::Frame;
use protocol::workspace::merge::wire::is_finished;

use super::{Fault, Pair, files, read, remove, starts_file, write};

/// Some of them lie inside others, so that files turn into folders and back.
const PATHS: [&str; 6] = ["a", "b", "d", "d/x", "d/y", "d/y/z"];
const FAULTS: [Fault; 3] = [Fault::CutStream, Fault::DropClient, Fault::DropServer];
/// About as many frames as the longest of these syncs has.
const STEPS: usize = 20;

/// Makes random edits, and knows which of the person's versions must still exist.
struct Model {
    random: blake3::OutputReader,
    edits: u64,
    /// What the person last wrote at each path.
    written: BTreeMap<String, String>,
    /// Every version that the person has written, to revert to.
    history: Vec<(&'static str, String)>,
    /// The versions that a command has changed or deleted.
    replaced: BTreeSet<(String, String)>,
}

impl Model {
    fn new(seed: u64) -> Self {
        Self {
            random: blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof(),
            edits: 0,
            written: BTreeMap::new(),
            history: Vec::new(),
            replaced: BTreeSet::new(),
        }
    }

    fn below(&mut self, limit: usize) -> usize {
        let mut bytes = [0; 2];
        self.random.fill(&mut bytes);
        usize::from(u16::from_le_bytes(bytes)) % limit
    }

    fn person_edits(&mut self, pair: &Pair) {
        self.edits += 1;
        let (mut path, mut text) = (PATHS[self.below(PATHS.len())], format!("mine {}", self.edits));
        let (choice, before) = (self.below(5), files(&pair.here));
        if choice == 1 && !self.history.is_empty() {
            let earlier = self.below(self.history.len());
            (path, text) = self.history[earlier].clone();
        }
        if choice == 0 {
            remove(&pair.here, path);
        } else if before.get(path) != Some(&text) {
            write(&pair.here, path, &text);
            // No two edits fall into one tick of the clock, as no two of a person's do.
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(self.edits);
            File::open(pair.here.join(path)).unwrap().set_modified(time).unwrap();
            self.written.insert(path.into(), text.clone());
            self.history.push((path, text));
        }
        let after = files(&pair.here);
        self.written.retain(|path, _| after.contains_key(path));
    }

    fn command_edits(&mut self, pair: &Pair) {
        self.edits += 1;
        let (path, before) = (PATHS[self.below(PATHS.len())], files(&pair.there));
        match self.below(3) {
            0 => remove(&pair.there, path),
            _ => write(&pair.there, path, &format!("theirs {}", self.edits)),
        }
        let after = files(&pair.there);
        self.replaced
            .extend(before.into_iter().filter(|(path, text)| after.get(path) != Some(text)));
    }

    /// Each change by a command excuses the loss of that version once.
    fn check(&mut self, pair: &Pair, context: &str) {
        self.written.retain(|path, text| {
            let is_in_place = read(&pair.here, path).as_ref() == Some(&*text);
            let version = (path.clone(), text.clone());
            assert!(is_in_place || self.replaced.remove(&version), "{context}: lost {version:?}");
            is_in_place
        });
    }
}

#[tokio::test]
async fn no_version_that_the_person_wrote_is_lost() {
    for seed in 0..6 {
        let (mut pair, mut model) = (Pair::new(), Model::new(seed));
        for step in (0..STEPS).rev() {
            for _ in 0..model.below(3) {
                model.person_edits(&pair);
            }
            for _ in 0..model.below(3) {
                model.command_edits(&pair);
            }
            pair.is_busy = model.below(6) == 0;
            let phase = [Phase::BeforeCommand, Phase::AfterCommand][model.below(3) / 2];
            let (fault, context) = (FAULTS[model.below(3)], format!("seed {seed}, step {step}"));
            let (mut frames, edits_during_pull) = (0, model.below(2) == 0);
            let on_frame = |frame: &Frame| {
                if edits_during_pull && starts_file(frame) {
                    model.person_edits(&pair);
                }
                frames += 1;
                (frames == step + 1).then_some(fault)
            };
            pair.sync(phase, on_frame).await;
            model.check(&pair, &context);
        }
        pair.is_busy = false;
        pair.before().await;
        pair.before().await;
        model.check(&pair, &format!("seed {seed}, at the end"));
        assert_eq!(files(&pair.here), files(&pair.there), "seed {seed}");
    }
}

/// Lets a sync make all its changes, and keeps it from recording them.
async fn sync_unrecorded(pair: &Pair, phase: Phase) {
    if phase == Phase::BeforeCommand {
        let cut = |frame: &Frame| is_finished(frame).then_some(Fault::CutStream);
        assert_eq!(pair.sync(phase, cut).await, None);
    } else {
        // Nothing crosses the link after a pull, so its record is cut short, as by a kill.
        pair.after().await;
        let log = File::options().write(true).open(pair.state.join("sync")).unwrap();
        log.set_len(log.metadata().unwrap().len() - 1).unwrap();
    }
}

#[tokio::test]
async fn a_revert_after_an_unrecorded_push_or_pull_stays() {
    for phase in [Phase::BeforeCommand, Phase::AfterCommand] {
        let pair = Pair::new();
        write(&pair.here, "a", "old");
        pair.before().await;
        write(if phase == Phase::BeforeCommand { &pair.here } else { &pair.there }, "a", "new");
        sync_unrecorded(&pair, phase).await;
        assert_eq!(files(&pair.here), files(&pair.there));

        write(&pair.here, "a", "old");
        pair.before().await;
        assert_eq!(read(&pair.here, "a").unwrap(), "old");
        assert_eq!(read(&pair.there, "a").unwrap(), "old");
    }
}

#[tokio::test]
async fn a_wiped_workspace_gets_everything_again() {
    let pair = Pair::new();
    write(&pair.here, "d/a", "1");
    pair.before().await;
    remove(&pair.there, "d");
    assert_eq!(pair.before().await.returned, 0);
    assert_eq!(read(&pair.there, "d/a").unwrap(), "1");
}

#[tokio::test]
async fn what_a_power_cut_did_to_the_workspace_never_comes_back() {
    let mut pair = Pair::new();
    for text in ["first", "second"] {
        for path in ["cut", "emptied", "lost", "rolled back"] {
            write(&pair.here, path, text);
        }
        pair.before().await;
    }
    let expected = files(&pair.here);
    write(&pair.there, "cut", "sec");
    write(&pair.there, "emptied", "");
    write(&pair.there, "rolled back", "first");
    fs::remove_file(pair.there.join("lost")).unwrap();
    pair.boot = "second";

    let conflicts = pair.before().await.conflicts;
    assert_eq!(conflicts.iter().map(|it| it.path.as_str()).collect::<Vec<_>>(), ["cut"]);
    assert_eq!(files(&pair.here), expected);
    assert_eq!(files(&pair.there), expected);
}
