//! A batch has the items that the person meant, or is refused.

use pitchin_tests::lab::Lab;

use super::sh;

#[test]
fn a_double_star_in_a_mount_matches_any_depth_and_no_match_is_dropped_in_silence() {
    let lab = Lab::new();
    let nas = lab.user_node("nas");
    nas.sh("mkdir -p t/a/b/c t/.hidden; cd t; ln -s a/b link; ln -s .. a/up
            touch 0.txt a/1.txt a/b/2.txt a/b/c/3.txt a/b/c/3.csv .hidden/4.txt")
        .ok();
    nas.set("mounts.t", "t");
    let each = |pattern| nas.run(sh(&format!("batch --mount t --each {pattern}"), "echo {stem}"));
    assert_eq!(each("t/**/*.txt").ok().text(), "0\n1\n2\n3");
    assert_eq!(each("t/**/b/**/*.txt").ok().text(), "2\n3");
    assert_eq!(each("t/*/*.txt").ok().text(), "1\n2");

    nas.sh("chmod 0 t/a/b/c").ok();
    each("t/**/*.txt").exits(125).says("cannot read \"a/b/c\"");
    nas.sh("touch \"t/$(printf '\\351').txt\"").ok();
    each("t/*.txt").exits(125).says("is not UTF-8");
}

#[test]
fn blanks_around_values_and_comments_in_json_lines_are_no_part_of_the_items() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    let values = |text: &str| {
        laptop.write("items", text);
        laptop.run(sh("batch --items items", "echo \"<{name}|{rate}>\"")).ok().text()
    };
    assert_eq!(values("name, rate\na, 1\nb , \" 2, 3\"\n"), "<a|1>\n<b| 2, 3>");
    assert_eq!(values("# Spring runs\n{\"name\": \"a\", \"rate\": 1}\n// none\n"), "<a|1>");
}

#[test]
fn a_placeholder_that_would_stay_as_text_is_refused() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    laptop.write("runs.csv", "name,rate\na,1\n");
    laptop.write("titled.jsonl", "Spring runs\n{\"name\": \"a\"}\n");
    for (options, script, word) in [
        ("--items runs.csv --out p/{typo}", "touch out/{name}", "{typo}"),
        ("--items runs.csv --out p/{}", "touch out/{name}", "{}"),
        ("--range 1..2 --out p/{name}", "touch out/{}", "{name}"),
        ("--items titled.jsonl", "echo {name}", "{name}"),
        ("--items runs.csv", "echo {}", "{}"),
    ] {
        let ran = laptop.run(sh(&format!("batch {options}"), script));
        ran.exits(2).says(&format!("{word} in ")).says("is not a placeholder");
    }
    assert!(!laptop.path("p").exists() && laptop.attempts_taken() == 0);

    let script = "echo {rate} | awk '{print}' > out/log";
    laptop.run(sh("batch --items runs.csv --out p/{{typo}}/{name}", script)).ok();
    assert_eq!(laptop.read("p/{typo}/a/log"), "1\n");
}

#[test]
fn a_folder_called_out_that_is_named_reaches_every_item() {
    let (laptop, _desk) = Lab::new().laptop_with(["desk"]);
    laptop.write("out/yesterday", "old\n");
    let ran = laptop.run(sh("batch --range 1..2 -f out", "cat out/yesterday; rm out/*"));
    assert_eq!(ran.ok().text(), "old\nold");
}
