//! The proxy variables of the node's environment, as a set-up step gets them. An address can hold a
//! password, which must reach neither the step's error message nor its layer.

use std::collections::BTreeMap;
use std::io::{self, Read};

use reqwest::Url;

/// The variables through which programs learn of a proxy.
pub const VARIABLES: [&str; 10] = [
    "ALL_PROXY",
    "FTP_PROXY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "all_proxy",
    "ftp_proxy",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// Some of [`VARIABLES`], with their values. It has no `Debug`, so that it stays out of logs.
#[derive(Clone, Default)]
pub struct Proxy {
    pub variables: BTreeMap<String, String>,
}

impl Proxy {
    /// Those that this process has.
    pub fn from_env() -> Self {
        let stated = VARIABLES.iter().filter_map(|&it| Some((it.into(), std::env::var(it).ok()?)));
        let is_usable = |value: &str| !value.is_empty() && !value.contains(char::is_control);
        Self { variables: stated.filter(|(_, value)| is_usable(value)).collect() }
    }

    /// Those for a step on an image with the variables `image_env`, which take precedence.
    pub(crate) fn for_image(mut self, image_env: &[String]) -> Self {
        let stated = image_env.iter().filter_map(|pair| pair.split_once('='));
        for (name, _) in stated.filter(|(_, value)| !value.is_empty()) {
            self.variables.retain(|ours, _| !ours.eq_ignore_ascii_case(name));
        }
        // Other systems run the engine in a virtual machine, which has a loopback of its own.
        if !cfg!(target_os = "linux") {
            self.variables.retain(|_, address| !is_on_loopback(address));
        }
        self
    }

    /// The `USER:PASSWORD@` of each address that has one.
    fn logins(&self) -> impl Iterator<Item = &str> {
        self.variables.values().filter_map(|address| {
            let rest = address.split_once("://").map_or(address.as_str(), |(_, rest)| rest);
            let login = &rest[..=rest.rfind('@')?];
            login.contains(':').then_some(login)
        })
    }

    /// `text` without the passwords.
    pub(crate) fn redact(&self, mut text: String) -> String {
        for login in self.logins() {
            let password = login[..login.len() - 1].split_once(':').unwrap_or_default().1;
            if !password.is_empty() {
                text = text.replace(password, "****");
            }
        }
        text
    }

    /// Whether `data` holds the user and password of one of the addresses. This blocks.
    pub(crate) fn has_login_in(&self, mut data: impl Read) -> io::Result<bool> {
        let logins: Vec<_> = self.logins().map(str::as_bytes).collect();
        let Some(longest) = logins.iter().map(|login| login.len()).max() else { return Ok(false) };
        let mut window = Vec::new();
        while data.by_ref().take(1 << 20).read_to_end(&mut window)? > 0 {
            let mut ends = window.iter().enumerate().filter(|(_, byte)| **byte == b'@');
            if ends.any(|(end, _)| logins.iter().any(|login| window[..=end].ends_with(login))) {
                return Ok(true);
            }
            window.drain(..window.len().saturating_sub(longest));
        }
        Ok(false)
    }
}

fn is_on_loopback(address: &str) -> bool {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let url = Url::parse(&format!("http://{rest}")).ok();
    let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
    matches!(host, "localhost" | "[::1]") || host.starts_with("127.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(pairs: &[(&str, &str)]) -> Proxy {
        Proxy {
            variables: pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        }
    }

    #[test]
    fn a_login_is_found_across_reads_and_its_password_is_hidden() {
        let proxy = proxy(&[("http_proxy", "http://ada:p@ss@proxy:3128"), ("no_proxy", "a,b:80")]);
        for start in [0, (1 << 20) - 4] {
            let data = [vec![b'@'; start], b"ada:p@ss@proxy".to_vec()].concat();
            assert!(proxy.has_login_in(data.as_slice()).unwrap());
        }
        assert!(!proxy.has_login_in(b"ada@proxy, p@ss".as_slice()).unwrap());
        assert_eq!(proxy.redact("via ada:p@ss@proxy:3128".into()), "via ada:****@proxy:3128");
    }

    #[test]
    fn an_images_own_proxy_wins_in_either_spelling() {
        let ours = proxy(&[("http_proxy", "a"), ("HTTP_PROXY", "a"), ("https_proxy", "b")]);
        let left = ours.for_image(&["http_proxy=c".into(), "https_proxy=".into()]);
        assert_eq!(Vec::from_iter(left.variables.keys()), ["https_proxy"]);
    }

    #[test]
    fn loopback_is_told_from_other_hosts() {
        let addresses = ["socks5://a:b@127.0.0.1:1", "localhost:2", "http://[::1]", "http://proxy"];
        assert_eq!(addresses.map(is_on_loopback), [true, true, true, false]);
    }
}
