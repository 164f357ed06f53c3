//! Image names, read and compared as Docker does: `alpine` is `docker.io/library/alpine:latest`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ids::Sha256;
use crate::text::printable;

const HUB: &str = "docker.io";
const MAX_PATH_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

/// A well-formed image name. Each of its parts is safe in a URL's path and on a terminal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Name {
    registry: String,
    repository: String,
    version: Version,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Version {
    Tag(String),
    Digest(Sha256),
}

/// Text that is not an image name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not an image name: {rule}; a name looks like python:3.12-slim")]
pub struct NameError {
    text: String,
    rule: BrokenRule,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
enum BrokenRule {
    #[error("it is too long")]
    Length,
    #[error("what comes before the first `/` is not a host")]
    Host,
    #[error("it takes lower-case letters and digits, joined by `.`, `_`, `-` or `/`")]
    Repository,
    #[error("a tag is up to 128 letters, digits, `.`, `_` and `-`")]
    Tag,
    #[error("a digest is `sha256:` and 64 hexadecimal digits")]
    Digest,
}

impl Name {
    /// The host of its registry, with the port if there is one.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// Whether `text`, which need not be a well-formed name, starts with a registry's host.
    pub fn states_registry(text: &str) -> bool {
        text.split_once('/').is_some_and(|(first, _)| is_registry(first))
    }

    /// Whether its registry is Docker Hub.
    pub fn is_on_hub(&self) -> bool {
        self.registry == HUB
    }

    /// Whether its registry is on the computer where the name is used.
    pub fn is_on_loopback(&self) -> bool {
        let (host, _) = split_port(&self.registry);
        let address = host.trim_matches(['[', ']']).parse::<core::net::IpAddr>();
        host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    }

    /// Its path in the registry, such as `library/python`.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// Its tag, or `sha256:` and its digest.
    pub fn reference(&self) -> String {
        match &self.version {
            Version::Tag(tag) => tag.clone(),
            Version::Digest(digest) => format!("sha256:{digest}"),
        }
    }

    /// The digest that pins it to one image, if it has one.
    pub fn digest(&self) -> Option<Sha256> {
        match self.version {
            Version::Tag(_) => None,
            Version::Digest(digest) => Some(digest),
        }
    }

    fn parse(text: &str) -> Result<Self, BrokenRule> {
        let (text, digest) = split_off(text, '@', |_| true);
        let (path, tag) = split_off(text, ':', |rest| !rest.contains('/'));
        if path.len() > MAX_PATH_BYTES {
            return Err(BrokenRule::Length);
        }
        let (registry, repository) = match path.split_once('/') {
            Some((HUB | "index.docker.io" | "registry-1.docker.io", rest)) => (HUB, rest),
            Some((host, rest)) if is_registry(host) => (host, rest),
            _ => (HUB, path),
        };
        if !is_host(registry) {
            return Err(BrokenRule::Host);
        }
        if !repository.split('/').all(is_component) {
            return Err(BrokenRule::Repository);
        }
        if !tag.is_none_or(is_tag) {
            return Err(BrokenRule::Tag);
        }
        let version = match digest {
            Some(digest) => Version::Digest(parse_digest(digest).ok_or(BrokenRule::Digest)?),
            None => Version::Tag(tag.unwrap_or("latest").into()),
        };
        let library = if registry == HUB && !repository.contains('/') { "library/" } else { "" };
        let repository = format!("{library}{repository}");
        Ok(Self { registry: registry.to_ascii_lowercase(), repository, version })
    }
}

/// Reads `sha256:` and 64 hexadecimal digits.
pub fn parse_digest(text: &str) -> Option<Sha256> {
    text.strip_prefix("sha256:")?.parse().ok()
}

fn split_off(text: &str, at: char, accept: fn(&str) -> bool) -> (&str, Option<&str>) {
    match text.rsplit_once(at) {
        Some((start, rest)) if accept(rest) => (start, Some(rest)),
        _ => (text, None),
    }
}

/// Whether the first part of a name is read as a host.
fn is_registry(first: &str) -> bool {
    first.contains(['.', ':']) || first == "localhost"
}

fn split_port(registry: &str) -> (&str, Option<&str>) {
    split_off(registry, ':', |rest| !rest.ends_with(']'))
}

fn is_host(text: &str) -> bool {
    let (host, port) = split_port(text);
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let host_is_good = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<core::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    host_is_good && port.is_none_or(|port| is_label(port) && port.parse::<u16>().is_ok())
}

fn is_component(text: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let joins = |joint: &str| matches!(joint, "." | "_" | "__") || joint.bytes().all(|b| b == b'-');
    text.starts_with(is_letter) && text.ends_with(is_letter) && text.split(is_letter).all(joins)
}

fn is_tag(text: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.len() <= MAX_TAG_BYTES
        && text.starts_with(is_word)
        && text.chars().all(|c| is_word(c) || c == '.' || c == '-')
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        Self::parse(text)
            .map_err(|rule| NameError { text: printable(&format!("{text:.300}")), rule })
    }
}

impl TryFrom<String> for Name {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        text.parse()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}

/// The shortest form that keeps the tag and reads back as the same name.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { registry, repository, version } = self;
        match repository.split_once('/').filter(|_| self.is_on_hub()) {
            Some(("library", short)) if !short.contains('/') => f.write_str(short)?,
            Some((user, _)) if !user.contains('.') && user != "localhost" => {
                f.write_str(repository)?;
            }
            _ => write!(f, "{registry}/{repository}")?,
        }
        match version {
            Version::Tag(tag) => write!(f, ":{tag}"),
            Version::Digest(digest) => write!(f, "@sha256:{digest}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> Name {
        text.parse().unwrap()
    }

    #[test]
    fn names_compare_as_dockers_do() {
        for same in ["alpine:latest", "library/alpine", "index.docker.io/library/alpine:latest"] {
            assert_eq!(name(same), name("alpine"));
        }
        assert_ne!(name("alpine:3"), name("alpine"));
        assert_ne!(name("localhost/alpine"), name("alpine"));
        let local = name("[::1]:5000/a/b-c");
        assert_eq!((local.registry(), local.repository()), ("[::1]:5000", "a/b-c"));
        assert!(local.is_on_loopback() && !name("localhost.example/a").is_on_loopback());
        let digest = Sha256([7; 32]);
        assert_eq!(name(&format!("a:1@sha256:{digest}")).digest(), Some(digest));
    }

    #[test]
    fn what_could_bend_a_url_is_refused() {
        for bad in
            ["", "Alpine", "a/../b", "a b", "a:", "a:b?c", "a@md5:00", "x.io:1e/a", "/a", "-a"]
        {
            assert!(bad.parse::<Name>().is_err(), "{bad}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_shown_name_reads_back_as_itself(
            text in "(docker.io/|localhost/)?(library/)?[a.:/_-]{0,3}a[a.:/]{0,3}",
        ) {
            if let Ok(parsed) = text.parse::<Name>() {
                assert_eq!(name(&parsed.to_string()), parsed);
            }
        }
    }
}
