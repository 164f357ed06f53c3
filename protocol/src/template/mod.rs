//! Placeholders: `{}`, `{stem}`, `{position}`, `{column}`, and those of [`paths`].
//!
//! Only braces around a known name are a placeholder. `${name}` is left to the shell, and
//! `{{name}}` gives `{name}`. A value never splits its argument, and is never pasted into the
//! script of `sh -c`: see [`script`].

pub mod paths;
mod script;
#[cfg(test)]
mod tests;

use self::script::Script;

use crate::hint;
use crate::hint::{Advice, Hint, Param};

/// Why a command cannot have placeholders, or an item's value cannot be substituted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    /// Nothing is expanded there.
    #[error("a placeholder cannot be used in a here-document whose delimiter is quoted")]
    QuotedHereDocument,
    /// Its rules for quotes are not those of `sh`.
    #[error("a placeholder cannot be quoted safely inside a script for {0}")]
    ForeignShell(String),
    /// A shell would evaluate it.
    #[error("the script does arithmetic with {0:?}, which is not a whole number")]
    NotANumber(String),
}

/// A word in braces that names no value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{{{0}}} is not a placeholder")]
pub struct UnknownPlaceholder(pub String);

impl Advice for TemplateError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::QuotedHereDocument => hint!["write <<EOF without quotes"],
            Self::ForeignShell(..) => {
                hint!["use `sh -c`, or pass the value in a variable with ", Param::Env]
            }
            _ => return None,
        })
    }
}

/// Part of a text.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Piece {
    Literal(String),
    /// The value of the name with this index.
    Value(usize),
}

/// A text with placeholders, which no shell will read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Text(Vec<Piece>);

impl Text {
    /// Finds the placeholders for `names`. Case and spaces around a name are ignored, unless two
    /// names differ only in those.
    pub fn new(text: &str, names: &[String]) -> Self {
        Self::parse(text, |rest| named(rest, names))
    }

    /// Like [`Self::new`], with [`paths::NAMES`] after `names`.
    pub fn with_paths(text: &str, names: &[String]) -> Self {
        let variables = paths::variables(text);
        Self::parse(text, |rest| {
            named(rest, names).or_else(|| {
                let (index, after) =
                    paths::NAMES.iter().enumerate().find_map(|(index, name)| {
                        Some((index, rest.strip_prefix(name)?.strip_prefix('}')?))
                    })?;
                let is_variable = variables.contains_key(&(text.len() - rest.len()));
                (!is_variable).then_some((names.len() + index, after))
            })
        })
    }

    /// `find` is given the text after an opening brace, and answers as [`named`] does.
    fn parse<'a>(text: &'a str, find: impl Fn(&'a str) -> Option<(usize, &'a str)>) -> Self {
        let (mut pieces, mut literal, mut rest) = (Vec::new(), String::new(), text);
        while let Some(open) = rest.find('{') {
            literal += &rest[..open];
            rest = &rest[open + 1..];
            let doubled = rest.strip_prefix('{').and_then(&find);
            if let Some((_, after)) = doubled.filter(|(_, after)| after.starts_with('}')) {
                literal += &rest[..rest.len() - after.len()];
                rest = &after[1..];
            } else if let Some((index, after)) = find(rest)
                && !literal.ends_with('$')
            {
                pieces.extend([Piece::Literal(std::mem::take(&mut literal)), Piece::Value(index)]);
                rest = after;
            } else {
                literal.push('{');
            }
        }
        pieces.push(Piece::Literal(literal + rest));
        Self(pieces)
    }

    /// Like [`Self::new`], for a path. Braces in a path are never code, so `{{word}}` gives
    /// `{word}` for any word. The error is the first word in single braces that is not one of
    /// `names`. Those that are also in `exact` count only in their own case.
    pub fn path(text: &str, names: &[String], exact: &[&str]) -> Result<Self, UnknownPlaceholder> {
        let is_known = |rest: &str| {
            let name = named(rest, names).map(|(index, _)| names[index].as_str());
            name.is_some_and(|name| !exact.contains(&name) || rest.starts_with(name))
        };
        let words = text.split('{').skip(1).filter(|rest| !is_known(rest));
        let unknown = words.filter_map(|rest| Some(rest.split_once('}')?.0.to_owned()));
        let all: Vec<_> = names.iter().cloned().chain(unknown).collect();
        let path = Self::new(text, &all);
        let unknown = path.uses().find(|index| *index >= names.len());
        unknown.map_or(Ok(path), |index| Err(UnknownPlaceholder(all[index].clone())))
    }

    /// Substitutes `values`, which has one for each name.
    pub fn render(&self, values: &[String]) -> String {
        let pieces = self.0.iter().map(|piece| match piece {
            Piece::Literal(text) => text.as_str(),
            Piece::Value(index) => values.get(*index).map_or("", String::as_str),
        });
        pieces.collect()
    }

    /// The index of each name that it uses.
    pub fn uses(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Value(index) => Some(*index),
            Piece::Literal(_) => None,
        })
    }
}

