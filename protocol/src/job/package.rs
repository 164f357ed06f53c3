//! The names of packages to install.
//!
//! An installer also takes options, URLs and paths in place of a name, so only a strict subset of
//! its syntax is accepted. That subset has no quote, blank or control character.

use std::collections::BTreeSet;

use crate::hint;
use crate::hint::{Advice, Hint};

/// The endings that make each installer take a name for a file.
const PIP_ARCHIVES: &[&str] =
    &[".whl", ".zip", ".tar", ".tgz", ".tbz", ".txz", ".tlz", ".gz", ".bz2", ".xz", ".lz", ".lzma"];
const NPM_ARCHIVES: &[&str] = &[".tgz", ".tar", ".tar.gz"];
/// Each comes before any that it starts with.
const PIP_OPERATORS: [&str; 8] = ["===", "==", "~=", "!=", "<=", ">=", "<", ">"];

/// A package manager.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Installer {
    Pip,
    Npm,
}

/// Why a list of packages is refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PackageError {
    #[error("{0} packages are too many; the maximum is {max}", max = Installer::MAX_PACKAGES)]
    TooMany(usize),
    #[error("a package's name and version take at most {} bytes", Installer::MAX_PACKAGE_BYTES)]
    TooLong,
    #[error("{0:?} is not the name of a package; options, URLs and paths are not accepted")]
    Malformed(String, Installer),
}

impl Advice for PackageError {
    fn hint(&self) -> Option<Hint> {
        match self {
            Self::Malformed(_, Installer::Pip) => {
                Some(hint!["name one package at a time, such as polars or polars[excel]>=1.2"])
            }
            Self::Malformed(_, Installer::Npm) => {
                Some(hint!["name one package at a time, such as zod or @scope/name@^1.2"])
            }
            Self::TooMany(_) | Self::TooLong => None,
        }
    }
}

impl Installer {
    /// The most packages that one job may name.
    pub const MAX_PACKAGES: usize = 50;
    /// The longest of them, with its extras and version.
    pub const MAX_PACKAGE_BYTES: usize = 256;

    /// The installer for the image called `name`: npm for one such as `node:22`, and otherwise pip.
    pub fn for_image(name: &str) -> Self {
        let last = name.rsplit('/').next().unwrap_or(name);
        if last.starts_with("node") { Self::Npm } else { Self::Pip }
    }

    /// `packages` in a form that does not depend on their order, repetition or spelling.
    pub fn normalize(self, packages: &[String]) -> Result<BTreeSet<String>, PackageError> {
        if packages.len() > Self::MAX_PACKAGES {
            return Err(PackageError::TooMany(packages.len()));
        }
        let normalize = |text: &String| {
            if text.len() > Self::MAX_PACKAGE_BYTES {
                return Err(PackageError::TooLong);
            }
            let normal = match self {
                Self::Pip => pip_requirement(text.trim()),
                Self::Npm => npm_package(text.trim()),
            };
            normal.ok_or_else(|| PackageError::Malformed(text.clone(), self))
        };
        packages.iter().map(normalize).collect()
    }
}

/// `NAME[EXTRA,…]OPERATOR VERSION,…`, as in PEP 508 but with no URL or marker.
fn pip_requirement(text: &str) -> Option<String> {
    let (named, versions) =
        text.split_at(text.find(['=', '~', '!', '<', '>']).unwrap_or(text.len()));
    let mut normal = match named.split_once('[') {
        None => pip_name(named)?,
        Some((name, extras)) => {
            let extras = each_listed(extras.trim_end().strip_suffix(']')?, pip_name)?;
            format!("{}[{extras}]", pip_name(name)?)
        }
    };
    if !versions.is_empty() {
        normal += &each_listed(versions, pip_version)?;
    }
    Some(normal)
}

/// A list with commas, sorted, and with `normalize` applied to each item.
fn each_listed(list: &str, normalize: fn(&str) -> Option<String>) -> Option<String> {
    let items: BTreeSet<_> = list.split(',').map(normalize).collect::<Option<_>>()?;
    Some(Vec::from_iter(items).join(","))
}

