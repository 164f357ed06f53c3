//! A short life that leaves some of everything in three homes.

use pitchin_tests::lab::{Lab, Node, Ran, eventually};
use serde_json::Value;

/// Each host has a `/run` of its own, and a path there is the same on any machine.
pub const FOLDER: &str = "/run/ada";
pub const KEYED: &str =
    "run --key kept-for-ever --tag poems -f poem -o counted -- sh -c 'wc -w poem | tee out/n'";

/// Ada's laptop and desk, and Bob's computer, which lends to her.
pub struct Cast {
    pub laptop: Node,
    pub desk: Node,
    pub bob: Node,
}

impl Cast {
    /// With no homes yet.
    pub fn new() -> Self {
        let lab = Lab::new();
        let [laptop, desk, bob] = ["laptop", "desk", "bob"].map(|name| lab.node(name));
        laptop.env("PITCHIN_HOME", format!("{FOLDER}/home"));
        laptop.write(format!("{FOLDER}/work/poem"), "Many hands make light work.\n");
        Self { laptop, desk, bob }
    }

    pub fn all(&self) -> [&Node; 3] {
        [&self.laptop, &self.desk, &self.bob]
    }

    /// `pitchin --json WORDS` on the laptop, through a shell.
    pub fn run(&self, words: &str) -> Ran {
        self.laptop.sh(&format!("cd {FOLDER}/work && pitchin --json {words}"))
    }

    /// The same, which must succeed. `logs` on a batch that failed exits as that batch did.
    #[track_caller]
    pub fn ask(&self, words: &str) -> Value {
        let ran = self.run(words);
        let reply = ran.json();
        let is_failed_batch = reply["batch_id"].is_string() && reply["status"] == "failed";
        ran.exits(i32::from(words.starts_with("logs ") && is_failed_batch));
        reply
    }

    /// Plays the story. At its end the desk is off, and a job waits for it.
    pub fn live(&self) {
        let Self { laptop, desk, bob } = self;
        laptop.set("http.listen", "127.0.0.1:7401");
        for (node, cpus) in self.all().into_iter().zip(["0", "1", "2"]) {
            node.set("capacity.cpus", cpus).set("sandbox.vm", "off").start();
        }
        laptop.pair(desk);
        self.ask("community create makers");
        bob.run(["join", &laptop.invite(["--line", "600"])]).ok();
        laptop.wait_for_lender(bob.lend());

        let task =
            "description = 'Greets'\ncommand = 'echo hello {who}'\ninputs.who.type = 'string'\n";
        laptop.write(laptop.home().join("tasks/greet.toml"), task);
        laptop.sh(&format!("tar -C {FOLDER}/work -cf image.tar --owner 0 --group 0 poem")).ok();
        laptop.run(["image", "import", "image.tar", "--name", "poem:1"]).ok();
        self.ask("allow .");
        self.ask("config set jobs.placement mine");
        self.ask(KEYED);
        self.run("run -- sh -c 'echo no >&2; exit 3'").exits(3);
        let items =
            "--range 1..3 -o squares -- sh -c 'echo $(({} * {})) | tee out/{}; [ {} != 2 ]'";
        self.run(&format!("batch {items}")).exits(1);

        desk.stop();
        eventually("the desk is missed", || !laptop.sees(desk));
        assert_eq!(
            self.ask("run --placement auto --tag paid -- echo lent")["ran_on"]["name"],
            "bob/bob"
        );
        eventually("both have the receipt", || bob.receipts().len() == 1);
        self.ask("credits give bob 2.5");
        self.ask("run -d -- true");
        self.ask("cancel last");
        self.ask("run -d --tag waits -- echo at last");
        eventually("both have the same accounting records", || laptop.balances() == bob.balances());
    }
}
