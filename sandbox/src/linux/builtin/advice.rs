//! Says why this computer forbids the built-in sandbox, and gives the one command that fixes it.

use std::io;
use std::path::{Path, PathBuf};

use crate::unavailable::BuiltinUnavailable;

/// The first kernel with all that the sandbox needs; the last to come was a count of processes
/// for each user namespace.
const OLDEST_KERNEL: (u32, u32) = (5, 14);

/// What bears on whether user namespaces work.
struct System<F> {
    release: String,
    program: PathBuf,
    /// Reads the setting with a name such as `user.max_user_namespaces`.
    sysctl: F,
}

/// Explains a trial job that failed with `cause`.
pub(super) fn fix(cause: io::Error) -> BuiltinUnavailable {
    let sysctl = |name: &str| {
        let text = std::fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")));
        text.ok()?.trim().parse().ok()
    };
    let program = std::env::current_exe().unwrap_or_else(|_| "/usr/local/bin/pitchin".into());
    System { release: release(), program, sysctl }.fix(cause)
}

/// Refuses a kernel on which a limit would silently mean something else.
pub(super) fn check_kernel() -> Result<(), BuiltinUnavailable> {
    too_old(&release()).map_or(Ok(()), Err)
}

fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub(super) fn kernel_is_at_least(wanted: (u32, u32)) -> bool {
    version(&release()) >= Some(wanted)
}

fn version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(['.', '-']).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn too_old(release: &str) -> Option<BuiltinUnavailable> {
    (version(release)? < OLDEST_KERNEL)
        .then(|| BuiltinUnavailable::OldKernel { needed: OLDEST_KERNEL, release: release.into() })
}

impl<F: Fn(&str) -> Option<u64>> System<F> {
    fn fix(&self, cause: io::Error) -> BuiltinUnavailable {
        let switches =
            [("user.max_user_namespaces", 16384), ("kernel.unprivileged_userns_clone", 1)];
        if let Some(&(name, value)) =
            switches.iter().find(|(name, _)| (self.sysctl)(name) == Some(0))
        {
            return BuiltinUnavailable::NamespacesOff { name, value };
        }
        if (self.sysctl)("kernel.apparmor_restrict_unprivileged_userns") == Some(1) {
            let profile = format!(
                "abi <abi/4.0>, profile pitchin \"{}\" flags=(unconfined) {{ userns, }}",
                self.program.display()
            );
            return BuiltinUnavailable::AppArmor { cause, profile };
        }
        BuiltinUnavailable::Forbidden { cause, release: self.release.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(setting: &str, value: u64) -> String {
        let sysctl = |name: &str| (name == setting).then_some(value);
        System { release: "6.8.0".into(), program: "/opt/it's/pitchin".into(), sysctl }
            .fix(io::Error::other("denied"))
            .to_string()
    }

    #[test]
    fn each_switch_gets_its_own_command() {
        let debian = advice("kernel.unprivileged_userns_clone", 0);
        assert!(debian.ends_with("sudo sysctl -w kernel.unprivileged_userns_clone=1"), "{debian}");
        let ubuntu = advice("kernel.apparmor_restrict_unprivileged_userns", 1);
        assert!(
            ubuntu.contains(r#""/opt/it'\''s/pitchin" flags=(unconfined) { userns, }' |"#),
            "{ubuntu}"
        );
        assert!(advice("user.max_user_namespaces", 9).starts_with("denied (Linux 6.8.0)"));
    }

    #[test]
    fn kernel_versions_compare_as_numbers() {
        assert!(
            too_old("5.4.0-150-generic")
                .is_some_and(|advice| advice.to_string().contains("Linux 5.14"))
        );
        assert!(too_old("5.14.0-el9").is_none() && too_old("10.0-rc1").is_none());
    }
}
