//! Recognises a secret anywhere in a text: a command, source code or data.
//!
//! A false alarm keeps ordinary work on own computers. So only what has a well-known format counts,
//! and the placeholders of documentation do not.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// How much of one part of a long text must be repeated before the next, so that no secret is
/// missed for lying across them.
pub const OVERLAP_BYTES: usize = 2048;

/// The tokens of well-known services. Each starts at a word boundary.
const TOKENS: &[&str] = &[
    r"AGE-SECRET-KEY-1[0-9A-Z]{58}",
    r"AIzaSy[\w-]{33}",
    r"GOCSPX-[\w-]{28}",
    r"SG\.[\w-]{22}\.[\w-]{43}",
    r"dapi[0-9a-f]{32}\b",
    r"dckr_pat_[\w-]{27}",
    r"do[opr]_v1_[0-9a-f]{64}",
    r"gh[oprsu]_[[:alnum:]]{30,}",
    r"github_pat_\w{60,}",
    r"glpat-[\w-]{20,}",
    r"gsk_[[:alnum:]]{52}\b",
    r"hf_[[:alnum:]]{34}\b",
    r"hooks\.slack\.com/services/T\w{8,}/B\w{8,}/[[:alnum:]]{24}",
    r"hvs\.[\w-]{90,}",
    r"npm_[[:alnum:]]{36}\b",
    r"pypi-AgE[\w-]{50,}",
    r"[rs]k_live_[[:alnum:]]{24,}",
    r"sk-(?:admin|ant-api\d\d|ant-oat\d\d|or-v1|proj|svcacct)-[\w-]{32,}",
    r"tskey-[a-z]+-\w{8,}-[[:alnum:]]{24,}",
    r"xox[abeprs]-\d{8,}-[\w-]{20,}",
    r"ya29\.[\w-]{50,}",
];
/// What is not distinct enough to count by its form alone. Its `value` must look generated.
const VALUES: &[&str] = &[
    r"\b(?:AKIA|ASIA)(?<value>[A-Z2-7]{16})\b",
    r#"(?:^|[\s"'=:])sk-(?<value>[[:alnum:]]{32,})"#,
    r"\b[Bb]earer (?<value>[\w.+/~-]{24,})",
    concat!(
        r"(?i:(?:access|api|secret)[_-]?key|(?:access|api|auth)[_-]?token|client[_-]?secret",
        r#"|password)\\?["']?(?: *[:=] *| )\\?["']?(?<value>[\w+/-]{20,})"#,
    ),
];
const PRIVATE_KEY: &str = r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----";
const URL: &str = r#"://(?<user>[\w.%+-]*):(?<password>[^\s/@,;|"'\\]{6,200})@(?<host>[\w.-]+)"#;
/// Documentation builds its passwords from these words.
const PASSWORD_WORDS: &[&str] = &["changeme", "key", "pass", "pwd", "secret", "test", "token"];

struct Patterns {
    token: Regex,
    values: Vec<Regex>,
    private_key: Regex,
    url: Regex,
}

#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests compile them")]
static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let ascii = |pattern: &str| Regex::new(&format!("(?-u){pattern}")).expect("a valid pattern");
    Patterns {
        token: ascii(&format!(r"\b(?:{})", TOKENS.join("|"))),
        values: VALUES.iter().map(|pattern| ascii(pattern)).collect(),
        private_key: ascii(PRIVATE_KEY),
        url: ascii(URL),
    }
});

/// Whether `text` has a token, a private key, or a URL with a password.
pub fn has_secret(text: &[u8]) -> bool {
    // Every secret has this many bytes in a row, and most commands do not. That saves compiling.
    const SHORTEST_WORD: usize = 12;
    if text.split(u8::is_ascii_whitespace).all(|word| word.len() < SHORTEST_WORD) {
        return false;
    }
    let Patterns { token, values, private_key, url } = &*PATTERNS;
    let mut values = values.iter().flat_map(|pattern| pattern.captures_iter(text));
    token.find_iter(text).any(|found| !is_placeholder(found.as_bytes()))
        || values.any(|found| is_generated(&found["value"]))
        || private_key.find_iter(text).any(|header| starts_with_key(&text[header.end()..]))
        || url.captures_iter(text).any(|it| is_login(&it["user"], &it["password"], &it["host"]))
}

