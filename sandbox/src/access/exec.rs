//! Fills in what a command takes from its sandbox: user, environment, working folder and program.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::job::Ending;
use protocol::workspace::exec::{self, Program};

use super::{AccessError, Identity};
use crate::command::{Command, join};
use crate::process::Process;
use crate::tunnel::Exec;
use crate::user_database::UserDatabase;

/// Who runs `command`, and how, in a sandbox whose job is `process`.
pub(super) fn resolve(
    command: exec::Command,
    process: &Process,
    accounts: &UserDatabase,
    grace: Duration,
) -> Result<(Identity, Exec), AccessError> {
    let exec::Command { program, env: added, user, workdir, terminal, timeout, detach } = command;
    if let Some(name) = added.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        return Err(AccessError::Refused(format!("{name:?} cannot be the name of a variable")));
    }
    let mut env = process.env.clone();
    let identity = match &user {
        Some(stated) => switch_user(stated, process, accounts, &mut env)?,
        None => Identity::of(process),
    };
    if terminal.is_some() {
        env.entry("TERM".into()).or_insert_with(|| "xterm".into());
    }
    env.extend(added);

    let usual = &process.command.otherwise.workdir;
    let mut command = match program {
        Program::Words(words) if words.is_empty() => {
            return Err(AccessError::Refused("the command is empty".into()));
        }
        Program::Words(words) => Command::plain(words, usual),
        Program::Shell => Command::shell(env.get("PATH").map_or("", String::as_str), usual),
        Program::Job => process.command.clone(),
    };
    if let Some(stated) = workdir {
        command.move_to(&join(usual, &stated));
    }
    Ok((identity, Exec { command, env, terminal, timeout, grace, detach }))
}

/// Finds the `stated` user. `HOME` follows the user, unless the image or the job has set it.
fn switch_user(
    stated: &str,
    process: &Process,
    accounts: &UserDatabase,
    env: &mut BTreeMap<String, String>,
) -> Result<Identity, AccessError> {
    let user = accounts.user(stated, "the command's user").map_err(|ending| match ending {
        Ending::Image(cause) => AccessError::Refused(cause),
        _ => AccessError::Refused(format!("there is no user {stated:?}")),
    })?;
    if (user.uid, user.gid) == (process.uid, process.gid) {
        return Ok(Identity::of(process));
    }
    let usual_home = accounts.user(&process.uid.to_string(), "").ok().map(|usual| usual.home);
    if env.get("HOME").map(String::as_str) == usual_home {
        env.insert("HOME".into(), user.home.into());
    }
    let groups = [user.gid].into_iter().chain(user.further_groups).collect();
    Ok(Identity { uid: user.uid, gid: user.gid, groups })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::Config;
    use crate::{Job, Mode};

    /// In a workspace of the user `app`, with a project and the variables `env`.
    fn resolved(env: &[&str], command: exec::Command) -> Result<(Identity, Exec), AccessError> {
        let passwd = "root:x:0:0::/root:/bin/sh\napp:x:70:71::/srv:/bin/sh";
        let accounts = UserDatabase::new(passwd.into(), "wheel:x:10:root".into());
        let project = Some("/home/me/site".into());
        let mode = Mode { idle: true, persistent: true, workspace: true, volatile: false, project };
        let env = env.iter().map(|pair| pair.to_string()).collect();
        let config = Config { user: "app".into(), env, ..Config::default() };
        let process = Process::new(&Job { mode, ..Job::for_tests() }, &config, &accounts).unwrap();
        resolve(command, &process, &accounts, Duration::ZERO)
    }

    fn as_user(user: &str) -> exec::Command {
        exec::Command { user: Some(user.into()), ..exec::Command::default() }
    }

    #[test]
    fn another_user_has_its_own_groups_and_home_unless_the_home_was_set() {
        let (identity, exec) = resolved(&[], as_user("root")).unwrap();
        assert_eq!(identity, Identity { uid: 0, gid: 0, groups: vec![0, 10] });
        assert_eq!(exec.env["HOME"], "/root");
        assert_eq!(resolved(&["HOME=/data"], as_user("root")).unwrap().1.env["HOME"], "/data");
    }

    #[test]
    fn a_working_folder_is_relative_to_the_project() {
        let started = |workdir: Option<&str>| {
            let workdir = workdir.map(Into::into);
            let (_, exec) = resolved(&[], exec::Command { workdir, ..Default::default() }).unwrap();
            assert_eq!(exec.command.choices[0].1.workdir, exec.command.otherwise.workdir);
            exec.command.otherwise.workdir
        };
        let folders = [None, Some("./docs/"), Some("/tmp")].map(started);
        assert_eq!(folders, ["/home/me/site", "/home/me/site/docs", "/tmp"]);
    }

    #[test]
    fn bad_requests_are_refused_with_the_cause() {
        let empty = exec::Command { program: Program::Words(Vec::new()), ..Default::default() };
        let env = [("A=B".into(), String::new())].into();
        let misnamed = exec::Command { env, ..Default::default() };
        for (command, cause) in [(as_user("ghost"), "ghost"), (empty, "empty"), (misnamed, "A=B")] {
            let refusal = resolved(&[], command).unwrap_err();
            assert!(
                matches!(&refusal, AccessError::Refused(it) if it.contains(cause)),
                "{refusal}"
            );
        }
    }
}
