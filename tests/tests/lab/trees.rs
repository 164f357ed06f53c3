//! A batch over a nested tree: `{path}`, `{dir}`, `{ext}` and the items' labels.

use pitchin_tests::lab::{Lab, Node};
use serde_json::json;

use crate::batches::{batch, column, tree};

const FILES: [&str; 4] = ["in/a/x.txt", "in/a/b/x.txt", "in/README", "top.tar.gz"];
const MIRRORED: &str = "in/README=in/README in/a/b/x.txt=in/a/b/x.txt in/a/x.txt=in/a/x.txt \
                        top.tar.gz=top.tar.gz";

/// Each file holds its own path.
fn write_files(node: &Node) -> String {
    for path in FILES {
        node.write(path, format!("{path}\n"));
    }
    FILES.join(" ")
}

#[test]
fn out_mirrors_a_tree_and_each_item_is_labelled_with_its_path() {
    let laptop = Lab::new().node("laptop");
    let options = format!("--out r/{{dir}} -e E={{ext}} --each {}", write_files(&laptop));
    let record = laptop.json(batch(&options, r#"cp {} out; echo "{path}|{dir}|{stem}|$E""#));
    let rows = json!([
        ["in/a/x.txt|in/a|x|txt"],
        ["in/a/b/x.txt|in/a/b|x|txt"],
        ["in/README|in|README|"],
        ["top.tar.gz|.|top.tar|gz"]
    ]);
    assert_eq!((column(&record, "rows"), column(&record, "label")), (rows, json!(FILES)));
    assert_eq!(tree(&laptop, "r"), MIRRORED);

    // A command that knows its file only by that path finds it there.
    let read = laptop.run(batch("--each in/a/x.txt ./in/a/b/x.txt", "cat {path}"));
    assert_eq!(read.ok().text(), "in/a/x.txt\nin/a/b/x.txt");
    laptop.run(batch("--out named --each in/a/x.txt", "cp {path} out/{stem}.copy")).ok();
    assert_eq!(tree(&laptop, "named"), "x.copy=in/a/x.txt");
    let read = laptop.run(batch("--each in/a/x.txt", "test -n {path} && cat {stem}.txt"));
    assert_eq!(read.ok().text(), "in/a/x.txt");
}

#[test]
fn path_leads_to_the_items_file_or_the_batch_is_refused() {
    let laptop = Lab::new().node("laptop");
    for path in ["in/x", "out/x", "x/x"] {
        laptop.write(path, "mine\n");
    }
    let absolute = format!("{}/in/x", laptop.dir().display());
    for path in [absolute.as_str(), "../work/in/x", "out/x"] {
        let ran = laptop.run(["batch", "--each", "in/x", path, "--", "cat", "{path}"]);
        ran.exits(2).says("{path} cannot lead to").says("write {} for the file");
    }
    laptop.run(batch("--each x/x", "cat {} {path}")).exits(2).says("{path} cannot lead to");
    for script in ["cat {dir}/{}", "cat {dir}/{stem}", "cd {dir} && cat {}"] {
        laptop.run(batch("--each /etc/passwd", script)).exits(2).says("{dir} cannot lead to");
    }
    for name in ["{}", "{path}"] {
        let ran = laptop.run(batch("-w /etc --each in/x", &format!("cat ./{name}")));
        ran.exits(2).says(&format!("write /work/{name}"));
    }
    assert_eq!(laptop.attempts_taken(), 0);
    assert_eq!(laptop.run(batch("--each in/x", "cat {} {path}")).ok().text(), "mine\nmine");
    let elsewhere = laptop.run(batch("-w /etc --each in/x", "echo {}; cat /work/{}"));
    assert_eq!(elsewhere.ok().text(), "x\nmine");
}

#[test]
fn a_tree_is_mirrored_from_a_holder_and_from_a_mount() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let options = format!("--via desk --out r/{{dir}} --each {}", write_files(&laptop));
    let record = laptop.json(batch(&options, "cp {path} out"));
    assert_eq!((column(&record, "label"), tree(&laptop, "r")), (json!(FILES), MIRRORED.into()));

    write_files(&desk);
    desk.set("mounts.in", "in");
    let record = desk.json(batch("--mount in --out r/{dir} --each in/*/**/*.txt", "cp {path} out"));
    let mut labels: Vec<String> = serde_json::from_value(column(&record, "label")).unwrap();
    labels.sort();
    assert_eq!(labels, ["in/a/b/x.txt", "in/a/x.txt"]);
    assert_eq!(tree(&desk, "r"), "in/a/b/x.txt=in/a/b/x.txt in/a/x.txt=in/a/x.txt");
}

#[test]
fn no_path_leads_out_of_the_output_folder_or_runs_as_code() {
    let laptop = Lab::new().node("laptop");
    let odd = "$(id) it's/a;b.`id`";
    laptop.write(odd, "odd");
    laptop.write("in/x", "up");
    let absolute = format!("{}/in/x", laptop.dir().display());
    let paths = ["../work/in/x", &absolute, odd];
    let script = r#"cp {} out/copy; printf '%s|' {path} "{dir}" '{ext}'"#;
    let command =
        [&["batch", "--out", "r/{dir}", "--each"], &paths[..], &["--", "sh", "-c", script]];
    let rows = json!([
        ["../work/in/x|../work/in||"],
        [format!("{absolute}|{}/in||", laptop.dir().display())],
        [format!("{odd}|$(id) it's|`id`|")]
    ]);
    assert_eq!(column(&laptop.json(command.concat()), "rows"), rows);
    let under_absolute = format!("r{}/in/copy", laptop.dir().display());
    let copies = ["r/work/in/copy", &under_absolute, "r/$(id) it's/copy"];
    assert_eq!(copies.map(|path| laptop.read(path)), ["up", "up", "odd"]);
    assert_eq!(laptop.sh("find . -name copy | wc -l").text(), "3");
}

#[test]
fn these_words_stay_where_they_are_not_pitchins() {
    let laptop = Lab::new().node("laptop");
    laptop.write("in/x.txt", "");
    let program = "import sys; path = sys.argv[1]; print(f'{path}', '{dir}', '{{ext}}', '{PATH}')";
    let ran = laptop.run(["batch", "--each", "in/x.txt", "--", "python3", "-c", program, "{}"]);
    assert_eq!(ran.ok().says("{path} stays as it is").text(), "x.txt in {ext} {PATH}");
    let ran = laptop.run(batch("--out r/{DIR} --each in/x.txt", "true"));
    ran.exits(2).says("{DIR} in the output folder is not a placeholder");

    assert_eq!(laptop.run(batch("--range 1..1", "echo {} {dir}")).ok().text(), "1 {dir}");
    laptop.write("runs.csv", "Path,dir\n../a,b\n");
    assert_eq!(laptop.run(batch("--items runs.csv", "echo {path} {dir}")).ok().text(), "../a b");
}

#[test]
fn a_key_finds_its_batch_however_the_paths_are_spelt() {
    let laptop = Lab::new().node("laptop");
    laptop.write("in/x", "");
    let id = |path: &str| {
        let options = format!("--key only-once --each {path}");
        laptop.json(batch(&options, "cat {}"))["batch_id"].as_str().unwrap().to_owned()
    };
    assert_eq!(id("in/x"), id("./in/x"));
}
