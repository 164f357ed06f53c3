//! A real systemd for an ordinary user, with no logind and no system manager above it.

use super::{Host, Ran, Running, eventually};

impl Host {
    /// Starts the user's manager, as a login does. `systemctl --user exit` ends it.
    pub fn start_systemd(&self) -> Running {
        self.env("XDG_RUNTIME_DIR", format!("/run/user/{}", self.user()));
        let name = format!("pitchin-lab-{}", super::marker());
        let mut manager = self.command_in(&self.service, 0, "unshare");
        manager.args(["--mount", "sh", "-c", include_str!("systemd.sh"), "systemd"]);
        let manager = Running::start(manager.args([self.user().to_string(), name]));
        eventually("systemd has started", || {
            assert!(super::process::is_alive(manager.id()), "{}", manager.printed());
            self.systemctl(["is-active", "default.target"]).code == 0
        });
        manager
    }

    /// `systemctl --user ARGUMENTS`.
    pub fn systemctl<const N: usize>(&self, arguments: [&str; N]) -> Ran {
        Ran::of(self.command("systemctl").arg("--user").args(arguments))
    }
}
