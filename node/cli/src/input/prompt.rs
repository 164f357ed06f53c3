//! A secret from the arguments, from a person at the terminal, or from a pipe.

use std::io::{self, BufRead, IsTerminal, Read};

use api::ErrorKind;

use crate::Context;

/// Far more than any ticket, with the message around it.
const LIMIT_BYTES: u64 = 64 << 10;

/// Whether the text that was read so far is a complete answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Completeness {
    /// Nothing more is needed.
    Complete,
    /// It goes on in the next line.
    Partial,
    /// It is not an answer. In a pipe, one may still follow.
    Other,
}

/// Whether a person is there to answer a question.
pub fn is_interactive(cx: &Context) -> bool {
    io::stdin().is_terminal() && cx.console.is_terminal
}

/// `arguments` as one text, or else the answer to `question`, which may be empty.
pub fn ask(
    cx: &Context,
    arguments: &[String],
    question: &str,
    completeness: impl Fn(&str) -> Completeness,
) -> Result<String, api::Error> {
    if !arguments.is_empty() && arguments != ["-"] {
        return Ok(arguments.join(" "));
    }
    if is_interactive(cx) {
        let _ = cx.console.err(format!("{question}\n").as_bytes());
    }
    read(io::stdin().lock(), io::stdin().is_terminal(), completeness)
        .map_err(|error| ErrorKind::Input.because(format_args!("cannot read stdin: {error}")))
}

/// Stops at a complete answer, because neither a terminal nor a pipe need send an end of file.
fn read(
    input: impl BufRead,
    typed: bool,
    completeness: impl Fn(&str) -> Completeness,
) -> io::Result<String> {
    let mut text = String::new();
    for line in Read::take(input, LIMIT_BYTES).split(b'\n') {
        let line = line?;
        // Without its zero bytes, the UTF-16 that PowerShell writes reads as it should.
        text += &String::from_utf8_lossy(&line).replace('\0', "");
        text.push('\n');
        match completeness(&text) {
            Completeness::Complete => break,
            Completeness::Partial if typed && line.trim_ascii().is_empty() => break,
            Completeness::Other if typed => break,
            Completeness::Partial | Completeness::Other => {}
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn completeness(text: &str) -> Completeness {
        match (text.contains('('), text.contains(')')) {
            (true, true) => Completeness::Complete,
            (true, false) => Completeness::Partial,
            _ => Completeness::Other,
        }
    }

    #[test]
    fn reading_stops_as_soon_as_the_answer_is_clear() {
        let read = |input: &str, typed| read(input.as_bytes(), typed, completeness).unwrap();
        assert_eq!(read("(a\nb)\nmore\n", true), "(a\nb)\n");
        assert_eq!(read("(a\n\nb)\n", true), "(a\n\n");
        assert_eq!(read("hello\n(a)\n", true), "hello\n");
        assert_eq!(read("hello\n(\0a\n\nb)\nmore\n", false), "hello\n(a\n\nb)\n");
    }

    #[test]
    fn an_endless_input_is_cut() {
        let text = read(io::BufReader::new(io::repeat(b'x')), false, completeness).unwrap();
        assert_eq!(text.len() as u64, LIMIT_BYTES + 1);
    }
}
