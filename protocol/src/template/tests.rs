use super::*;

const AWKWARD: [&str; 12] = [
    "plain",
    "",
    "two  words",
    "a'; echo ran; '",
    "a\"; echo ran; \"",
    "$(echo ran)",
    "`echo ran`",
    "back\\slash\\",
    "line\nEOF\necho ran",
    "*",
    "${HOME} {} {position}",
    "é # ) } ;",
];

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).into()).collect()
}

fn render(words: &[&str], value: &str) -> Result<Vec<String>, TemplateError> {
    Command::new(&strings(words), &strings(&["", "File Name"]))?.render(&strings(&[value, "f"]))
}

fn output(words: &[&str], value: &str) -> String {
    let command = render(words, value).unwrap();
    let ran = std::process::Command::new(&command[0]).args(&command[1..]).output();
    let ran = ran.expect("this test needs sh and bash");
    assert!(ran.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap()
}

#[test]
fn only_braces_around_a_known_name_are_replaced() {
    for (word, expected) in [
        ("out/{}.{file name}", "out/v.f"),
        ("${HOME} ${} ${File Name}", "${HOME} ${} ${File Name}"),
        ("{print $1} { } {a,b} {", "{print $1} { } {a,b} {"),
        ("{s += {}}", "{s += v}"),
        ("{{}} {{File Name}} {{other}}", "{} {File Name} {{other}}"),
    ] {
        assert_eq!(render(&["x", word], "v").unwrap(), ["x", expected]);
    }
}

#[test]
fn a_path_takes_only_known_names_in_single_braces() {
    let path =
        |text| Text::path(text, &strings(&["name"]), &[]).map(|it| it.render(&strings(&["v"])));
    assert_eq!(path("p/{NAME}-{{name}}/{{other}}/{"), Ok("p/v-{name}/{other}/{".into()));
    assert_eq!(path("{name}/{typo}"), Err(UnknownPlaceholder("typo".into())));
    assert_eq!(path("p/{}"), Err(UnknownPlaceholder(String::new())));

    let path = |text| Text::path(text, &strings(&["dir"]), &paths::NAMES);
    assert_eq!(path("{dir}/{{DIR}}").unwrap().render(&strings(&["v"])), "v/{DIR}");
    assert_eq!(path("{dir}/{DIR}"), Err(UnknownPlaceholder("DIR".into())));
}

#[cfg(unix)]
#[test]
fn a_value_is_one_word_of_text_wherever_it_stands_in_a_script() {
    let scripts = [
        "printf '<%s>' {}",
        "printf '<%s>' '{}'",
        "printf '<%s>' \"{}\"",
        "printf %s '<{}>'",
        "printf %s \"$(printf '<%s>' {})\"",
        "printf %s \"$(printf %s \"<{}>\")\"",
        "x=`printf '<%s>' {}`; printf %s \"$x\"",
        "printf '<%s>' \"${unset:-{}}\"",
        "# it's a comment with {}\nf() { printf '<%s>' {}; }; f",
        ": \\' \"'\" $((1 << (2))); (printf '<%s>' {})",
        "printf %s \"$(cat <<EOF\n<{}>\nEOF\n)\"",
        ": <<'EOF'\nit's\nEOF\nprintf '<%s>' {}",
    ];
    for shell in ["sh", "bash"] {
        for (script, value) in scripts.iter().flat_map(|s| AWKWARD.map(|value| (s, value))) {
            assert_eq!(output(&[shell, "-c", script], value), format!("<{value}>"), "{script}");
        }
    }
    assert_eq!(output(&["bash", "-c", r"printf %s $'\'{}\t'"], "a'b"), "'a'b\t");
}

#[cfg(unix)]
#[test]
fn the_script_is_found_behind_options_and_wrappers() {
    for start in [
        &["/bin/sh", "-ec"][..],
        &["env", "-i", "sh", "-c", "-e", "--"],
        &["bash", "--norc", "-euo", "pipefail", "-c"],
        &["bash", "-ceo", "pipefail"],
    ] {
        let words = [start, &["printf '<%s>' {} \"$1\"", "name", "{}"]].concat();
        assert_eq!(output(&words, "$(echo ran)"), "<$(echo ran)><$(echo ran)>", "{start:?}");
    }
    assert_eq!(render(&["sh", "run.sh", "-c", "{}"], "a b").unwrap()[3], "a b");
}

#[cfg(unix)]
#[test]
fn arithmetic_takes_only_numbers() {
    assert_eq!(output(&["sh", "-c", "echo $(( ({} + 1) * 2 ))"], "-4"), "-6\n");
    for script in ["echo $(({}))", "[[ {} -gt 1 ]]", "n={}; echo $((n))", "echo ${a[{}]}"] {
        let refusal = render(&["bash", "-c", script], "a[$(echo ran)]");
        assert!(matches!(refusal, Err(TemplateError::NotANumber(_))), "{script}");
    }
}

#[test]
fn a_place_where_no_value_is_safe_is_refused() {
    let quoted = render(&["sh", "-c", "cat <<'EOF'\n{}\nEOF"], "v");
    assert_eq!(quoted, Err(TemplateError::QuotedHereDocument));
    let fish = render(&["fish", "-c", "echo {}"], "v");
    assert_eq!(fish, Err(TemplateError::ForeignShell("fish".into())));
    assert!(render(&["fish", "-c", "echo $argv", "{}"], "v").is_ok());
}

#[test]
fn a_path_has_a_folder_and_an_extension_however_it_was_typed() {
    for (path, stem, expected, mirrored) in [
        ("a.mov", "a", ["a.mov", ".", "mov"], "."),
        ("./x/y/a.tar.gz", "a.tar", ["./x/y/a.tar.gz", "./x/y", "gz"], "x/y"),
        ("x/Makefile", "Makefile", ["x/Makefile", "x", ""], "x"),
        ("x/.profile", ".profile", ["x/.profile", "x", ""], "x"),
        ("x/folder.d/", "folder.d", ["x/folder.d/", "x", ""], "x"),
        ("../../x/z/../y/a.b", "a", ["../../x/z/../y/a.b", "../../x/z/../y", "b"], "x/y"),
        ("/x/a.b", "a", ["/x/a.b", "/x", "b"], "x"),
        ("/a.b", "a", ["/a.b", "/", "b"], "."),
        ("-x/a.b", "a", ["./-x/a.b", "./-x", "b"], "-x"),
    ] {
        assert_eq!(paths::values(path, stem), expected);
        assert_eq!(paths::confined(expected[1]), mirrored);
    }
}

#[test]
fn a_programs_own_variable_is_no_placeholder_for_a_path() {
    let render = |text| {
        Text::with_paths(text, &strings(&[""])).render(&strings(&["NAME", "PATH", "DIR", "EXT"]))
    };
    for code in [
        r#"for path in sys.argv: print(f"{path}", rf'\d {{dir}}', f"""a "{ext}" b""")"#,
        r#"python3 -c "print(f\"{path}\")""#,
        r#"print("{dir}/{ext}".format(dir=a, ext=b))"#,
        "print $file{path}, $file->{dir}, $ENV{PATH}",
        r##"puts "#{path} %{ext}""##,
        "const {dir} = parse(name)",
        "${path} {Path} { dir }",
    ] {
        assert_eq!(render(code), code);
    }
    for (text, expected) in [
        ("{} {path} {dir} {ext} {{path}}", "NAME PATH DIR EXT {path}"),
        (r#"path = "{path}"; print(f"{path}")"#, r#"path = "PATH"; print(f"{path}")"#),
        ("dir={dir}; [ {ext} = pdf ] && cat $1{ext}", "dir=DIR; [ EXT = pdf ] && cat $1EXT"),
        ("cut -f'1' {path} 'pdf' {dir} '%f' {ext} ''", "cut -f'1' PATH 'pdf' DIR '%f' EXT ''"),
        ("{}->{dir}", "NAME->DIR"),
    ] {
        assert_eq!(render(text), expected);
    }
}

#[test]
fn a_path_may_be_opened_unless_it_is_plainly_printed() {
    let may_open = |command: &[&str], env: &[&str]| {
        paths::may_open(("path", "out/"), &strings(command), strings(env).iter(), &strings(&[""]))
    };
    for script in [
        "cat {}; echo {{path}}",
        "cp {} out/{path}",
        r#"cp {} out; echo "{path}|{dir}; >" >&2"#,
        "wc {} || printf '%s|' {path} > 'out/failed'",
    ] {
        assert!(!may_open(&["sh", "-c", script], &[]), "{script}");
    }
    for script in [
        "cat {path}",
        "echo {path} && diff {} '{path}'",
        "echo {path} | xargs cat",
        r#"echo "$(cat {path})""#,
        "echo file {path} > list",
        "echo a # it's\ncat {path}",
    ] {
        assert!(may_open(&["sh", "-c", script], &[]), "{script}");
    }
    assert!(may_open(&["cat", "{path}"], &[]) && may_open(&["echo"], &["{path}"]));
    assert!(!may_open(&["echo", "{path}"], &["{dir}"]));
}
