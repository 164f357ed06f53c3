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

    /// The `USER:PASSWORD@` or `TOKEN@` of each address that has one, and what follows it.
    fn logins(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables.values().filter_map(|address| {
            let rest = address.split_once("://").map_or(address.as_str(), |(_, rest)| rest);
            Some(rest.split_at(rest.rfind('@').filter(|at| *at > 0)? + 1))
        })
    }

    /// `text` without the passwords. A user with no password may be a token, and counts as one.
    pub(crate) fn redact(&self, mut text: String) -> String {
        for (login, _) in self.logins() {
            let login = &login[..login.len() - 1];
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            let secret = if password.is_empty() { user } else { password };
            if !secret.is_empty() {
                text = text.replace(secret, "****");
            }
        }
        text
    }

    /// Whether `data` holds the login of one of the addresses. This blocks.
    pub(crate) fn has_login_in(&self, mut data: impl Read) -> io::Result<bool> {
        // A name alone could start a mail address, so it counts only before the proxy's host.
        let logins = Vec::from_iter(self.logins().map(|(login, rest)| {
            let host = rest.split([':', '/']).next().filter(|_| !login.contains(':'));
            (login.as_bytes(), host.unwrap_or_default().as_bytes())
        }));
        let lengths = logins.iter().map(|(login, host)| login.len() + host.len());
        let Some(longest) = lengths.max() else { return Ok(false) };
        let mut window = Vec::new();
        while data.by_ref().take(1 << 20).read_to_end(&mut window)? > 0 {
            for (at, _) in window.iter().enumerate().filter(|(_, byte)| **byte == b'@') {
                let (before, after) = window.split_at(at + 1);
                if logins
                    .iter()
                    .any(|(login, host)| before.ends_with(login) && after.starts_with(host))
                {
                    return Ok(true);
                }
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
    fn a_token_with_no_password_is_found_and_hidden() {
        let alone = proxy(&[("http_proxy", "http://t0ken@proxy:3128")]);
        for start in [0, (1 << 20) - 4, (1 << 20) - 8] {
            let data = [vec![b' '; start], b"t0ken@proxy".to_vec()].concat();
            assert!(alone.has_login_in(data.as_slice()).unwrap());
        }
        assert!(!alone.has_login_in(b"t0ken@example.org, ada@proxy".as_slice()).unwrap());
        assert_eq!(alone.redact("via t0ken@proxy".into()), "via ****@proxy");
        let with_colon = proxy(&[("http_proxy", "t0ken:@proxy")]);
        assert_eq!(with_colon.redact("via t0ken:@proxy".into()), "via ****:@proxy");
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
