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
        let node = self.node(name);
        let invitation = steward.json(["community", "invite", "--line", line]);
        let ticket = invitation["ticket"].as_str().expect("an invitation has a ticket");
        node.set("capacity.cpus", "2").start().run(["join", ticket]).ok();
        node
    }
}

impl Node {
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

    /// Its receipts, the newest first.
    pub fn receipts(&self) -> Vec<Value> {
        self.json(["receipts"])["receipts"].as_array().cloned().unwrap_or_default()
    }
}
