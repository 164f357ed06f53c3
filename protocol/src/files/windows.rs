//! Which paths are valid on Windows. It accepts some invalid ones, but then opens a different file.

use crate::text::printable;

/// Names that mean a device, in any case and with any extension.
const DEVICES: [&str; 6] = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"];

/// A name that no file on Windows can have.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("Windows cannot name a file `{name}`, which {why}; have the job rename it or pack it")]
pub struct NotForWindows {
    name: String,
    why: &'static str,
}

/// Returns `path` as text, if each of its `/`-separated names is valid on Windows.
pub fn for_windows(path: &[u8]) -> Result<&str, NotForWindows> {
    let refuse = |name: &str, why| NotForWindows { name: printable(name), why };
    let text =
        str::from_utf8(path).map_err(|_| refuse(&String::from_utf8_lossy(path), "is not UTF-8"))?;
    let mut names = text.split('/').filter(|name| !matches!(*name, "." | ".."));
    names.find_map(|name| Some(refuse(name, objection(name)?))).map_or(Ok(text), Err)
}

fn objection(name: &str) -> Option<&'static str> {
    let stem = name.split('.').next()?.trim_end_matches(' ').to_ascii_uppercase();
    let number = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    let is_port = number.is_some_and(|it| it.chars().count() == 1 && "0123456789¹²³".contains(it));
    if name.contains(|character| character < ' ' || r#"\:*?"<>|"#.contains(character)) {
        Some(r#"holds a control character or one of \ : * ? " < > |"#)
    } else if name.ends_with(['.', ' ']) {
        Some("ends with a dot or a space")
    } else if is_port || DEVICES.contains(&stem.as_str()) {
        Some("is the name of a device")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_windows_would_take_for_others_are_refused() {
        for fit in ["", "a/b.txt", "../up/./é", ".hidden", "console", "com10", "a nul", "COM"] {
            assert_eq!(for_windows(fit.as_bytes()), Ok(fit));
        }
        for (unfit, expected) in [
            (&br"a/..\..\b"[..], r"`..\..\b`, which holds"),
            (b"log:12/x", "`log:12`, which holds"),
            (b"a\nb", "control character"),
            (b"end./x", "ends with a dot"),
            (b"x/Nul.tar.gz", "a device"),
            (b"aux .c", "a device"),
            ("lpt²".as_bytes(), "a device"),
            (b"\xff", "not UTF-8"),
        ] {
            let refusal = for_windows(unfit).unwrap_err().to_string();
            assert!(refusal.contains(expected), "{refusal}");
        }
    }
}
