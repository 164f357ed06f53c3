//! Text in a batch's command that looks like a placeholder, and is not one.
//!
//! It may be a program's own syntax, so the command runs as it is, with a warning.

use api::ErrorKind;
use api::batches::Table;
use api::jobs::Submit;
use protocol::hint;
use protocol::hint::Notice;
use protocol::template::{is_alike, paths};
use protocol::text::printable;

/// GNU parallel's replacement strings, each with what to write instead.
const PARALLEL: [(&str, &str); 6] = [
    (
        "{.}",
        "with --each, write {stem} for the name without its extension, and {dir} for its folder",
    ),
    ("{/}", "with --each, write {} for the name without its folder"),
    ("{//}", "with --each, write {dir} for the folder"),
    ("{/.}", "with --each, write {stem} for the name without its extension"),
    ("{#}", "write {position}, which counts from 0"),
    (
        "{%}",
        "each job has a sandbox to itself and needs no slot number; {position} tells items apart",
    ),
];

/// What to write instead of GNU parallel's `:::`.
pub const ITEMS_GO_FIRST: &str = "name the items before `--` with --each FILE…, --lines FILE, \
    --range A..B or --items FILE, as in `pitchin batch --each *.txt -- wc {}`";

/// Whether `word` starts one of GNU parallel's lists of arguments.
pub fn is_parallel_separator(word: &str) -> bool {
    matches!(word, ":::" | "::::" | ":::+" | "::::+")
}

/// Refuses an `--out` with one of GNU parallel's placeholders, since a path holds no code.
pub fn check_out(typed: &str, items: &Table) -> Result<(), api::Error> {
    let texts = [typed];
    let Some((word, advice)) = parallel_placeholders(&texts, items).next() else { return Ok(()) };
    Err(ErrorKind::Usage
        .because(format_args!(
            "{word} in the output folder is GNU parallel's placeholder, not pitchin's"
        ))
        .with_hint(hint![advice]))
}

/// The warnings about `job`, whose words in braces are `named`.
pub fn warnings(job: &Submit, items: &Table, named: &[&str]) -> Vec<Notice> {
    let texts: Vec<_> = job.command.iter().chain(job.env.values()).map(String::as_str).collect();
    let mut warnings = Vec::from_iter(unknown_column(items, named).map(Notice::from));
    if !items.paths.is_empty() {
        warnings.extend(texts.iter().find_map(|text| paths::variables(text).pop_first()).map(
            |(_, name)| {
                Notice::new(
                    format!(
                        "{{{name}}} stays as it is where it looks like the program's own variable"
                    ),
                    hint![format!(
                        "to get the item's value there, pass it with --env NAME={{{name}}}"
                    )],
                )
            },
        ));
    }
    let runs_parallel = |text: &&str| {
        text.split_whitespace().any(|word| word.rsplit('/').next() == Some("parallel"))
    };
    if texts.iter().any(runs_parallel) {
        return warnings;
    }
    let separator = job.command.iter().map(String::as_str).find(|word| is_parallel_separator(word));
    let found =
        parallel_placeholders(&texts, items).chain(separator.map(|word| (word, ITEMS_GO_FIRST)));
    warnings.extend(found.map(|(word, advice)| {
        Notice::new(
            format!("{word} is GNU parallel's syntax, and stays as it is here"),
            hint![advice],
        )
    }));
    warnings
}

/// Unknown braces stay as they are, which would hide a misspelt column or a missing header.
fn unknown_column(items: &Table, named: &[&str]) -> Option<String> {
    let is_word = |name: &&&str| name.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c));
    let is_sheet = items.columns.iter().all(|column| !column.is_empty());
    let unknown = named.iter().filter(is_word).find(|name| is_sheet && !is_column(items, name))?;
    let columns = printable(&items.columns.join(", "));
    Some(format!("{{{unknown}}} stays as it is, since the items' columns are: {columns}"))
}

fn is_column(items: &Table, name: &str) -> bool {
    items.columns.iter().any(|column| is_alike(column, name))
}

/// Those of [`PARALLEL`] that `texts` have, but not as `${#}`, `{{.}}` or Perl's `s{/}{_}`.
fn parallel_placeholders<'a>(
    texts: &'a [&'a str],
    items: &'a Table,
) -> impl Iterator<Item = (&'a str, &'static str)> {
    let stands_in = |text: &str, word: &str| {
        text.match_indices(word).any(|(open, _)| {
            let (before, after) = (&text[..open], &text[open + word.len()..]);
            !before.ends_with(['$', '{', '}']) && !after.starts_with('{')
        })
    };
    let all: [(&'a str, &'static str); 6] = PARALLEL;
    all.into_iter().filter(move |(word, _)| {
        texts.iter().any(|text| stands_in(text, word))
            && !is_column(items, &word[1..word.len() - 1])
    })
}