/// The normal form of PEP 503.
fn pip_name(text: &str) -> Option<String> {
    let name = text.trim().to_ascii_lowercase();
    let words = Vec::from_iter(name.split(['-', '_', '.']).filter(|word| !word.is_empty()));
    let is_name = is_word(&name, "-_.") && name.ends_with(|c: char| c.is_ascii_alphanumeric());
    (is_name && !ends_with_any(&name, PIP_ARCHIVES)).then(|| words.join("-"))
}

fn pip_version(text: &str) -> Option<String> {
    let text = text.trim();
    let operator = PIP_OPERATORS.into_iter().find(|operator| text.starts_with(operator))?;
    let version = text[operator.len()..].trim_start();
    (is_word(version, "-_.*+!") && !ends_with_any(version, PIP_ARCHIVES))
        .then(|| format!("{operator}{version}"))
}

/// `NAME` or `@SCOPE/NAME`, and perhaps `@` and a version, a tag or a range without blanks.
fn npm_package(text: &str) -> Option<String> {
    let unscoped = match text.strip_prefix('@') {
        Some(scoped) => scoped.split_once('/').filter(|(scope, _)| is_word(scope, "-_."))?.1,
        None => text,
    };
    let (name, range) = unscoped.split_once('@').unwrap_or((unscoped, "*"));
    let is_range =
        range == "*" || is_word(range.trim_start_matches(['^', '~', '<', '>', '=']), "-.*+");
    (is_word(name, "-_.") && is_range && !ends_with_any(text, NPM_ARCHIVES)).then(|| text.into())
}

/// Whether `text` starts with a letter or a digit, and has only those and `punctuation`.
fn is_word(text: &str, punctuation: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn ends_with_any(text: &str, endings: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    endings.iter().any(|ending| text.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normal(installer: Installer, packages: &[&str]) -> Result<String, PackageError> {
        let packages = Vec::from_iter(packages.iter().map(|text| text.to_string()));
        installer.normalize(&packages).map(|all| Vec::from_iter(all).join(" "))
    }

    #[test]
    fn order_repetition_and_spelling_do_not_matter() {
        let typed = ["Ruamel.YAML", " polars [Excel, aws] >= 1.2, <2", "ruamel_yaml", "a==1.*"];
        let expected = "a==1.* polars[aws,excel]<2,>=1.2 ruamel-yaml";
        assert_eq!(normal(Installer::Pip, &typed).unwrap(), expected);
        let typed = ["zod@latest", "lodash.zip", "@a/b@^1.2.3-rc.1", "JSONStream@*", "lodash.zip"];
        let expected = "@a/b@^1.2.3-rc.1 JSONStream@* lodash.zip zod@latest";
        assert_eq!(normal(Installer::Npm, &typed).unwrap(), expected);
    }

    #[test]
    fn options_urls_paths_and_shell_syntax_are_refused() {
        let for_both = "|-e|--pre|.|../a|/a|a/b|~/a|a.tgz|a.TAR.gz|https://a.test/a|git+ssh://a.test/a|\
                        a b|a\nb|a;b|a'b|$(a)|`a`|a&|é|a @ https://a.test/a";
        let cases = [
            (Installer::Pip, "a.whl|a.zip[b]|a==1.zip|a==|a=1|a==1 2|a[b|a[]|a-|a@1|a==1;b|>1"),
            (Installer::Npm, "a@|a@..|a@~/b|a@b/c|a@file:b|a@npm:b|a@b.tgz|@a|@a/..|@/a|a==1"),
        ];
        for (installer, more) in cases {
            for text in for_both.split('|').chain(more.split('|')) {
                let expected = PackageError::Malformed(text.into(), installer);
                assert_eq!(normal(installer, &[text]), Err(expected));
            }
        }
    }

    #[test]
    fn the_list_and_each_entry_are_bounded() {
        assert_eq!(normal(Installer::Pip, &["a"; 50]).unwrap(), "a");
        assert_eq!(normal(Installer::Pip, &["a"; 51]), Err(PackageError::TooMany(51)));
        assert_eq!(normal(Installer::Npm, &[&"a".repeat(257)]), Err(PackageError::TooLong));
    }

    #[test]
    fn an_images_name_chooses_its_installer() {
        let names = ["pitchin/node", "node:22-slim", "pitchin/python", "node.test/debian"];
        let expected = [Installer::Npm, Installer::Npm, Installer::Pip, Installer::Pip];
        assert_eq!(names.map(Installer::for_image), expected);
    }
}