/// If `text` starts with a known name and a closing brace: the name's index, and the rest of the
/// text.
fn named<'a>(text: &'a str, names: &[String]) -> Option<(usize, &'a str)> {
    let (name, after) = text.split_once(['{', '}'])?;
    let alike = |known: &String| !known.is_empty() && is_alike(known, name);
    let index = names.iter().position(|known| known == name).or(names.iter().position(alike))?;
    text[name.len()..].starts_with('}').then_some((index, after))
}

/// Whether `typed` names `column`. It is not trimmed, because spaces inside braces make a shell
/// group.
pub fn is_alike(column: &str, typed: &str) -> bool {
    column.trim().to_lowercase() == typed.to_lowercase()
}

/// The contents of each pair of braces in `text` that could be meant as a column's name.
pub fn candidates(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('{').filter_map(|(open, _)| {
        let (name, _) = text[open + 1..].split_once('}')?;
        let is_code = text[..open].ends_with('$') || name.contains(['{', '$', '"', ';']);
        Some(name).filter(|name| !is_code && !name.is_empty() && name.trim() == *name)
    })
}

/// A program and its arguments, with placeholders.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command(Vec<Word>);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Word {
    Plain(Text),
    Script(Script),
}

impl Command {
    /// Finds the placeholders for `names`, and the arguments that a shell will read as scripts.
    pub fn new(words: &[String], names: &[String]) -> Result<Self, TemplateError> {
        Self::parse(words, |word| Text::new(word, names))
    }

    /// Like [`Self::new`], with `parse` to find the placeholders of each word.
    pub fn parse(words: &[String], parse: impl Fn(&str) -> Text) -> Result<Self, TemplateError> {
        let word = |(index, word): (usize, &String)| {
            let text = parse(word);
            match reader_of(&words[..index]).filter(|_| text.uses().next().is_some()) {
                None => Ok(Word::Plain(text)),
                Some(shell) if FOREIGN.contains(&shell) => {
                    Err(TemplateError::ForeignShell(shell.into()))
                }
                Some(_) => Script::new(&text).map(Word::Script),
            }
        };
        words.iter().enumerate().map(word).collect::<Result<_, _>>().map(Self)
    }

    /// The index of each name that it uses.
    pub fn uses(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|word| match word {
            Word::Plain(text) => text.uses().collect(),
            Word::Script(script) => script.used.clone(),
        })
    }

    /// The command for one item.
    pub fn render(&self, values: &[String]) -> Result<Vec<String>, TemplateError> {
        let word = |word: &Word| match word {
            Word::Plain(text) => Ok(text.render(values)),
            Word::Script(script) => script.render(values),
        };
        self.0.iter().map(word).collect()
    }
}

const SHELLS: [&str; 10] =
    ["sh", "ash", "bash", "rbash", "dash", "hush", "ksh", "mksh", "yash", "zsh"];
const FOREIGN: [&str; 5] = ["csh", "tcsh", "fish", "nu", "pwsh"];
/// These programs pass the argument after `-c` to `sh`.
const WRAPPERS: [&str; 4] = ["su", "runuser", "flock", "script"];

/// The program that will run the argument after `before` as a script, if any.
fn reader_of(before: &[String]) -> Option<&str> {
    before.iter().enumerate().find_map(|(index, word)| {
        let (program, options) = (word.rsplit('/').next()?, &before[index + 1..]);
        let reads = if WRAPPERS.contains(&program) {
            options.last().is_some_and(|last| asks_for_script(last))
        } else {
            (SHELLS.contains(&program) || FOREIGN.contains(&program)) && script_is_next(options)
        };
        reads.then_some(program)
    })
}

/// Whether `words` are all options of a shell, with `-c` among them.
fn script_is_next(words: &[String]) -> bool {
    let (mut words, mut asked) = (words.iter(), false);
    while let Some(word) = words.next() {
        let takes_a_value = match word.strip_prefix("--") {
            Some(long) => matches!(long, "rcfile" | "init-file"),
            None => word.ends_with(['o', 'O']) || word.contains("oc"),
        };
        if !word.starts_with(['-', '+']) || (takes_a_value && words.next().is_none()) {
            return false;
        }
        asked |= asks_for_script(word);
    }
    asked
}

fn asks_for_script(option: &str) -> bool {
    match option.strip_prefix("--") {
        Some(long) => long == "command",
        None => option.starts_with('-') && (option.contains('c') || option == "-Command"),
    }
}
