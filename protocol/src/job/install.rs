//! The step that installs a job's packages, and what its failure says.

use serde::{Deserialize, Serialize};

use super::AllowedHost;
use crate::hint;
use crate::hint::{Action, Notice};
use crate::ids::{Blake3, Sha256};
use crate::image::{SetupFiles, recipe_key};

/// A second set-up step, which runs on the result of the first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Install {
    /// A shell script.
    pub command: String,
    /// The only hosts that it may reach, which are those of `mcp.allow_hosts`. `None` gives it the
    /// worker's network.
    pub hosts: Option<Vec<AllowedHost>>,
}

/// The hosts that an install asked for and was refused.
#[derive(Debug, Clone, Default)]
pub struct RefusedHosts(Vec<AllowedHost>);

impl RefusedHosts {
    const MAX: usize = 10;

    /// `target` comes from the sandbox and goes into a command for the person, so it counts only if
    /// it names exactly one host.
    pub fn add(&mut self, target: &str) {
        if let Ok(host) = target.parse::<AllowedHost>()
            && !target.contains('*')
            && self.0.len() < Self::MAX
            && !self.0.contains(&host)
        {
            self.0.push(host);
        }
    }
}

impl Install {
    /// Stands for its result on the image `base`. The hosts only decide whether it can be built.
    pub fn key(&self, base: Sha256) -> Blake3 {
        recipe_key(base, &self.command, &SetupFiles::new())
    }

    /// Explains that the step failed with `cause`, which ends in the installer's last lines.
    pub fn failure(&self, cause: &str, RefusedHosts(refused): &RefusedHosts) -> Notice {
        // The installer quotes the proxy, which names an option that does not apply here.
        let cause = Vec::from_iter(cause.lines().filter(|line| !line.contains("--allow-host")));
        let cause = cause.join("\n");
        if refused.is_empty() {
            return format!("could not install the packages: {cause}").into();
        }
        let names = Vec::from_iter(refused.iter().map(ToString::to_string));
        let text = format!(
            "could not install the packages: mcp.allow_hosts does not allow {}, and {cause}",
            names.join(" or ")
        );
        let listed = self.hosts.iter().flatten().map(ToString::to_string);
        let list = Vec::from_iter(listed.chain(names)).join(",");
        let quote = if list.contains(['*', '[']) { "'" } else { "" };
        let command = Action::Set.on(format!("mcp.allow_hosts {quote}{list}{quote}"));
        Notice::new(text, hint!["try again after ", command])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAUSE: &str = "it exited\n  403 add --allow-host a.test:443\n  no such package";

    fn failure(listed: &[&str], targets: &[&str]) -> Notice {
        let hosts = Some(listed.iter().map(|host| host.parse().unwrap()).collect());
        let mut refused = RefusedHosts::default();
        for target in targets {
            refused.add(target);
        }
        Install { command: String::new(), hosts }.failure(CAUSE, &refused)
    }

    fn sets(notice: Notice, value: &str) -> bool {
        notice.hint.unwrap().parts.contains(&Action::Set.on(format!("mcp.allow_hosts {value}")))
    }

    #[test]
    fn one_command_adds_every_refused_host_and_keeps_the_listed_ones() {
        let notice = failure(&["old.test"], &["a.test:443", "A.test:443", "b.test:443"]);
        assert!(notice.text.contains("a.test:443 or b.test:443"), "{notice:?}");
        assert!(notice.text.ends_with("it exited\n  no such package"), "{notice:?}");
        assert!(sets(notice, "old.test,a.test:443,b.test:443"));
        assert!(sets(failure(&["*.old.test"], &["a.test:80"]), "'*.old.test,a.test:80'"));
    }

    #[test]
    fn the_sandbox_cannot_put_a_wildcard_or_other_text_into_the_command() {
        let notice = failure(&[], &["*.test:443", "a.test;id:443", "$(id):443", "a,b:443"]);
        assert_eq!(notice, "could not install the packages: it exited\n  no such package".into());

        let mut refused = RefusedHosts::default();
        for port in 1..100 {
            refused.add(&format!("a.test:{port}"));
        }
        assert_eq!(refused.0.len(), RefusedHosts::MAX);
    }
}
