//! The rows about the binary and its build.

use pitchin_tests::lab;

use crate::{Form, Line};

pub fn size(_: Form) -> Vec<Line> {
    let bytes = lab::binary().metadata().expect("the binary").len();
    vec![Line::bound("The binary", bytes as f64 / f64::from(1 << 20), 35.0, " MiB")]
}

/// `tests/bench` has timed both builds, since they need the person's own Rust and its downloads.
pub fn install(_: Form) -> Vec<Line> {
    let times = ["INSTALL_SECONDS", "RELEASED_INSTALL_SECONDS"].map(|name| {
        std::env::var(name).ok().and_then(|seconds| seconds.parse().ok()).expect("a build's time")
    });
    vec![Line::race("`cargo install` from a clean checkout", "release 0.1.0", times, 1.7)]
}
