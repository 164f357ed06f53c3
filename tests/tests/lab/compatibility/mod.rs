//! What each release promised, which `tests/releases/RELEASE` holds: the homes that it made, what
//! it said of them, and the shapes of its JSON. `PITCHIN_RECORD=1` records this release's.

mod homes;
mod shapes;
mod story;
mod unfinished;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use pitchin_tests::lab::Node;
use serde_json::Value;

use crate::networking::time::set_clock;

fn releases() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("releases")
}

/// Where this release's `file` is to be written, if that was asked for.
fn to_record(file: &str) -> Option<PathBuf> {
    std::env::var_os("PITCHIN_RECORD")?;
    let folder = releases().join(env!("CARGO_PKG_VERSION"));
    fs::create_dir_all(&folder).unwrap();
    Some(folder.join(file))
}

/// Each release's `file`. This release must be among them.
fn recorded(file: &str) -> Vec<PathBuf> {
    let own = releases().join(env!("CARGO_PKG_VERSION")).join(file);
    assert!(
        own.exists(),
        "{own:?} is missing; `PITCHIN_RECORD=1 tests/run compatibility` makes it"
    );
    fs::read_dir(releases()).unwrap().map(|release| release.unwrap().path().join(file)).collect()
}

/// Sets the clock to an hour after a home was `made`, whatever the day is, so nothing has expired.
fn set_clock_after(node: &Node, made: &Value) {
    set_clock(node, &format!("{:+}", made.as_i64().unwrap() + 3600 - unix_time()));
}

fn unix_time() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed()
}