fn lower_case(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).to_ascii_lowercase()
}

fn is_placeholder(value: &[u8]) -> bool {
    let value = lower_case(value);
    ["example", "your-", "your_", "xxxxxx", "000000"].iter().any(|mark| value.contains(mark))
}

/// Names change between letters and digits once or twice at most, as `getBase64Key` does.
fn is_generated(value: &[u8]) -> bool {
    let changes = value.windows(2).filter(|pair| {
        pair.iter().all(u8::is_ascii_alphanumeric)
            && pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
    });
    changes.count() >= 3 && !is_placeholder(value)
}

/// Whether a line of Base64 follows a key's header, which code that reads keys also mentions.
fn starts_with_key(text: &[u8]) -> bool {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let is_key_line = |run: &[u8]| run.len() >= 60;
    text[..text.len().min(256)].split(|byte| !is_base64(byte)).any(is_key_line)
}

fn is_login(user: &[u8], password: &[u8], host: &[u8]) -> bool {
    let (word, host) = (lower_case(password), lower_case(host));
    let is_reference = word.starts_with(['$', '%', '*', '.', '[']) || word.contains(['{', '<']);
    let is_a_word = !word.contains(|c: char| c.is_ascii_digit())
        && PASSWORD_WORDS.iter().any(|part| word.contains(part));
    let is_made_up_host =
        host.split('.').any(|name| ["example", "host", "hostname"].contains(&name));
    !(is_reference || is_a_word || is_made_up_host || user == password || is_placeholder(password))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `text`, `<N>` stands for N made-up characters, and `<KEY>` for a private key's header.
    fn has(text: &str) -> bool {
        let mut text = text.replace("<KEY>", &["-----BEGIN RSA PRIVATE", "KEY-----"].join(" "));
        for length in 1..=100 {
            let made_up: String = "MADE2UP3".chars().cycle().take(length).collect();
            text = text.replace(&format!("<{length}>"), &made_up);
        }
        has_secret(text.as_bytes())
    }

    #[test]
    fn a_secret_counts_wherever_it_stands() {
        for text in [
            "client = Github('ghp_<36>')",
            "echo ${TOKEN:-hf_<34>}",
            "{\"key\": \"sk-proj-<48>\"}",
            "OpenAI(\"sk-<48>\")",
            "id,key\n7,AKIA<16>\n",
            "curl -H 'Authorization: Bearer <32>'",
            "train --api-key <32>",
            "settings = {\"client_secret\": \"<24>\"}",
            "\"source\": [\"API_KEY = \\\"<32>\\\"\"]",
            "KEY = \"\"\"<KEY>\n<64>\n\"\"\"",
            "key: \"<KEY>\\n<64>\\n\"",
            "psql postgres://ada:<8>@db.internal/sales",
            "redis://:<8>@cache",
        ] {
            assert!(has(text), "{text}");
        }
    }

    #[test]
    fn placeholders_names_and_ordinary_data_do_not_count() {
        for text in [
            "ghp_xxxxxx<30>",
            "AKIA<9>EXAMPLE",
            ">peptide\nAKIAGLSTRVDEQWNMKPLF\n",
            "from hub import hf_hub_download",
            "pip install sk-learn task-<40>",
            "api_key = settings.AWS_S3_SECRET_ACCESS_KEY",
            "password = readBase64EncodedPasswordFile()",
            "{\"next_page_token\": \"<40>\", \"sha256\": \"<64>\"}",
            "if line.startswith('<KEY>'):\n    return parse_private_key(line)",
            "https://user:password@proxy.net https://ada:${PASSWORD}@git.net",
            "postgres://postgres:postgres@db https://ada:<8>@example.com",
            "https://shop.net:8443/@ada ssh://git@git.net:2222/a http://[::1]:8080/a@b",
            "{\"site\":\"http://shop.net:8080\",\"mail\":\"ada@shop.net\"}",
            "1,http://shop.net:8080,ada@shop.net",
        ] {
            assert!(!has(text), "{text}");
        }
    }
}
