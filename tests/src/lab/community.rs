//! Nodes in a community.

use serde_json::Value;

use super::{Lab, Node, eventually};

impl Lab {
    /// A node that has founded `makers`, with two cores of its own.
    pub fn steward(&self, name: &str) -> Node {
        let node = self.node(name);
        node.set("capacity.cpus", "2").start().run(["community", "create", "makers"]).ok();
        node
    }

    /// A node of a further account, with two cores of its own, which `steward` lets in.
    pub fn member(&self, name: &str, steward: &Node, line: &str) -> Node {
        let (node, ticket) = (self.node(name), steward.invite(["--line", line]));
        node.set("capacity.cpus", "2").start().run(["join", &ticket]).ok();
        node
    }

    /// The steward `alice`, who runs no jobs, and `bob`, whom she sees lend.
    pub fn borrower_and_lender(&self) -> [Node; 2] {
        let alice = self.steward("alice");
        let bob = self.member("bob", &alice, "600");
        alice.set("capacity.cpus", "0").wait_for_lender(bob.lend());
        [alice, bob]
    }
}

impl Node {
    /// The ticket of `community invite OPTIONS`.
    #[track_caller]
    pub fn invite<'a>(&self, options: impl IntoIterator<Item = &'a str>) -> String {
        let invitation = self.json(["community", "invite"].into_iter().chain(options));
        invitation["ticket"].as_str().expect("an invitation has a ticket").into()
    }

    /// Lends all its cores and the `host` image, however busy the machine under the lab is.
    pub fn lend(&self) -> &Self {
        self.set("lend.cpus", "2").set("lend.memory", "4g");
        self.set("lend.host_image", "true").set("lend.max_load", "100").run(["lend", "on"]).ok();
        self
    }

    /// Waits until `lender` is seen to have a core free.
    pub fn wait_for_lender(&self, lender: &Self) {
        let name = format!("{0}/{0}", lender.name());
        eventually(&format!("{} sees {name} lend", self.name()), || {
            let status = self.json(["status"]);
            let mut computers = status["computers"].as_array().into_iter().flatten();
            computers.any(|it| it["name"] == *name && it["free_cpus"].as_f64() >= Some(1.0))
        });
    }

    /// Each member's name and balance, as this node sees them.
    pub fn balances(&self) -> Vec<(String, f64)> {
        let members = self.json(["community", "members"]);
        let row = |it: &Value| Some((it["name"].as_str()?.into(), it["balance"].as_f64()?));
        members["members"].as_array().into_iter().flatten().filter_map(row).collect()
    }

    /// The row of `member` in this node's list of them.
    #[track_caller]
    pub fn view_of(&self, member: &str) -> Value {
        let members = self.json(["community", "members"]);
        let mut rows = members["members"].as_array().into_iter().flatten();
        rows.find(|row| row["name"] == member).cloned().unwrap_or_default()
    }

    /// The work that `member` has left unpaid here, in credits.
    pub fn unpaid_by(&self, member: &str) -> f64 {
        let lending = self.json(["lend", "status"]);
        let mut rows = lending["unpaid"].as_array().into_iter().flatten();
        rows.find(|row| row["name"] == member)
            .and_then(|row| row["credits"].as_f64())
            .unwrap_or(0.0)
    }

    /// Its receipts, the newest first.
    pub fn receipts(&self) -> Vec<Value> {
        self.json(["receipts"])["receipts"].as_array().cloned().unwrap_or_default()
    }
}
