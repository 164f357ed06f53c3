//! Bytes to text: UTF-8 or UTF-16, with or without a byte order mark.

const SAVE_AS: &str = "save it as UTF-8 (in a spreadsheet, \"CSV UTF-8\")";

pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = match bytes {
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return Err(format!("it is a workbook or an archive, not text; {SAVE_AS}"));
        }
        [0xff, 0xfe, ..] | [1..=0xff, 0, _, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0xff, 0, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).map(String::from).map_err(|error| {
            let before = &bytes[..error.valid_up_to()];
            let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
            format!("line {line} is not UTF-8, and its code page cannot be told; {SAVE_AS}")
        })?,
    };
    if text.contains('\0') {
        return Err(format!("it holds NUL bytes, so it is not text; {SAVE_AS}"));
    }
    // Files that were joined keep a mark each, and DOS ended a file with Ctrl-Z.
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}').replace("\n\u{feff}", "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    text.ok().filter(|_| odd.is_empty()).ok_or(format!("it is broken UTF-16; {SAVE_AS}"))
}
