//! Interactive programs, read off the screen of a real terminal.
//!
//! A typed line is on the screen too, so each awaited text is one that only its command can make.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use super::*;
use crate::terminal::Terminal;

const PATIENT: &str = include_str!("patient.py");

/// A terminal in which `pitchin shell` shows its prompt. Its exit code is printed at its end.
pub(super) fn open_shell(laptop: &Node) -> Terminal<'_> {
    let terminal = Terminal::open(laptop);
    terminal.enter("cd project; stty -g > ../modes-before");
    terminal.enter("pitchin shell -e PROMPT_COMMAND='PS1=remote$((1+1)):'; echo left with $?");
    terminal.wait_for("remote2:");
    terminal
}

fn press(terminal: &Terminal, key: &str) {
    terminal.tmux(&["send-keys", key]);
}

fn resize(terminal: &Terminal) {
    terminal.tmux(&["resize-window", "-x", "120", "-y", "40"]);
    terminal.wait_for("resized to 120x40");
}

#[test]
fn a_shell_has_job_control_colours_resizing_and_a_full_screen_editor() {
    let (laptop, _desk) = laptop_and_desk(&Lab::new());
    laptop.write("project/patient.py", PATIENT);
    laptop.write("project/notes", "second line\n");
    laptop.write("project/.gitignore", "product\n");
    let terminal = open_shell(&laptop);

    terminal.enter("tput setaf 1; echo red $((6*7)); tput sgr0");
    terminal.wait_for("red 42");
    let screen = terminal.tmux(&["capture-pane", "-p", "-e"]);
    assert!(screen.contains("\x1b[31mred 42"), "{screen:?}");

    terminal.enter("python3 patient.py");
    terminal.wait_for("waiting in 100 columns");
    resize(&terminal);
    press(&terminal, "C-z");
    terminal.wait_for("Stopped");
    terminal.enter("fg; echo program gave $?");
    terminal.wait_for("continued");
    press(&terminal, "C-c");
    terminal.wait_for("program gave 7");

    terminal.enter("nano notes; echo editor gave $?");
    terminal.wait_for("second line");
    terminal.enter("first line");
    press(&terminal, "C-s");
    terminal.wait_for("Wrote 2 lines");
    press(&terminal, "C-x");
    terminal.wait_for("editor gave 0");

    terminal.enter("touch product; exit 5");
    let screen = terminal.wait_for("left with 5");
    assert!(screen.contains("workspace: product"), "{screen}");
    assert_eq!(laptop.read("project/notes"), "first line\nsecond line\n");
    terminal.enter("stty -g | cmp - ../modes-before; echo modes differ by $?");
    terminal.wait_for("modes differ by 0");
}

#[test]
fn ctrl_c_reaches_the_program_of_a_job_and_of_do() {
    let (laptop, _desk) = laptop_and_desk(&Lab::new());
    laptop.write("project/patient.py", PATIENT);
    let terminal = Terminal::open(&laptop);
    terminal
        .enter("cd project; pitchin run -t -f patient.py -- python3 patient.py; echo job gave $?");
    terminal.wait_for("waiting in 100 columns");
    resize(&terminal);
    press(&terminal, "C-c");
    terminal.wait_for("job gave 7");
    laptop.run(["logs", "last"]).prints("interrupted");

    terminal.enter("pitchin do python3 patient.py; echo do gave $?");
    terminal.wait_for("waiting in 120 columns");
    press(&terminal, "C-c");
    terminal.wait_for("do gave 7");

    // With no terminal, it is the signal that is passed on.
    let piped = Running::start(&mut do_command(&laptop, &["python3", "patient.py"]));
    piped.wait_for("waiting in");
    piped.signal(Signal::INT);
    piped.finish().exits(7).prints("interrupted");
}

#[test]
fn a_partition_of_twenty_seconds_loses_no_output_and_kills_nothing() {
    let (laptop, desk) = laptop_and_desk(&Lab::new());
    let counter = "import select\nn = 0\n\
                   while not select.select([0], [], [], 0.01)[0]: n += 1; print(n, flush=True)\n\
                   print('counted', n); open('count', 'w').write(str(n))";
    laptop.write("project/counter.py", counter);
    let terminal = open_shell(&laptop);
    terminal.enter("sleep 1000 & echo started $((6*7))");
    terminal.wait_for("started 42");
    let counting = Paused::spawn(do_command(&laptop, &["python3", "counter.py"]));
    counting.running.wait_for("1\n2\n");

    laptop.partition_from(&desk);
    terminal.enter("kill -0 $! && echo alive $((6*7))");
    sleep(Duration::from_secs(20));
    let counting = counting.resume();
    laptop.heal(&desk);

    let printed = counting.finish().ok().text();
    let count: usize = laptop.read("project/count").parse().unwrap();
    let expected = (1..=count).map(|n| n.to_string()).chain([format!("counted {count}")]);
    assert_eq!(printed, Vec::from_iter(expected).join("\n"));
    terminal.wait_for("alive 42");
    terminal.enter("exit 0");
    terminal.wait_for("left with 0");
}
