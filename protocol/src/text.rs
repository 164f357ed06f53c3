//! Text from users and peers, made safe to show.

/// `text` with its control characters and bidirectional overrides escaped.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if steers(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Whether `character` is a control character, or changes the direction of the text around it.
pub fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A count and a noun, such as `3 files` or `1 file`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `text` with a placeholder wherever it names the folder `home`, plainly or as `{:?}` spells it.
pub fn without_home(text: &str, home: &str) -> String {
    let escaped = format!("{home:?}");
    replace_folder(&replace_folder(text, home), escaped.trim_matches('"'))
}

fn replace_folder(text: &str, folder: &str) -> String {
    let is_in_a_name = |character: char| character.is_alphanumeric() || "-_.".contains(character);
    let (mut shown, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(folder) {
        let end = start + folder.len();
        if !text[..start].ends_with(is_in_a_name) && !text[end..].starts_with(is_in_a_name) {
            shown.extend([&text[copied..start], "<pitchin's home>"]);
            copied = end;
        }
    }
    shown + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_home_is_hidden_and_folders_with_a_similar_name_are_not() {
        assert_eq!(
            without_home("/a/h, \"/a/h/x\", /a/h2 and /b/a/h", "/a/h"),
            "<pitchin's home>, \"<pitchin's home>/x\", /a/h2 and /b/a/h"
        );
        assert_eq!(without_home(r#"in "C:\\h\\x""#, r"C:\h"), r#"in "<pitchin's home>\\x""#);
    }

    #[test]
    fn escapes_are_spelt_out_and_letters_kept() {
        assert_eq!(printable("é \u{1b}[2J\n\u{202e}x"), r"é \u{1b}[2J\n\u{202e}x");
    }
}
