use api::jobs::Input;
use tempfile::TempDir;

use super::*;

const WEEK: Duration = Duration::from_hours(7 * 24);
const SMALL: Bounds = Bounds { size: Bytes(100), count: 3, retention: WEEK, reserve: Bytes::ZERO };

fn store(bounds: Bounds) -> (TempDir, Home, Files) {
    let scratch = tempfile::tempdir().unwrap();
    let home = Home::open(scratch.path()).unwrap();
    let files = Files::open(&home, bounds).unwrap();
    (scratch, home, files)
}

fn put(files: &Files, name: &str, content: &str) -> Result<FileId, FileError> {
    files.put(content.as_bytes(), Name::new(name)?).map(|file| file.file_id)
}

fn names(files: &Files) -> Vec<String> {
    files.list().unwrap().into_iter().map(|file| file.name).collect()
}

#[test]
fn a_file_is_named_by_its_hash_and_outlives_a_restart() {
    let (_scratch, home, files) = store(Bounds { size: Bytes::mib(64), ..SMALL });
    let content: Vec<u8> = (0..1_000_003_u32).map(|n| (n % 251) as u8).collect();
    let id = files.put(&content[..], Name::new("a.csv").unwrap()).unwrap().file_id;
    assert_eq!(id.to_string(), Blake3::of(&content).to_string()[..32]);
    let note = fs::read_to_string(home.files().join(format!("{id}.json"))).unwrap();
    insta::assert_snapshot!(note, @r#"{"name":"a.csv","media_type":"text/csv","other_names":[]}"#);

    let (info, mut file) = Files::open(&home, files.bounds()).unwrap().read(id).unwrap();
    let mut read = Vec::new();
    file.read_to_end(&mut read).unwrap();
    assert!(read == content);
    assert_eq!((&*info.name, &*info.media_type, info.size), ("a.csv", "text/csv", 1_000_003));
}

#[test]
fn equal_files_are_kept_once_and_reach_a_job_under_each_name() {
    let (_scratch, _, files) = store(SMALL);
    let [a, b, other] = [("a", "same"), ("b", "same"), ("a", "other")]
        .map(|(name, content)| put(&files, name, content).unwrap());
    assert_eq!((a, files.list().unwrap().len()), (b, 2));
    let inputs = |ids: &[FileId]| files.inputs(ids, "in");
    assert_eq!(inputs(&[a, b]).unwrap(), [Input::stored(a, "in/a"), Input::stored(a, "in/b")]);
    assert_eq!(inputs(&[b, other]).unwrap()[0], Input::stored(other, "in/a"));
    put(&files, "a", "same").unwrap();
    let (both, renamed) = (inputs(&[a, other]).unwrap(), format!("a-{:.8}", other.to_string()));
    assert_eq!(
        both[..2],
        [Input::stored(a, "in/a"), Input::stored(other, format!("in/{renamed}"))]
    );
    let note = renaming_note(&both).unwrap().text;
    assert!(note.ends_with(&format!("{a} is a, {other} is {renamed}")), "{note}");
    assert!(renaming_note(&inputs(&[a]).unwrap()).is_none());
}

#[test]
fn a_file_stays_marked_under_a_new_name_and_after_a_restart() {
    let (_scratch, home, files) = store(SMALL);
    let marked = files.put(&b"private"[..], Name::from_any("a").mine_if(true)).unwrap().file_id;
    put(&files, "b", "private").unwrap();
    let plain = put(&files, "c", "public").unwrap();
    let files = Files::open(&home, SMALL).unwrap();
    assert!(files.is_mine(marked) && !files.is_mine(plain));
}

#[test]
fn the_least_recently_used_make_room_by_count_and_by_size() {
    let (_scratch, home, files) = store(SMALL);
    let [a, ..] = ["a", "b", "c"].map(|name| put(&files, name, &name.repeat(10)).unwrap());
    files.read(a).unwrap();
    put(&files, "d", "d").unwrap();
    assert_eq!(names(&files), ["d", "a", "c"]);
    put(&files, "e", &"e".repeat(99)).unwrap();
    assert_eq!(names(&files), ["e", "d"]);
    assert!(matches!(put(&files, "f", &"f".repeat(101)), Err(FileError::TooLarge(_))));
    assert_eq!(names(&files), ["e", "d"]);
    assert_eq!(fs::read_dir(home.files()).unwrap().count(), 2 * 2 + 1);
    assert_eq!(fs::read_dir(home.files().join("drafts")).unwrap().count(), 0);
}

#[test]
fn a_leased_file_is_never_evicted_expired_or_deleted() {
    let (_scratch, _, files) = store(SMALL);
    let needed = put(&files, "needed", &"n".repeat(60)).unwrap();
    let (first, second) = (files.lease(needed), files.lease(needed));
    drop(first);
    put(&files, "spare", "s").unwrap();
    assert!(matches!(put(&files, "large", &"l".repeat(60)), Err(FileError::Full)));
    assert!(matches!(files.remove(needed), Err(FileError::InUse(_))));
    files.expire(SystemTime::now() + WEEK / 2).unwrap();
    assert_eq!(names(&files), ["spare", "needed"]);
    files.expire(SystemTime::now() + WEEK * 2).unwrap();
    assert_eq!(names(&files), ["needed"]);
    drop(second);
    files.remove(needed).unwrap();
    assert!(matches!(files.read(needed), Err(FileError::Unknown(_))));
}

#[test]
fn a_crash_leaves_only_whole_files() {
    let (_scratch, home, files) = store(SMALL);
    let [torn, unplaced] = ["torn", "unplaced"].map(|name| put(&files, name, name).unwrap());
    let mut draft = files.draft().unwrap();
    draft.write(b"half").unwrap();
    std::mem::forget(draft);
    fs::write(home.files().join(format!("{torn}.json")), "{\"na").unwrap();
    fs::remove_file(home.files().join(unplaced.to_string())).unwrap();

    let files = Files::open(&home, SMALL).unwrap();
    assert_eq!(names(&files), [torn.to_string()]);
    assert_eq!(fs::read_dir(home.files()).unwrap().count(), 2 + 1);
    assert_eq!(fs::read_dir(home.files().join("drafts")).unwrap().count(), 0);
}

#[test]
fn adopted_files_do_not_push_each_other_out() {
    let (_scratch, home, files) = store(SMALL);
    let made = ["a", "b", "c", "d"].map(|name| {
        fs::write(home.jobs().join(name), name).unwrap();
        (home.jobs().join(name), Blake3::of(name.as_bytes()), Name::from_any(name))
    });
    assert!(matches!(files.adopt(made), Err(FileError::Full)));
    fs::remove_dir_all(home.jobs()).unwrap();
    let (_, file) = files.read(Blake3::of(b"a").into()).unwrap();
    assert_eq!(io::read_to_string(file).unwrap(), "a");
}

#[test]
fn the_disk_keeps_its_reserve() {
    let (_scratch, _, files) = store(Bounds { reserve: Bytes(u64::MAX), ..SMALL });
    assert!(matches!(put(&files, "a", "a"), Err(FileError::NoRoom { .. })));
}

#[test]
fn a_name_is_one_printable_part_of_a_path() {
    for bad in ["", ".", "..", "../a", "a/b", "a\\b", "a\nb", "a\u{202e}b", &"x".repeat(256)] {
        assert!(Name::new(bad).is_err(), "{bad:?}");
        assert!(Name::new(&Name::from_any(bad).name).is_ok(), "{bad:?}");
    }
    assert_eq!(Name::from_any(&("é".repeat(200) + ".png")).media_type, "image/png");
}
