//! Every test that runs real nodes, in one binary so that it is linked once. A module is a topic.

#![cfg(test)]

mod allowed;
mod crashes;
mod images;
mod files;
mod itself;
mod keyring;
mod networking;
mod placement;
mod verdicts;
mod walls;
