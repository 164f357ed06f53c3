//! The tables of differences in `docs/docker.md`.

use std::fs;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/docker.md");

/// One row. Its last two cells hold the message and the names, each in backticks.
pub struct Difference {
    /// Cases, and tests of CPython's.
    pub names: Vec<String>,
    /// What stderr must hold.
    pub message: Option<String>,
}

impl Difference {
    pub fn all_for(has_range: bool) -> Vec<Self> {
        let page = fs::read_to_string(PAGE).unwrap();
        let headings = ["On every node\n", "On a node with no range of ids\n"];
        let headings = &headings[..if has_range { 1 } else { 2 }];
        let sections = headings.iter().map(|heading| {
            page.split("\n## ").find(|section| section.starts_with(heading)).expect(heading)
        });
        // The first two lines of a table are its head.
        let rows = sections.flat_map(|it| it.lines().filter(|line| line.starts_with('|')).skip(2));
        rows.map(Self::of).collect()
    }

    fn of(row: &str) -> Self {
        let mut cells = row.trim_end_matches('|').rsplit('|');
        let mut quoted = || cells.next().unwrap().split('`').skip(1).step_by(2).map(String::from);
        let row = Self { names: quoted().collect(), message: quoted().next() };
        assert!(!row.names.is_empty(), "a row in {PAGE} names no case");
        row
    }
}
