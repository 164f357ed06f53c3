//! Substitutes values into a shell script, without shell injection.
//!
//! Each value is assigned to a variable at the very start of the script, the one place whose
//! quoting is certain, and each placeholder becomes a reference to that variable. A shell does not
//! parse a variable's contents. So this module tracks the script's quotes only to keep each value
//! one word. Even if it tracks them wrongly, no value can run as code.
//!
//! The exception is arithmetic, where bash evaluates a variable's text and runs the commands in an
//! index such as `a[$(id)]`. Such values are refused.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::{Piece, TemplateError, Text};

/// The constructs besides `$(( ))` that make bash evaluate a word as arithmetic.
const EVALUATORS: [&str; 9] =
    ["((", "$[", "[[", "]=", "let ", "declare ", "typeset ", "local -", "printf -v"];

/// A script whose placeholders have become references.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Script {
    body: String,
    pub used: BTreeSet<usize>,
    /// The values that are used inside `$(( ))`.
    numbers: BTreeSet<usize>,
    /// Whether any value might reach arithmetic.
    evaluates: bool,
}

/// The shell construct that the lexer is inside.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Within {
    Single,
    /// `$'…'`.
    Escapes,
    Double,
    Backticks,
    /// `(…)` or `$(…)`.
    Parentheses,
    /// Each open parenthesis of `$((…))`.
    Arithmetic,
    /// `${…}`.
    Expansion,
    Comment,
    Document(Document),
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Document {
    delimiter: String,
    quoted: bool,
}

#[derive(Debug, Default)]
struct Lexer {
    stack: Vec<Within>,
    /// The here-documents that start after this line.
    announced: Vec<Document>,
    /// Whether the last character was a backslash that escapes the next.
    escaping: bool,
}

impl Script {
    pub fn new(text: &Text) -> Result<Self, TemplateError> {
        let (mut lexer, mut body, mut numbers) = (Lexer::default(), String::new(), BTreeSet::new());
        let mut in_expansion = false;
        for piece in &text.0 {
            match piece {
                Piece::Literal(literal) => {
                    let start = body.len();
                    body += literal;
                    lexer.read(&body, start);
                }
                Piece::Value(index) => {
                    if lexer.stack.last() == Some(&Within::Arithmetic) {
                        numbers.insert(*index);
                    }
                    in_expansion |= lexer.stack.contains(&Within::Expansion);
                    let (before, after) = lexer.quotes()?;
                    // A backslash before a placeholder is literal.
                    let backslash = if std::mem::take(&mut lexer.escaping) { "\\" } else { "" };
                    let _ = write!(body, "{backslash}{before}${{pitchin_{index}}}{after}");
                }
            }
        }
        let evaluates = in_expansion || EVALUATORS.iter().any(|word| body.contains(word));
        Ok(Self { body, used: text.uses().collect(), numbers, evaluates })
    }

    pub fn render(&self, values: &[String]) -> Result<String, TemplateError> {
        let mut script = String::new();
        for &index in &self.used {
            let value = values.get(index).map_or("", String::as_str);
            let digits = value.strip_prefix('-').unwrap_or(value);
            let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
            let runs = value.split_once('[').is_some_and(|(_, index)| index.contains(['$', '`']));
            if (self.numbers.contains(&index) && !is_number) || (self.evaluates && runs) {
                return Err(TemplateError::NotANumber(value.into()));
            }
            let _ = write!(script, "pitchin_{index}='{}'; ", value.replace('\'', r"'\''"));
        }
        Ok(script + &self.body)
    }
}

impl Lexer {
    /// The quotes that a variable reference needs here, to be expanded as one word.
    fn quotes(&self) -> Result<(&'static str, &'static str), TemplateError> {
        Ok(match self.stack.last() {
            Some(Within::Single) => ("'\"", "\"'"),
            Some(Within::Escapes) => ("'\"", "\"$'"),
            Some(Within::Document(Document { quoted: true, .. })) => {
                return Err(TemplateError::QuotedHereDocument);
            }
            Some(Within::Double | Within::Arithmetic | Within::Document(_)) => ("", ""),
            _ => ("\"", "\""),
        })
    }

