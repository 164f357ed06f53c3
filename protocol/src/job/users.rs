//! Guesses from a job's command whether it will change user, which not every sandbox allows.

/// Programs that become another user, or make one, as a matter of course.
#[rustfmt::skip]
const USER_CHANGERS: &[&str] = &[
    "doas", "gosu", "runuser", "setpriv", "su", "su-exec", "sudo",
    "adduser", "useradd", "apt", "apt-get", "dnf", "dpkg", "microdnf", "pacman", "yum", "zypper",
    "apache2", "apache2ctl", "httpd", "mariadbd", "mysqld", "nginx", "pg_ctlcluster", "postgres",
    "service", "sshd",
];

/// How likely a job is to change user.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum UserChange {
    /// Nothing suggests it.
    Unlikely,
    /// An image's own entry point runs, and those of servers often do.
    Possible,
    /// It names a program that does.
    Likely,
}

impl UserChange {
    /// For a job with this `command`, which may hold a line of shell.
    pub fn of(command: &[String]) -> Self {
        let is_gap = |c: char| c.is_whitespace() || ";&|()`\"'".contains(c);
        let words = command.iter().flat_map(|argument| argument.split(is_gap));
        let mut names = words.filter_map(|word| word.rsplit('/').next());
        match command.first() {
            _ if names.any(|name| USER_CHANGERS.contains(&name)) => Self::Likely,
            Some(program) if !program.starts_with('-') => Self::Unlikely,
            _ => Self::Possible,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_words_count_wherever_they_stand() {
        let of =
            |words: &[&str]| UserChange::of(&Vec::from_iter(words.iter().map(|it| it.to_string())));
        assert_eq!(of(&["sh", "-c", "make;/usr/bin/sudo make install"]), UserChange::Likely);
        assert_eq!(of(&["sum", "sudoku.txt"]), UserChange::Unlikely);
        assert_eq!([of(&[]), of(&["--port", "80"])], [UserChange::Possible; 2]);
    }
}
