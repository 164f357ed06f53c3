//! The Docker and the Podman that the cases share, each started when it is first needed. Their
//! nodes must leave each other's containers alone, which is part of the contract.

use std::sync::{Arc, Mutex};

use pitchin_tests::engine::{Engine, Kind};

static RUNNING: Mutex<Vec<(Kind, Arc<Engine>)>> = Mutex::new(Vec::new());

pub fn shared(kind: Kind) -> Arc<Engine> {
    let mut running = RUNNING.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if !running.iter().any(|(it, _)| *it == kind) {
        running.push((kind, Engine::start(kind).into()));
    }
    running.iter().find(|(it, _)| *it == kind).unwrap().1.clone()
}

pub fn stop() {
    RUNNING.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).clear();
}