    /// Lexes `script` from `start` to its end.
    fn read(&mut self, script: &str, mut start: usize) {
        while let Some(next) = script[start..].chars().next() {
            let (before, rest) = script.split_at(start);
            let taken =
                if std::mem::take(&mut self.escaping) { 0 } else { self.step(before, rest) };
            start += taken.max(next.len_utf8());
        }
    }

    /// Consumes the token at the start of `rest`. Returns its length, if that is over one
    /// character.
    fn step(&mut self, before: &str, rest: &str) -> usize {
        use Within::{
            Arithmetic, Backticks, Comment, Double, Escapes, Expansion, Parentheses, Single,
        };
        let within = self.stack.last().cloned();
        let is_code = matches!(within, None | Some(Backticks | Parentheses));
        let starts_word =
            before.is_empty() || before.ends_with([' ', '\t', '\n', ';', '&', '|', '(']);
        match (&within, rest.as_bytes()) {
            (Some(Within::Document(document)), [b'\n', ..])
                if before.rsplit('\n').next().map(|line| line.trim_start_matches('\t'))
                    == Some(&document.delimiter) =>
            {
                self.stack.pop();
            }
            (Some(Comment), [b'\n', ..]) => {
                self.stack.pop();
                return self.step(before, rest);
            }
            (Some(Single | Escapes), [b'\'', ..])
            | (Some(Double), [b'"', ..])
            | (Some(Backticks), [b'`', ..])
            | (Some(Parentheses | Arithmetic), [b')', ..])
            | (Some(Expansion), [b'}', ..]) => drop(self.stack.pop()),
            (Some(Single | Comment | Within::Document(Document { quoted: true, .. })), _) => {}
            (_, [b'\\', ..]) => self.escaping = true,
            (Some(Escapes), _) => {}
            (_, [b'$', b'(', b'(', ..]) => return self.enter([Arithmetic, Arithmetic], 3),
            (_, [b'$', b'(', ..]) => return self.enter([Parentheses], 2),
            (_, [b'$', b'{', ..]) => return self.enter([Expansion], 2),
            (_, [b'`', ..]) => self.stack.push(Backticks),
            (Some(Arithmetic), [b'(', ..]) => self.stack.push(Arithmetic),
            (Some(Expansion), [b'"', ..]) => self.stack.push(Double),
            (Some(Expansion), [b'\'', ..]) if !self.stack.contains(&Double) => {
                self.stack.push(Single)
            }
            _ if !is_code => {}
            (_, [b'$', b'\'', ..]) => return self.enter([Escapes], 2),
            (_, [b'(', b'(', ..]) => return self.enter([Arithmetic, Arithmetic], 2),
            (_, [b'(', ..]) => self.stack.push(Parentheses),
            (_, [b'\'', ..]) => self.stack.push(Single),
            (_, [b'"', ..]) => self.stack.push(Double),
            (_, [b'#', ..]) if starts_word => self.stack.push(Comment),
            (_, [b'<', b'<', b'<', ..]) => return 3,
            (_, [b'<', b'<', ..]) => return self.announce(rest),
            (_, [b'\n', ..]) => {
                self.stack.extend(self.announced.drain(..).rev().map(Within::Document))
            }
            _ => {}
        }
        0
    }

    fn enter<const N: usize>(&mut self, within: [Within; N], length: usize) -> usize {
        self.stack.extend(within);
        length
    }

    /// Consumes `<<WORD`.
    fn announce(&mut self, rest: &str) -> usize {
        let from_word = rest[2..].trim_start_matches(['-', ' ', '\t']);
        let word = from_word.split([' ', '\t', '\n', ';', '&', '|', '<', '>', ')']).next();
        let word = word.unwrap_or_default();
        let delimiter = word.replace(['\'', '"', '\\'], "");
        self.announced.push(Document { quoted: delimiter != word, delimiter });
        rest.len() - from_word.len() + word.len()
    }
}
