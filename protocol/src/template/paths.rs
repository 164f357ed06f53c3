//! `{path}`, `{dir}` and `{ext}`: the placeholders of an item that is a file or a folder.
//!
//! These words are also common names of variables, and some languages put those in braces. So they
//! count only in lower case, and not where they are plainly a program's own: see [`variables`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Component, Path};

use super::{Text, reader_of};

/// The placeholders, in the order of [`values`].
pub const NAMES: [&str; 3] = ["path", "dir", "ext"];

/// Stands for the value in question in [`may_open`]. No argument can hold it.
const MARK: char = '\0';

/// The values for the item that was typed as `path`, and whose `{stem}` is `stem`.
pub fn values(path: &str, stem: &str) -> [String; 3] {
    let typed = Path::new(path);
    let dir = match typed.parent().and_then(Path::to_str) {
        Some("") => ".",
        parent => parent.unwrap_or(path),
    };
    let name = typed.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let ext = name.strip_prefix(stem).and_then(|rest| rest.strip_prefix('.')).unwrap_or_default();
    // A program would take a leading dash for an option.
    let as_operand =
        |path: &str| if path.starts_with('-') { format!("./{path}") } else { path.into() };
    [as_operand(path), as_operand(dir), ext.into()]
}

/// `path` as a place inside any folder: without its root, and without the `..` that would lead out.
pub fn confined(path: &str) -> String {
    let mut names = Vec::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => names.push(name.to_string_lossy()),
            Component::ParentDir => drop(names.pop()),
            Component::CurDir | Component::RootDir | Component::Prefix(_) => {}
        }
    }
    if names.is_empty() { ".".into() } else { names.join("/") }
}

/// Whether a job may open the value of the placeholder `name`, given its `command`, the values of its
/// `env`, and the items' other `names`. It may, unless each use follows the text `harmless_after`, or is
/// plainly printed by `echo` or `printf`.
pub fn may_open<'a>(
    (name, harmless_after): (&str, &str),
    command: &[String],
    mut env: impl Iterator<Item = &'a String>,
    names: &[String],
) -> bool {
    let all = names.iter().map(String::as_str).chain(NAMES);
    let values: Vec<_> = all.map(|it| if it == name { MARK } else { 'x' }.to_string()).collect();
    let mark = |text: &String| {
        let marked = Text::with_paths(text, names).render(&values);
        // A `./` leads nowhere else.
        let marked = marked.replace("../", "x/").replace(&format!("./{MARK}"), &MARK.to_string());
        marked.replace(&format!("{harmless_after}{MARK}"), &format!("{harmless_after}x"))
    };
    let only_prints = command.first().is_some_and(|program| prints(program));
    let opens = |(index, word): (usize, &String)| match reader_of(&command[..index]) {
        Some(_) => script_may_open(&mark(word)),
        None => mark(word).contains(MARK),
    };
    env.any(|value| mark(value).contains(MARK))
        || (!only_prints && command.iter().enumerate().any(opens))
}

fn prints(program: &str) -> bool {
    matches!(program, "echo" | "printf")
}

/// Whether `script` may do more with a [`MARK`] than print it, to a log or to a file in `out`.
fn script_may_open(script: &str) -> bool {
    const ENDS: [char; 4] = [';', '&', '|', '\n'];
    let script = without_quotes(script).replace("||", ";");
    script.match_indices(MARK).any(|(at, _)| {
        let (before, after) = script.split_at(at);
        let start = before.rfind(ENDS).map_or(0, |end| end + 1);
        let command = &script[start..at + after.find(ENDS).unwrap_or(after.len())];
        let mut words = command.split_whitespace();
        let is_printed = words.next().is_some_and(prints) && words.next() != Some("-v");
        let mut targets = command.split('>').skip(1).map(str::trim);
        let is_result = targets.all(|target| target.is_empty() || target.starts_with("out/"));
        // A substitution or a pipe passes the text on. In a comment or a here-document, quotes
        // need not pair up.
        let is_unclear =
            before.contains(['(', '`', '#']) || before.contains("<<") || after.contains('|');
        !is_printed || !is_result || is_unclear
    })
}

/// `script` without its quotes, and with `_` for each operator that they had made plain text.
fn without_quotes(script: &str) -> String {
    let (mut bare, mut quote, mut is_escaped) = (String::new(), None, false);
    for c in script.chars() {
        let was_escaped = std::mem::take(&mut is_escaped);
        match c {
            ';' | '&' | '|' | '\n' | '>' if was_escaped || quote.is_some() => bare.push('_'),
            _ if was_escaped => bare.push(c),
            '\\' if quote != Some('\'') => is_escaped = true,
            '\'' | '"' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => bare.push(c),
        }
    }
    bare
}

/// Where one of [`NAMES`] in braces is a program's own variable or key: the offset of each such name
/// in `text`. These are known:
///
/// - Python's `f"{path}"` and `"{path}".format(path=…)`
/// - Perl's `$file{path}` and `$file->{path}`
/// - Ruby's `#{path}`, and the `%{path}` of many format strings
/// - JavaScript's `const {path} = …`
pub fn variables(text: &str) -> BTreeMap<usize, &'static str> {
    let f_strings = f_strings(text);
    let format_arguments = text.split_once(".format(").map_or("", |(_, rest)| rest);
    let mut found = BTreeMap::new();
    for name in NAMES {
        let is_format_argument = format_arguments.contains(&format!("{name}="));
        for (open, _) in text.match_indices(&format!("{{{name}}}")) {
            let next_string = f_strings.get(f_strings.partition_point(|string| string.end <= open));
            let in_f_string = next_string.is_some_and(|string| string.contains(&open));
            if is_format_argument || in_f_string || introduces_a_variable(&text[..open]) {
                found.insert(open + 1, name);
            }
        }
    }
    found
}

fn introduces_a_variable(before: &str) -> bool {
    let before_word = before.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '_');
    let is_hash = before_word.len() < before.len() && before_word.ends_with('$');
    let before_arrow = before.strip_suffix("->").unwrap_or_default();
    let is_reference = before_arrow.ends_with(|c: char| c.is_alphanumeric() || "_])".contains(c));
    let is_declared = ["const ", "let ", "var "].iter().any(|keyword| {
        before.strip_suffix(keyword).is_some_and(|rest| rest.is_empty() || starts_token(rest))
    });
    is_hash || is_reference || is_declared || before.ends_with(['#', '%'])
}

/// Whether a new token of a program can start after `before`.
fn starts_token(before: &str) -> bool {
    before.ends_with(|c: char| c.is_whitespace() || "([{=,+:;".contains(c))
}

/// The contents of Python's f-strings in `text`, in order.
fn f_strings(text: &str) -> Vec<Range<usize>> {
    let mut strings: Vec<Range<usize>> = Vec::new();
    for (open, quote) in text.match_indices(['"', '\'']) {
        // Inside a shell's double quotes, each quote has a backslash before it.
        let before = text[..open].strip_suffix('\\').unwrap_or(&text[..open]);
        let has_prefix = ["f", "rf", "fr"]
            .iter()
            .any(|prefix| before.strip_suffix(prefix).is_some_and(starts_token));
        if !has_prefix || strings.last().is_some_and(|last| open <= last.end) {
            continue;
        }
        let triple = quote.repeat(3);
        let quotes = if text[open..].starts_with(&triple) { triple.as_str() } else { quote };
        let start = open + quotes.len();
        strings.extend(text[start..].find(quotes).map(|length| start..start + length));
    }
    strings
}
