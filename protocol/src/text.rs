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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_spelt_out_and_letters_kept() {
        assert_eq!(printable("é \u{1b}[2J\n\u{202e}x"), r"é \u{1b}[2J\n\u{202e}x");
    }
}
