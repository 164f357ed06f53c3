//! Recognises credentials by a file's contents.
//!
//! A false alarm keeps ordinary work on own computers. So under an arbitrary name a file counts
//! only if it is in a credentials format, and not if it mentions or embeds one, as source code and
//! documentation do. Files that configure access to servers are searched more closely. This is cheap
//! enough for every job; [`has_secret`] searches all the text of one that is about to leave.

use super::credentials::is_harmless;
use super::{has_secret, is_credentials_file, is_secret_name};

/// No file in a credentials format is larger.
const LARGEST_CREDENTIALS: u64 = 64 << 10;
/// How much of a file that names servers is searched.
const SEARCHED_BYTES: u64 = 4 << 20;

/// Files whose settings may be passwords, besides a repository's own `config`.
const SETTINGS_FILES: &[&str] = &[
    ".condarc",
    ".gitconfig",
    ".hgrc",
    ".yarnrc",
    ".yarnrc.yml",
    "gradle.properties",
    "hgrc",
    "pip.conf",
    "pip.ini",
];
/// How the names of those settings end.
const PASSWORD_SETTINGS: &[&str] = &["extraheader", "password", "secret", "smtppass", "token"];
/// Files that name the servers which a project's dependencies come from.
const DEPENDENCY_FILES: &[&str] = &[
    ".gitmodules",
    "cargo.toml",
    "environment.yml",
    "gemfile",
    "package-lock.json",
    "package.json",
    "pipfile",
    "pyproject.toml",
];
/// Settings that hold a key in whichever file they are: AWS's, Kubernetes' and npm's.
const KEY_SETTINGS: &[&str] = &["aws_secret_access_key", "client-key-data", ":_authtoken"];

/// How closely a file is searched. Each level includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Search {
    Format,
    Urls,
    Settings,
}

/// Whether the file of `size` bytes that is known by these `paths` holds credentials. If its names
/// do not settle that, `read` is asked for a number of bytes from its start.
pub fn holds_credentials<E>(
    paths: &[&str],
    size: u64,
    read: impl FnOnce(usize) -> Result<Vec<u8>, E>,
) -> Result<bool, E> {
    if paths.iter().any(|path| is_credentials_file(path)) {
        return Ok(true);
    }
    let search = paths.iter().map(|path| search_for(path)).max().unwrap_or(Search::Format);
    if size == 0 || search == Search::Format && size > LARGEST_CREDENTIALS {
        return Ok(false);
    }
    let bytes = read(size.min(SEARCHED_BYTES) as usize)?;
    if search == Search::Format && str::from_utf8(&bytes).is_err() {
        return Ok(false);
    }
    let text = String::from_utf8_lossy(&bytes);
    // That is how git starts a repository's `config`.
    let search = if text.starts_with("[core]") { Search::Settings } else { search };
    let is_template = paths.iter().all(|path| is_harmless(&path.to_ascii_lowercase()));
    Ok(is_private_key(&text)
        || !is_template && (is_login_file(&text) || is_env_file_with_secret(&text))
        || search >= Search::Urls && has_url_with_credentials(&text)
        || search >= Search::Settings && has_setting(&text, PASSWORD_SETTINGS, is_literal))
}

fn search_for(path: &str) -> Search {
    let path = path.to_ascii_lowercase().replace('\\', "/");
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", &path));
    // This covers submodules, linked work trees and bare repositories.
    let is_in_git = folder.split('/').any(|name| name.ends_with(".git"));
    let is_config = name == "config" || name.starts_with("config.");
    if SETTINGS_FILES.contains(&name) || is_config && (is_in_git || folder.ends_with(".cargo")) {
        Search::Settings
    } else if DEPENDENCY_FILES.contains(&name)
        || name.ends_with(".lock")
        || name.starts_with("requirements")
        // Older versions of git write the whole URL of a clone or a pull to these.
        || is_in_git && (name == "fetch_head" || path.contains("/logs/"))
    {
        Search::Urls
    } else {
        Search::Format
    }
}

