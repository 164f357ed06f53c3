//! Extra packages for a job's image.
//!
//! They are installed by a step of their own on top of the finished image, so a runtime is built
//! once, whatever is added to it. The step's text is its cache key.

use api::ErrorKind;
use api::jobs::{Language, Submit};
use protocol::job::{Install, Installer};
use store::settings::Settings;

/// Makes `job`, whose image or language is set, install `packages` first. An assistant's install
/// reaches only the hosts of `mcp.allow_hosts`.
pub fn add(
    job: &mut Submit,
    packages: &[String],
    settings: &Settings,
    is_assistant: bool,
) -> Result<(), api::Error> {
    if packages.is_empty() {
        return Ok(());
    }
    let installer = match job.language {
        Some(Language::Python) => Installer::Pip,
        Some(Language::Node) => Installer::Npm,
        None => Installer::for_image(job.image.as_deref().unwrap_or_default()),
    };
    let packages = installer.normalize(packages).map_err(|why| ErrorKind::Usage.caused_by(why))?;
    let script = match installer {
        Installer::Pip if is_assistant => {
            concat!(include_str!("install-pip.sh"), include_str!("probe-pip.sh"))
        }
        Installer::Pip => include_str!("install-pip.sh"),
        Installer::Npm => include_str!("install-npm.sh"),
    };
    // A normalized package holds no quote.
    let arguments = Vec::from_iter(packages.iter().map(|package| format!("'{package}'")));
    job.install = Some(Install {
        command: format!("set -- {}\n{script}", arguments.join(" ")),
        hosts: is_assistant.then(|| settings.allow_hosts.clone()),
    });
    Ok(())
}

/// Gives an assistant's earlier `install` the hosts that are allowed now.
pub fn renew(install: Install, settings: &Settings) -> Install {
    Install { hosts: install.hosts.map(|_| settings.allow_hosts.clone()), ..install }
}

#[cfg(test)]
mod tests {
    use api::jobs::Out;

    use super::*;

    fn allowing(host: &str) -> Settings {
        Settings { allow_hosts: vec![host.parse().unwrap()], ..Settings::default() }
    }

    fn install(packages: &[&str], settings: &Settings, is_assistant: bool) -> Option<Install> {
        let mut job = Submit { language: Some(Language::Python), ..Submit::new(Out::STORE) };
        let packages = Vec::from_iter(packages.iter().map(|package| package.to_string()));
        add(&mut job, &packages, settings, is_assistant).unwrap();
        job.install
    }

    #[test]
    fn the_command_depends_on_neither_the_order_nor_the_hosts() {
        let command = |packages: &[&str], host: &str| {
            install(packages, &allowing(host), true).unwrap().command
        };
        let first = command(&["b>1", "A"], "a.test");
        assert!(first.starts_with("set -- 'a' 'b>1'\n"), "{first}");
        assert_eq!(first, command(&["a", "b>1"], "b.test"));
        assert_eq!(install(&[], &Settings::default(), true), None);
    }

    #[test]
    fn only_an_assistant_is_limited_and_a_retry_takes_the_present_hosts() {
        let (none, some) = (Settings::default(), allowing("a.test"));
        let limited = install(&["a"], &none, true).unwrap();
        assert_eq!(limited.hosts, Some(Vec::new()));
        assert_eq!(renew(limited, &some).hosts.as_ref(), Some(&some.allow_hosts));
        assert_eq!(renew(install(&["a"], &some, false).unwrap(), &some).hosts, None);
    }
}
