//! Content that is given inline.

use api::{Error, ErrorKind};
use data_encoding::BASE64_NOPAD;
use protocol::hint;

/// Takes base64 as programs write it: wrapped or not, padded or not, in either alphabet.
pub fn decode(base64: &str) -> Result<Vec<u8>, Error> {
    let digits = base64.trim_end_matches(|c: char| c == '=' || c.is_ascii_whitespace()).bytes();
    let digits = digits.filter(|digit| !digit.is_ascii_whitespace()).map(|digit| match digit {
        b'-' => b'+',
        b'_' => b'/',
        digit => digit,
    });
    BASE64_NOPAD.decode(&digits.collect::<Vec<_>>()).map_err(|error| {
        ErrorKind::Usage
            .because(format_args!("the content is not base64: {error}"))
            .with_hint(hint!["encode it again"])
    })
}