/// The lines that are neither blank nor comments.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// A PEM, OpenPGP or PuTTY key, or the JSON key of a Google service account.
fn is_private_key(text: &str) -> bool {
    let first = lines(text).next().unwrap_or_default();
    let is_header = |line: &str| line.starts_with("-----BEGIN ") && line.contains("PRIVATE KEY");
    if first.starts_with("-----BEGIN ") || first.starts_with("Bag Attributes") {
        lines(text).any(is_header)
    } else if first.starts_with('{') {
        text.contains("\"private_key\"") && text.contains("PRIVATE KEY-----")
    } else {
        first.starts_with("PuTTY-User-Key-File-")
    }
}

/// A token on its own, or what a well-known tool writes when one logs in.
fn is_login_file(text: &str) -> bool {
    let first = lines(text).next().unwrap_or_default();
    if let Some(json) = text.trim_start().strip_prefix('{') {
        let is_dockers = json.trim_start().starts_with("\"auths\"") && json.contains("\"auth\"");
        return is_dockers
            || json.contains("\"authorized_user\"") && json.contains("\"refresh_token\"");
    }
    let mut words = lines(text).flat_map(str::split_whitespace);
    let is_netrc =
        words.next() == Some("machine") && matches!(words.nth(1), Some("login" | "password"));
    is_netrc
        || is_token(first) && has_secret(first.as_bytes())
        || first.starts_with("http") && has_url_with_credentials(first)
        || has_setting(text, KEY_SETTINGS, is_token)
}

/// Nothing but `NAME=value` lines, of which one is named like a secret.
fn is_env_file_with_secret(text: &str) -> bool {
    let is_name_byte = |byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_');
    let mut is_found = false;
    for line in lines(text) {
        match line.trim_start_matches("export ").split_once('=') {
            Some((name, value)) if name.bytes().all(is_name_byte) => {
                is_found |= is_secret_name(name) && is_literal(unquoted(value));
            }
            _ => return false,
        }
    }
    is_found
}

/// Whether `NAME = value` or `NAME: value` occurs, with one of these `endings` to its name.
fn has_setting(text: &str, endings: &[&str], is_secret: fn(&str) -> bool) -> bool {
    let is_named = |before: &str| {
        let name = before.trim_end().as_bytes();
        let tail = |length| &name[name.len().saturating_sub(length)..];
        endings.iter().any(|ending| tail(ending.len()).eq_ignore_ascii_case(ending.as_bytes()))
    };
    lines(text).any(|line| {
        let mut separators = line.match_indices('=').chain(line.match_indices(": "));
        separators.any(|(at, _)| is_named(&line[..at]) && is_secret(unquoted(&line[at + 1..])))
    })
}

/// Whether an HTTP URL has a password, or a token in the place of its user name.
fn has_url_with_credentials(text: &str) -> bool {
    let is_end = |c: char| c.is_whitespace() || "/\"'".contains(c);
    ["http://", "https://"].into_iter().flat_map(|scheme| text.split(scheme).skip(1)).any(|rest| {
        let authority = rest.split(is_end).next().unwrap_or_default();
        authority.rsplit_once('@').is_some_and(|(login, _)| match login.split_once(':') {
            Some((user, password)) => is_literal(password) || is_token(user),
            None => is_token(login),
        })
    })
}

fn unquoted(value: &str) -> &str {
    value.trim().trim_matches(['"', '\''])
}

/// Whether `value` is given in place, and is neither a reference to a variable nor a switch.
fn is_literal(value: &str) -> bool {
    let is_reference = value.starts_with(['$', '<', '{', '[', '*']);
    !is_reference && !["", "0", "1", "true", "false"].contains(&value)
}

