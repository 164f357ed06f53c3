//! Ordinary programs under Docker and in the built-in sandbox. They must give the same exit code,
//! output and files, but for what `docs/docker.md` lists.

mod case;
mod documented;
mod runners;

use std::collections::BTreeSet;
use std::thread;

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::lab::{Lab, Node};

use self::case::{Case, Outcome};
use self::documented::Difference;

/// One test, since loading the image takes as long as many cases.
#[test]
fn ordinary_programs_do_what_they_do_under_docker() {
    let (lab, cases) = (Lab::new(), Case::all());
    assert!(cases.len() >= 40, "{} cases", cases.len());
    let host = lab.host("docker");
    let engine = Engine::start_by(Kind::Docker, host.root_command("unshare"));
    let nodes = [lab.node("root"), lab.user_node("range"), lab.user_node("no-range")];
    runners::grant_range(&nodes[1]);

    let (expected, outcomes) = thread::scope(|scope| {
        let running = nodes.each_ref().map(|node| scope.spawn(|| runners::pitchin(node, &cases)));
        let expected = runners::docker(&host, &engine, &cases);
        (expected, running.map(|thread| thread.join().unwrap()))
    });

    let unmet = cases.iter().zip(&expected).filter_map(|(case, outcome)| case.unmet_by(outcome));
    let mut problems = Vec::from_iter(unmet);
    for (node, outcomes) in nodes.iter().zip(&outcomes) {
        problems.extend(compare(node, &cases, &expected, outcomes));
    }
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

/// Where what differs on `node` is not what the docs say.
fn compare(node: &Node, cases: &[Case], expected: &[Outcome], outcomes: &[Outcome]) -> Vec<String> {
    let listed = Difference::all_for(node.name() != "no-range");
    let (mut problems, mut seen) = (Vec::new(), BTreeSet::new());
    for ((case, docker), ours) in cases.iter().zip(expected).zip(outcomes) {
        for name in case.differences(docker, ours) {
            let row = listed.iter().find(|row| row.names.contains(&name));
            let problem = match row.map(|row| &row.message) {
                None => Some("differs, and the docs do not list it"),
                Some(None) => ours
                    .fails_unlike(docker, &name)
                    .then_some("fails, and the docs give no message"),
                Some(Some(message)) => (!ours.says(message)).then_some("lacks the docs' message"),
            };
            if let Some(problem) = problem {
                let contrast = ours.contrast(docker);
                problems.push(format!("== {name} on {} {problem}\n{contrast}", node.name()));
            }
            seen.insert(name);
        }
    }
    let stale = listed.iter().flat_map(|row| &row.names).filter(|name| !seen.contains(*name));
    problems.extend(
        stale.map(|name| format!("== {name} on {} is listed, but does not differ", node.name())),
    );
    problems
}
