//! Finds what was typed from the habits of Docker or GNU parallel, in arguments that did not parse.
//!
//! Each word is first looked up among pitchin's own commands and options, so advice is never given
//! about one that exists.

use clap::CommandFactory;

use super::docker;
use crate::commands::Arguments;
use crate::input::braces::{ITEMS_GO_FIRST, is_parallel_separator};

/// What a command line asks for.
#[derive(Debug, Default)]
pub struct Line {
    /// The command that it names, such as `image rm`.
    pub command: String,
    /// pitchin's way to do each thing that was typed from habit.
    pub advice: Vec<String>,
}

/// Reads `words`, which are the arguments after the program's name.
pub fn read(words: &[String]) -> Line {
    let mut root = Arguments::command();
    root.build();
    let (mut command, mut line, mut operands) = (&root, Line::default(), 0);
    let has_dashes = words.iter().any(|word| word == "--");
    let mut rest = words.iter().map(String::as_str).take_while(|word| *word != "--").peekable();
    while let Some(word) = rest.next() {
        let starts_jobs = docker::JOB_COMMANDS.contains(&line.command.as_str());
        if word.starts_with('-') {
            // In `run ls -l`, the option is the program's.
            if starts_jobs && operands > 0 && !has_dashes && !word.starts_with("--") {
                break;
            }
            if line.read_options(command, word, rest.peek().copied()) {
                rest.next();
            }
        } else if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
            line.command = format!("{} {}", line.command, command.get_name()).trim().into();
        } else if command.has_subcommands() {
            let advice = docker::command(&line.command, word, rest.peek().copied());
            line.advice.extend(advice.map(String::from));
            break;
        } else {
            operands += 1;
            let is_the_program = match line.command.as_str() {
                "do" => true,
                "exec" => operands > 1,
                "code" => operands > 2 && !has_dashes,
                _ => starts_jobs && operands > 1 && !has_dashes,
            };
            if is_the_program {
                break;
            }
        }
    }
    let has_items = ["--each", "--lines", "--range", "--items"]
        .iter()
        .any(|option| words.iter().any(|word| word.starts_with(option)));
    let separator = words.iter().find(|word| is_parallel_separator(word));
    if let Some(word) = separator.filter(|_| line.command == "batch" && !has_items) {
        line.advise(word, ITEMS_GO_FIRST);
    }
    line
}

impl Line {
    /// Reads `--name[=VALUE]`, or short options such as `-itv`. Returns whether `next` is a value.
    fn read_options(&mut self, command: &clap::Command, word: &str, next: Option<&str>) -> bool {
        if word.starts_with("--") {
            let (name, attached) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
            return self.read_option(command, name, attached.or(next)) && attached.is_none();
        }
        for (at, letter) in word.char_indices().skip(1) {
            let attached = Some(&word[at + letter.len_utf8()..]).filter(|rest| !rest.is_empty());
            if self.read_option(command, &format!("-{letter}"), attached.or(next)) {
                return attached.is_none();
            }
        }
        false
    }

    /// Returns whether the option `name` takes `value`, which is what follows it.
    fn read_option(&mut self, command: &clap::Command, name: &str, value: Option<&str>) -> bool {
        let own = command.get_arguments().find(|argument| {
            argument.get_long().is_some_and(|long| name == format!("--{long}"))
                || argument.get_short().is_some_and(|short| name == format!("-{short}"))
        });
        if let Some(own) = own {
            let advice = value.and_then(|value| docker::value(name, value));
            advice.inspect(|advice| self.advise(name, advice));
            return own.get_action().takes_values() || advice.is_some();
        }
        let Some((advice, takes_value)) = docker::option(&self.command, name) else { return false };
        self.advise(name, advice);
        takes_value
    }

    fn advise(&mut self, typed: &str, advice: &str) {
        let advice = format!("for {typed}, {advice}");
        if !self.advice.contains(&advice) {
            self.advice.push(advice);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The word that each piece of advice is about.
    fn subjects(typed: &str) -> Vec<String> {
        let words: Vec<_> = typed.split(' ').map(String::from).collect();
        let subject = |advice: &String| advice.split([' ', ',']).nth(1).unwrap().to_owned();
        read(&words).advice.iter().map(subject).collect()
    }

    #[test]
    fn only_the_options_that_were_meant_for_pitchin_get_advice() {
        for (typed, expected) in [
            (
                "run --rm -div a:/b -v c:/d --name=x alpine ls -l --name",
                &["--rm", "-v", "--name"][..],
            ),
            ("--home run batch alpine -m512m --each a -- grep -v x", &["-m"]),
            (
                "run --network host --gpus=all --mount type=bind,src=a alpine",
                &["--network", "--gpus", "--mount"],
            ),
            ("run --network --gpus 1 --mount data:/a,b --cpus x alpine", &[]),
            ("run -e --rm -f -v --typo -- true", &[]),
            ("run grep -v x", &[]),
            ("run -it -p 80 --expose 81 alpine -- sh", &["--expose"]),
            ("batch -t -p 80 --range 1..2 -- sh", &["-t", "-p"]),
            ("do -it -p 80 tar -f x", &["-i", "-t"]),
            ("run alpine docker --rm", &[]),
            ("image import --name x --rm", &[]),
            ("logs --tail 5 last", &["--tail"]),
            ("batch -j4 -- gzip {} ::: a b", &["-j", ":::"]),
            ("batch --range 1..2 --typo -- echo :::", &[]),
        ] {
            assert_eq!(subjects(typed), expected, "{typed}");
        }
    }
}