/// Whether `value` looks generated. The keys in AWS's documentation say that they are examples.
fn is_token(value: &str) -> bool {
    let is_token_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=_-.".contains(&byte);
    let has_digit = value.bytes().any(|byte| byte.is_ascii_digit());
    let has_both_cases = value != value.to_lowercase() && value != value.to_uppercase();
    value.len() >= 24
        && value.bytes().all(is_token_byte)
        && (has_digit || has_both_cases && !value.contains('.'))
        && !value.contains("EXAMPLE")
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "a1b2c3d4a1b2c3d4a1b2c3d4a1b2c3d4";

    /// `<TOKEN>` and `<KEY>` in `text` stand for a token and the header of a private key.
    fn holds(path: &str, text: &str) -> bool {
        let text = text.replace("<TOKEN>", TOKEN).replace("<KEY>", "-----BEGIN PRIVATE KEY-----");
        let read = |length| Ok::<_, ()>(text.as_bytes()[..length].into());
        holds_credentials(&[path], text.len() as u64, read).unwrap()
    }

    #[test]
    fn a_repository_counts_only_if_it_has_a_login() {
        for path in [".git/config", "app/.git/modules/lib/config", "bare.git/config", ".gitconfig"]
        {
            for (line, is_secret) in [
                ("url = https://ada:hunter2@example.com/a.git", true),
                ("url = https://<TOKEN>@example.com/a.git", true),
                ("extraheader = AUTHORIZATION: basic eDp5", true),
                ("helper = \"!f() { echo password=hunter2; }; f\"", true),
                ("helper = \"!f() { echo password=$TOKEN; }; f\"", false),
                ("url = https://ada@example.com/a.git", false),
                ("url = https://example.com:8443/@ada/a.git", false),
                ("url = git@example.com:ada/a.git", false),
                ("fetch = +refs/heads/token:refs/remotes/origin/token", false),
            ] {
                assert_eq!(holds(path, &format!("[a]\n\t{line}\n")), is_secret, "{path}: {line}");
            }
        }
        assert!(holds(".git/logs/HEAD", "0 1 Ada\tclone: from https://ada:hunter2@example.com"));
        assert!(holds("requirements.txt", "-i https://ada:hunter2@example.com/simple"));
        assert!(!holds("requirements.txt", "-i https://ada:${PASSWORD}@example.com/simple"));
    }

    #[test]
    fn a_credentials_format_counts_under_any_name() {
        for text in [
            "<KEY>\nAAAA\n",
            "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n<KEY>\nAAAA\n",
            "{\"type\": \"service_account\", \"private_key\": \"<KEY>\\nAAAA\"}",
            "{\n\t\"auths\": {\"example.com\": {\"auth\": \"eDp5\"}}}",
            "[default]\naws_secret_access_key = <TOKEN>\n",
            "users:\n- user:\n    client-key-data: <TOKEN>\n",
            "//example.com/:_authToken=<TOKEN>\n",
            "machine example.com\n  login ada\n  password hunter2\n",
            "https://ada:hunter2@example.com\n",
            "# settings\nMODE=fast\nexport API_KEY='hunter2'\n",
            "ghp_<TOKEN>\n",
            "[core]\n[http]\n\textraheader = Authorization: Bearer x\n",
        ] {
            assert!(holds("input", text), "{text}");
        }
    }

    #[test]
    fn files_that_only_mention_credentials_do_not_count() {
        for (path, text) in [
            ("ssh.py", "START = b\"<KEY>\"\n"),
            ("README.md", "Paste your key:\n\n<KEY>\nAAAA\n\nor use https://user:password@host\n"),
            ("README.md", "aws_secret_access_key = ABCD1234ABCD1234ABCD1234EXAMPLEKEY\n"),
            ("s3.py", "aws_secret_access_key = settings.AWS_SECRET_ACCESS_KEY\n"),
            ("ca.crt", "-----BEGIN CERTIFICATE-----\nAAAA\n"),
            ("notes", "machine learning needs a password\n"),
            (".env.example", "API_KEY=changeme\n"),
            ("defaults", "API_KEY=\nUSE_TOKEN=true\nMAX_TOKENS=4096\n"),
            ("pyproject.toml", "[extras]\npassword = \"passlib\"\n"),
        ] {
            assert!(!holds(path, text), "{text}");
        }
    }
}
