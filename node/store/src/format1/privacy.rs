//! Puts the work that release 0.1.0 left under today's rules for what may leave the keyring.
//!
//! That release recorded neither which variables were passed through, nor who asked for `auto`.
//! Where it cannot be known, the work stays on own computers.

use protocol::job::privacy::{Privacy, Secret};
use serde_json::{Value, json};

use super::Job;

impl Job {
    /// The node examines an unfinished job's inputs as it starts.
    pub(super) fn with_privacy(mut self) -> Self {
        let mut names = self.request.spec.env.keys();
        let declared = if self.request.paid_placement.assistant {
            Secret::among_variables(names)
        } else {
            names.next().cloned().map(Secret::Variable)
        };
        let found = self.verdict.is_none().then_some(Secret::Unexamined);
        self.request.privacy = Privacy { permitted: false, declared, found };
        self
    }
}

/// The current form of a batch's file, or of a hand-over's unsent order, if that is different.
pub fn convert_call(file: &[u8]) -> Option<Vec<u8>> {
    let old: Value = serde_json::from_slice(file).ok()?;
    let mut new = old.clone();
    if let Some(job) = new.pointer_mut("/order/load/Job") {
        declare_variable(job);
        forget_auto(job);
    }
    for work in ["/asked/Person/work", "/order/load/Batch/work"] {
        if let Some(job) = new.pointer_mut(&format!("{work}/Command")) {
            declare_variable(job);
        }
        let from_task = new.pointer_mut(&format!("{work}/Jobs/jobs")).and_then(Value::as_array_mut);
        from_task.into_iter().flatten().filter_map(|job| job.get_mut("Ok")).for_each(forget_auto);
    }
    (new != old).then(|| new.to_string().into_bytes())
}

fn declare_variable(job: &mut Value) {
    if let Some(name) = job["env"].as_object().and_then(|env| env.keys().next().cloned()) {
        job["secret"] = json!(Secret::Variable(name));
    }
}

/// Today an `auto` in a call means that the person typed it, and this one may be a task file's.
fn forget_auto(job: &mut Value) {
    if let Some(placement) = job.pointer_mut("/terms/placement").filter(|it| **it == "auto") {
        *placement = Value::Null;
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use protocol::codec::fixed;

    use super::super::samples::sample;
    use super::*;

    #[test]
    fn only_the_person_can_have_passed_a_variable_through() {
        for (assistant, declared) in [(false, Some(Secret::Variable("A".into()))), (true, None)] {
            let mut job: Job = fixed::decode(&sample("Job")).unwrap();
            job.request.paid_placement.assistant = assistant;
            job.verdict = None;
            let expected = Privacy { permitted: false, declared, found: Some(Secret::Unexamined) };
            assert_eq!(job.with_privacy().request.privacy, expected);
        }
    }
}
