//! An ordinary user's range: the one that `/etc/subuid` and `/etc/subgid` grant.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use protocol::text::printable;

use super::namespace;
use crate::ids::{IdMap, IdRange};
use crate::owner::Owner;
use crate::unavailable::NoIdRange;

/// A shorter range would lack `nobody`, which `apt` and many servers become.
const MIN_COUNT: u32 = 65_536;
/// Where `useradd` starts to hand out ranges.
const USUAL_START: u32 = 100_000;

/// One line of either file.
struct Grant<'a> {
    /// A user's name or number.
    user: &'a str,
    first: u32,
    count: u32,
}

/// The range of `user`, and a namespace in which it holds that range. The error is the cause, with
/// the step that fixes it.
pub(super) fn claim(user: Owner) -> Result<(IdRange, OwnedFd), NoIdRange> {
    let range = look_up(user)?;
    let maps = IdMap::new((0, 0), user, range).identity_maps();
    let made = namespace::create(|pid| {
        let mut calls = ["newuidmap", "newgidmap"].into_iter().zip(&maps);
        calls.try_for_each(|(program, map)| write_map(program, pid.as_raw_pid(), map))
    });
    Ok((range, made?))
}

/// The range that the files grant to `user` now.
pub(super) fn look_up(user: Owner) -> Result<IdRange, NoIdRange> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let names = names(user.uid, &read("/etc/passwd"));
    choose(user, &names, &read("/etc/subuid"), &read("/etc/subgid"))
}

fn write_map(program: &str, pid: i32, map: &str) -> io::Result<()> {
    let mut command = Command::new(program);
    command.arg(pid.to_string()).args(map.split_whitespace()).stdin(Stdio::null());
    let cause = match command.output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => {
            let said = printable(String::from_utf8_lossy(&output.stderr).trim());
            format!("{program} failed ({said}); it must be able to run set-user-id")
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            format!("{program} is not installed; install it with: sudo apt install uidmap")
        }
        Err(error) => format!("could not run {program}: {error}"),
    };
    Err(io::Error::other(cause))
}

/// What the files may call the user `uid`. A directory service's users are not in `passwd`.
fn names(uid: u32, passwd: &str) -> Vec<String> {
    let uid = uid.to_string();
    let entry = passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid));
    let listed = entry.and_then(|line| line.split(':').next()).map(str::to_owned);
    listed.or_else(|| std::env::var("USER").ok()).into_iter().chain([uid]).collect()
}

fn grants(file: &str) -> impl Iterator<Item = Grant<'_>> {
    file.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        let (user, first, count) = (fields.next()?, fields.next()?, fields.next()?);
        let grant = Grant { user, first: first.parse().ok()?, count: count.parse().ok()? };
        grant.first.checked_add(grant.count).map(|_| grant)
    })
}

/// Takes the user's first grant in each file that is long enough, so that adding one changes nothing.
fn choose(user: Owner, names: &[String], subuid: &str, subgid: &str) -> Result<IdRange, NoIdRange> {
    let find = |file, own: u32| {
        grants(file).find(|Grant { user, first, count }| {
            names.iter().any(|name| name == user)
                && *count >= MIN_COUNT
                && *first > 0
                && !(*first..first + count).contains(&own)
        })
    };
    if let (Some(users), Some(groups)) = (find(subuid, user.uid), find(subgid, user.gid)) {
        let count = users.count.min(groups.count);
        return Ok(IdRange { first_uid: users.first, first_gid: groups.first, count });
    }
    let ends = grants(subuid).chain(grants(subgid)).map(|grant| grant.first + grant.count);
    let first = u64::from(ends.fold(USUAL_START, u32::max));
    Err(NoIdRange::NoGrant { first, last: first + u64::from(MIN_COUNT) - 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(subuid: &str, subgid: &str) -> Result<IdRange, NoIdRange> {
        let names = names(1000, "root:x:0:0\nann:x:1000:100\n");
        choose(Owner { uid: 1000, gid: 100 }, &names, subuid, subgid)
    }

    #[test]
    fn the_first_long_grant_counts_by_name_or_number() {
        let subuid = "bob:100000:65536\nann:200000:10\nann:300000:70000\nann:400000:99999\n";
        let range = IdRange { first_uid: 300_000, first_gid: 500_000, count: 66_000 };
        assert_eq!(chosen(subuid, "# note\n1000:500000:66000").unwrap(), range);
    }

    #[test]
    fn a_useless_grant_gets_a_command_that_adds_a_free_range() {
        for subuid in ["", "ann:0:65536", "ann:1:65536", "ann:4294967295:65536", "ann:x:y"] {
            let why = chosen(subuid, "ann:100000:65536").unwrap_err().to_string();
            assert!(why.contains("--add-subuids 165536-231071 "), "{why}");
        }
    }
}
