use protocol::hint;
use protocol::hint::Param;

use super::*;

#[test]
fn one_hint_is_worded_for_each_reader() {
    let hint = hint!["raise ", Param::Memory, ", then use ", Action::Retry.on("3fa9")];
    let word = |reader: Reader| reader.word(&hint).unwrap();
    assert_eq!(word(Reader::Terminal), "raise --memory, then use `pitchin retry 3fa9`");
    assert_eq!(word(Reader::Dashboard), "raise `--memory`, then use the Retry button");
    assert_eq!(word(Reader::Program), "raise `memory_bytes`, then use `pitchin retry 3fa9`");
    assert_eq!(
        word(Reader::Assistant),
        "raise run_job's `memoryMb`, then use `retry_job` (job_id 3fa9)"
    );
}

#[test]
fn an_assistant_is_never_given_a_flag_or_a_command_to_pass() {
    for &param in Param::ALL {
        let text = Reader::Assistant.word(&hint!["use ", param]).unwrap_or_default();
        assert!(!text.contains("--") && !text.contains("pitchin"), "{param:?}: {text}");
    }
    for &action in Action::ALL {
        let text = Reader::Assistant.word(&hint!["use ", action]).unwrap();
        let is_for_a_terminal = text.contains("--") || text.contains("`pitchin");
        assert_eq!(is_for_a_terminal, text.contains("ask the person"), "{action:?}: {text}");
        let text = Reader::Assistant.word(&hint![Part::PersonOnly(action, "3fa9".into())]);
        assert!(text.is_none_or(|text| text.contains("ask the person")), "{action:?}");
    }
}

#[test]
fn a_reply_has_its_hints_worded_and_a_jobs_rows_untouched() {
    let (hint, dropped) = (hint!["add ", Param::Overwrite], hint!["add ", Param::Keep]);
    let reply = json!({ "items": [{ "hint": hint, "rows": [hint] }], "hint": dropped });
    assert_eq!(
        Reader::Assistant.json(&reply),
        json!({ "items": [{ "hint": "add `overwrite: true`", "rows": [hint] }], "hint": null })
    );
}

#[test]
fn a_hint_from_a_later_release_is_left_out() {
    let later = json!({ "hint_parts": [{ "Text": "use " }, { "Param": "Checkpoint" }] });
    let hint = Hint::deserialize(later).unwrap();
    assert_eq!(Reader::Terminal.sentence(&Notice::new("it failed", hint)), "it failed");
}

#[test]
fn a_notice_is_a_string_in_json_with_or_without_a_hint() {
    let notes =
        [Notice::from("it is late"), Notice::new("it was cut", hint!["raise ", Param::Disk])];
    assert_eq!(Reader::Terminal.json(&notes), json!(["it is late", "it was cut; raise --disk"]));
    let stored = protocol::codec::cbor::encode(&notes);
    assert_eq!(protocol::codec::cbor::decode(&stored), Ok(notes));
}
