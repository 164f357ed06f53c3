//! Settings' values as people type them, and as they are shown.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use protocol::community::MAX_LINE;
use protocol::credits::Credits;
use protocol::ids::AccountId;
use protocol::job::check_folder_name;
use protocol::keyring::Name;
use protocol::text::steers;
use protocol::units::{Bytes, Cpus};
use serde_json::{Value, json};

pub type Choices<T> = &'static [(&'static str, T)];

const MOST_ANNOUNCED: usize = 8;
const MOST_LENDERS: usize = 32;
const MOST_GPUS: u32 = 1024;
pub const ALL_GPUS: u32 = u32::MAX;

/// Why a setting does not take a value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadValue {
    /// It is not what the setting takes.
    #[error("{text:?} is not {expected}")]
    Not {
        /// What was typed.
        text: String,
        /// What the setting takes, often with an example.
        expected: String,
    },
    /// A size is so small that its unit must be missing.
    #[error("{0} is too little for any job; give a unit, as in 512m or 8GiB")]
    TooSmall(Bytes),
    /// A list has this many items, and may have that many.
    #[error("{0} items are too many; the maximum is {1}")]
    TooMany(usize, usize),
    /// The value's own parser refused it, with this message.
    #[error("{0}")]
    Unparsable(String),
    /// The file has a dotted key in quotes.
    #[error("write this key without quotes")]
    QuotedKey,
    /// The file has a value of this TOML type.
    #[error("it takes no {0}")]
    Type(&'static str),
}

fn not(text: &str, expected: impl Into<String>) -> BadValue {
    BadValue::Not { text: text.into(), expected: expected.into() }
}

pub fn name(text: &str) -> Result<String, BadValue> {
    let name = Name::try_from(text.to_owned());
    name.map(|name| name.to_string()).map_err(|error| not(text, format!("a name: {error}")))
}

pub fn mount_name(text: &str) -> Result<String, BadValue> {
    let checked = check_folder_name(text).map(|()| text.into());
    checked.map_err(|_| not(text, "a mount's name; write the NAME of a setting mounts.NAME"))
}

pub fn engine(text: &str) -> Result<String, BadValue> {
    match text.split_once("://") {
        Some(("unix" | "npipe", _)) => Ok(text.into()),
        None if text.starts_with('/') => Ok(format!("unix://{text}")),
        _ => Err(not(text, "a socket here; write one like unix:///run/docker.sock")),
    }
}

pub fn parsed<T: FromStr<Err: ToString>>(text: &str) -> Result<T, BadValue> {
    text.parse().map_err(|error: T::Err| BadValue::Unparsable(error.to_string()))
}

pub fn cores(cpus: Cpus) -> Value {
    if cpus.0.is_multiple_of(1000) { json!(cpus.0 / 1000) } else { json!(cpus.as_cores()) }
}

pub fn size(text: &str) -> Result<Bytes, BadValue> {
    match parsed(text)? {
        size if size != Bytes::ZERO && size < Bytes::mib(1) => Err(BadValue::TooSmall(size)),
        size => Ok(size),
    }
}

/// `size` in a form that reads back as the same number.
pub fn exact_size(size: Bytes) -> String {
    let forms = [size.to_string(), format!("{} MiB", size.0 >> 20)];
    let exact = forms.into_iter().find(|form| form.parse() == Ok(size));
    exact.unwrap_or_else(|| format!("{} B", size.0))
}

pub fn choice<T: Copy>(choices: Choices<T>, text: &str) -> Result<T, BadValue> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        not(text, format!("one of {}", words.join(", ")))
    })
}

pub fn word<T: PartialEq>(choices: Choices<T>, chosen: T) -> Value {
    json!(choices.iter().find(|(_, choice)| *choice == chosen).map(|(word, _)| word))
}

pub fn switch(text: &str) -> Result<bool, BadValue> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Ok(true),
        "false" | "off" | "no" | "0" => Ok(false),
        _ => Err(not(text, "true or false")),
    }
}

