//! Notebooks: a kernel process in a workspace keeps a language's variables from cell to cell.

use api::jobs::Language;

use super::bundle;

/// Defines the shell function `ask_standby`, which runs a cell much sooner than the words of
/// [`cell`] do, if an earlier cell has left a client waiting.
pub const ASK_STANDBY: &str = include_str!("standby.sh");

/// The words and the standard input of one command that runs `code` in the workspace's kernel, and
/// starts that kernel if there is none.
///
/// The command prints the cell's output and writes its figures into the absolute folder `out`, which
/// it makes only for them. It exits with 0, or with 1 if the cell raised an error or was interrupted.
/// SIGTERM, SIGINT and SIGHUP interrupt the cell. One that goes on for 5 s more loses its kernel, so
/// the command needs a longer grace period than that. It needs pipes, not a terminal. A Python cell
/// may leave a standby in the folder `out` with `.python` added.
pub fn cell(
    language: Language,
    code: &str,
    stdin: Option<&str>,
    out: &str,
) -> (Vec<String>, Vec<u8>) {
    let interpreter: &[&str] = match language {
        // The client needs no packages, and starts sooner without them.
        Language::Python => &["python3", "-I", "-S", "-B"],
        Language::Node => &["node"],
    };
    let mut words: Vec<String> = interpreter.iter().copied().map(String::from).collect();
    words.extend(bundle::words(language, "client"));
    words.push(out.into());
    if matches!(language, Language::Python) {
        words.push(format!("{out}.python"));
    }
    (words, format!("{}\n{code}{}", code.len(), stdin.unwrap_or_default()).into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_travels_on_standard_input_and_its_command_stays_small() {
        for language in [Language::Python, Language::Node] {
            let (words, input) = cell(language, "'é'", Some("typed"), "/out");
            assert_eq!(input, "4\n'é'typed".as_bytes());
            assert!(words.concat().len() < 64 << 10);
        }
    }
}
