//! The rows about commands in workspaces, and about round trips.

use pitchin_tests::lab::Node;

use crate::rig::{Rig, medians, open_ssh, ssh, time};
use crate::{Form, Line};

const SSH: &str = "ssh -F ssh.conf -S open";
const DO: &str = "cd project; pitchin do --image box true";
const EDIT: &str = "echo $EPOCHREALTIME >>project/1/aaaa";
const ROUND_TRIP_MS: u32 = 100;

/// Makes the folder `project`, with `count` files of 1 KiB in folders of 100, and its workspace.
fn make_project(laptop: &Node, count: u32) {
    let fill = "head -c 100K /dev/urandom | split -b 1K -a 4 - project/$n/";
    let folders = count / 100;
    time(laptop, &format!("for n in $(seq {folders}); do mkdir -p project/$n; {fill}; done"));
    time(laptop, DO);
}

/// Fails unless the workspace has the project's last edit.
fn assert_edit_arrived(laptop: &Node) {
    let sent = laptop.sh("cd project; pitchin do --image box cat 1/aaaa | cmp - 1/aaaa");
    sent.ok();
}

pub fn exec(form: Form) -> Vec<Line> {
    let Rig { laptop, desk } = Rig::new();
    let (_sshd, _open) = (ssh(&laptop, &desk, desk.ip(), None), open_ssh(&laptop));
    time(&laptop, "pitchin workspace start box --name warm; pitchin exec warm -- true; sync");
    let scripts = ["pitchin exec warm -- true", &format!("{SSH} desk true")];
    let times = medians(form.turns(21), || scripts.map(|script| time(&laptop, script)));
    let rival = "`ssh true` on an open connection";
    vec![Line::race("`pitchin exec WORKSPACE -- true`", rival, times, 1.0)]
}

pub fn project(form: Form) -> Vec<Line> {
    let race = |(count, shown): (u32, &str)| {
        let Rig { laptop, desk } = Rig::new();
        let (_sshd, _open) = (ssh(&laptop, &desk, desk.ip(), None), open_ssh(&laptop));
        make_project(&laptop, count);
        let copy = format!("desk:{}/copy/", desk.dir().display());
        let rsync = format!("rsync -a --delete -e '{SSH}'");
        let theirs = format!("{rsync} project/ {copy}; {SSH} desk true; {rsync} {copy} project/");
        time(&laptop, &theirs);
        let times = medians(form.turns(7), || {
            time(&laptop, &format!("{EDIT}; sync"));
            [DO, &theirs].map(|script| time(&laptop, script))
        });
        assert_edit_arrived(&laptop);
        let work = format!("`pitchin do true` after one edit in {shown} files");
        Line::race(&work, "`rsync` there, `ssh`, `rsync` back", times, 3.0)
    };
    [(10_000, "10,000"), (100_000, "100,000")].map(race).into()
}

pub fn trips(form: Form) -> Vec<Line> {
    let Rig { laptop, desk } = Rig::new();
    make_project(&laptop, 100);
    desk.delay(ROUND_TRIP_MS / 2);
    let ping = format!("busybox ping -c 1 -W 30 {}", desk.ip());
    time(&laptop, &format!("until {ping}; do :; done"));
    let [job, command, round_trip] = medians(form.turns(7), || {
        time(&laptop, EDIT);
        ["pitchin run box -- true", DO, &ping].map(|script| time(&laptop, script))
    });
    assert!(round_trip * 1000.0 >= f64::from(ROUND_TRIP_MS), "the link is not delayed");
    assert_edit_arrived(&laptop);
    let line = |(work, took): (&str, f64)| Line {
        theirs: format!("`ping`: {}", crate::seconds(round_trip)),
        ..Line::bound(work, took / round_trip, 2.0, " round trips")
    };
    let works = ["A trivial job at 100 ms round trip", "`do true` after one edit, on that link"];
    works.into_iter().zip([job, command]).map(line).collect()
}