pub fn address(text: &str) -> Result<SocketAddr, BadValue> {
    text.parse().map_err(|_| {
        not(text, "an IP address and a port; write it like 0.0.0.0:7400 or [::1]:7400")
    })
}

pub fn loopback(text: &str) -> Result<SocketAddr, BadValue> {
    let address = text.parse().ok().filter(|address: &SocketAddr| address.ip().is_loopback());
    address.ok_or_else(|| not(text, "on loopback; write it like 127.0.0.1:7401"))
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    // The list may be typed as it is written in the file: `["a:1", "b:2"]`.
    let inner = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    inner.split([',', ' ', '"', '\'']).filter(|item| !item.is_empty())
}

pub fn list<T, C: FromIterator<T>>(
    text: &str,
    most: usize,
    item: fn(&str) -> Result<T, BadValue>,
) -> Result<C, BadValue> {
    match items(text).count() {
        count if count > most => Err(BadValue::TooMany(count, most)),
        _ => items(text).map(item).collect(),
    }
}

/// Members' names or accounts. Only commas divide them, because a name may have spaces.
pub fn members(text: &str) -> Result<Vec<String>, BadValue> {
    let inner = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let items = inner.split(',').map(|item| item.trim().trim_matches('"'));
    let items: Vec<_> = items.filter(|item| !item.is_empty()).collect();
    if items.len() > MOST_LENDERS {
        return Err(BadValue::TooMany(items.len(), MOST_LENDERS));
    }
    let member =
        |item: &str| item.parse::<AccountId>().map_or_else(|_| name(item), |id| Ok(id.to_string()));
    items.into_iter().map(member).collect()
}

pub fn gpus(text: &str) -> Result<u32, BadValue> {
    match (text.parse::<u32>(), switch(text)) {
        (Ok(count @ ..=MOST_GPUS), _) => Ok(count),
        (_, Ok(on)) => Ok(if on { ALL_GPUS } else { 0 }),
        _ if text.eq_ignore_ascii_case("all") => Ok(ALL_GPUS),
        _ => Err(not(text, format!("a number of GPUs from 0 to {MOST_GPUS}, or all"))),
    }
}

pub fn credits(text: &str) -> Result<Credits, BadValue> {
    let number = text.parse().ok().filter(|number| *number <= MAX_LINE.to_number());
    number
        .and_then(Credits::from_number)
        .ok_or_else(|| not(text, format!("a number of credits from 0 to {MAX_LINE}")))
}

pub fn count(text: &str, range: RangeInclusive<u64>) -> Result<u64, BadValue> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        not(text, format!("a whole number from {} to {}", range.start(), range.end()))
    })
}

pub fn percent(text: &str) -> Result<u32, BadValue> {
    let number =
        text.trim_end_matches('%').parse().ok().filter(|number| (1..=100).contains(number));
    number.ok_or_else(|| not(text, "a whole percentage from 1 to 100; 100 never pauses"))
}

pub fn registry(text: &str) -> Result<String, BadValue> {
    let is_host = host(text).is_ok() || host(&format!("{text}:443")).is_ok();
    is_host
        .then(|| text.into())
        .ok_or_else(|| not(text, "a registry's host; write it without https:// and without a path"))
}

pub fn hosts(text: &str) -> Result<Vec<String>, BadValue> {
    list(text, MOST_ANNOUNCED, host)
}

fn host(text: &str) -> Result<String, BadValue> {
    let label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let sound = text.len() <= 255
        && text.rsplit_once(':').is_some_and(|(host, port)| {
            port.parse::<u16>().is_ok_and(|port| port != 0)
                && (address(text).is_ok() || host.split('.').all(label))
        });
    sound.then(|| text.into()).ok_or_else(|| {
        not(text, "a host and a port; write it like 203.0.113.7:7400 or desk.example.org:7400")
    })
}

pub fn image(text: &str) -> Result<String, BadValue> {
    if text.is_empty() || text.chars().any(|c| c.is_whitespace() || steers(c)) {
        return Err(not(text, "the name of an image; write it like python:3.12-slim"));
    }
    Ok(text.into())
}
