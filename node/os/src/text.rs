//! Decodes the files that people write and save.

/// Why a file is not text that can be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// Such as in a legacy code page, which cannot be identified reliably.
    #[error("this is not UTF-8 text")]
    Malformed {
        /// The first line that cannot be decoded, from 1.
        line: usize,
    },
    /// No text file holds them.
    #[error("this contains NUL bytes, so it is binary or UTF-16 without a byte order mark")]
    Nul {
        /// The first line that has one, from 1.
        line: usize,
    },
}

impl DecodeError {
    /// The line at fault, from 1.
    pub fn line(self) -> usize {
        let (Self::Malformed { line } | Self::Nul { line }) = self;
        line
    }
}

/// Decodes UTF-8, or UTF-16 if a byte order mark says so. The mark is removed.
pub fn decode(bytes: &[u8]) -> Result<String, DecodeError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let line_of = |character| Some(text.split_once(character)?.0.matches('\n').count() + 1);
    if let Some(line) = line_of('\0') {
        return Err(DecodeError::Nul { line });
    }
    if is_malformed {
        let line = line_of(char::REPLACEMENT_CHARACTER).unwrap_or(1);
        return Err(DecodeError::Malformed { line });
    }
    Ok(text.into_owned())
}

/// Explains a syntax error in `line` that may come from a character which only looks like a space
/// or a quote. Text that is pasted from a web page or a chat often has them.
pub fn explain_lookalike(line: &str) -> Option<String> {
    let found = line.chars().find(|character| "\u{a0}\u{200b}“”‘’".contains(*character))?;
    Some(format!(
        "it holds {}, which is not a plain space or quote; retype the line",
        found.escape_unicode()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_nothing_is_guessed() {
        for bytes in
            [&b"\xc3\xa9"[..], b"\xef\xbb\xbf\xc3\xa9", b"\xff\xfe\xe9\0", b"\xfe\xff\0\xe9"]
        {
            assert_eq!(decode(bytes).as_deref(), Ok("é"));
        }
        assert_eq!(decode(b"a\n\xe9"), Err(DecodeError::Malformed { line: 2 }));
        assert_eq!(decode(b"\xe9\0"), Err(DecodeError::Nul { line: 1 }));
    }
}
