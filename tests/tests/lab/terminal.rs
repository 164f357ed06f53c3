//! What a person sees, read off the screen of a real terminal.

use pitchin_tests::lab::{Lab, Node, Ran, eventually, eventually_some};

/// A shell in tmux.
pub struct Terminal<'a>(&'a Node);

impl<'a> Terminal<'a> {
    pub fn open(node: &'a Node) -> Self {
        let terminal = Self(node);
        terminal.tmux(&["new-session", "-d", "-x", "100", "-y", "30", "env PS1='$ ' sh"]);
        terminal.wait_for("$");
        terminal
    }

    pub fn tmux(&self, words: &[&str]) -> String {
        let mut tmux = self.0.command("tmux");
        Ran::of(tmux.args(["-f", "/dev/null", "-S", "../user/tmux"]).args(words)).ok().text()
    }

    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", line, "Enter"]);
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        eventually_some(&format!("the screen shows {text:?}"), || {
            Some(self.tmux(&["capture-pane", "-p"])).filter(|screen| screen.contains(text))
        })
    }
}

#[test]
fn a_waiting_job_shows_why_and_leaves_a_clean_screen() {
    let desk = Lab::new().node("desk");
    desk.set("capacity.cpus", "1").start();
    let blocker = desk.submit(["--", "sleep", "1000"]);
    let terminal = Terminal::open(&desk);
    terminal.enter("pitchin run -o made -- sh -c 'printf %s mid line; touch out/a'; echo code $?");
    terminal.wait_for("Waiting\n  desk  ");
    desk.run(["cancel", &blocker]).ok();

    let screen = terminal.wait_for("code 0");
    let lines: Vec<_> = screen.lines().skip(1).take(3).collect();
    assert_eq!([lines[0], lines[2]], ["midline", "Saved 1 file (0 B) in made"], "{screen}");
    assert!(lines[1].contains("succeeded on desk"), "{screen}");
}

#[test]
fn a_file_that_was_not_sent_is_pointed_out() {
    let desk = Lab::new().node("desk");
    desk.write("texts/notes", "one two\n");
    let terminal = Terminal::open(&desk);
    terminal.enter("pitchin run -- wc -w texts/notes");
    terminal.wait_for("--file texts/notes:texts/notes");
    terminal.enter("pitchin run --file texts/notes:texts/notes -- wc -w texts/notes");
    terminal.wait_for("2 texts/notes");
}

#[test]
fn a_transfer_has_a_bar_and_ctrl_c_cancels_it() {
    let lab = Lab::new();
    let (laptop, desk) = (lab.node("laptop"), lab.node("desk"));
    laptop.set("capacity.cpus", "0").pair(&desk);
    laptop.sh("head -c 64M /dev/urandom >big").ok();
    laptop.limit_rate("1mbit");
    let terminal = Terminal::open(&laptop);
    terminal.enter("pitchin run -f big -- true");
    let screen = terminal.wait_for(" of 64 MiB");
    assert!(screen.contains("Sending files to desk"), "{screen}");
    terminal.tmux(&["send-keys", "C-c"]);
    let screen = terminal.wait_for("was cancelled");
    assert!(!screen.contains("Sending"), "{screen}");
}

#[test]
fn closing_the_terminal_ends_neither_the_node_nor_the_job() {
    let desk = Lab::new().node("desk");
    let terminal = Terminal::open(&desk);
    terminal.enter(
        "echo $$ >shell; exec pitchin run -- sh -c 'while echo $((6*7)); do sleep 0.1; done'",
    );
    terminal.wait_for("42");
    let (node, run) = (desk.pid(), desk.read("shell").trim().parse().unwrap());
    terminal.tmux(&["kill-server"]);
    eventually("`run` is gone", || !desk.processes().contains(&run));
    let printed = || desk.run(["logs", "last"]).ok().stdout.len();
    let so_far = printed();
    eventually("the job goes on", || printed() > so_far + 9);
    assert_eq!((desk.pid(), &desk.json(["job", "last"])["status"]), (node, &"running".into()));
}

#[test]
fn a_result_that_is_not_in_out_is_pointed_out() {
    let node = Lab::new().node("laptop");
    let terminal = Terminal::open(&node);
    terminal.enter("pitchin run --out kept -- touch out/n; pitchin run --out lost -- touch n");
    let screen = terminal.wait_for("Nothing was saved in lost");
    assert!(!screen.contains("Nothing was saved in kept"), "{screen}");
}
