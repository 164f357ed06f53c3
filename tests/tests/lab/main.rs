//! Every test that runs real nodes, in one binary so that it is linked once. A module is a topic.
#![cfg(test)]

mod allowed;
mod attached;
mod batches;
mod commands;
mod communities;
mod compatibility;
mod crashes;
mod dashboard;
mod demo;
mod doctor;
mod endurance;
mod engines;
mod files;
mod images;
mod itself;
mod keyring;
mod launch;
mod manual;
mod mcp;
mod metrics;
mod networking;
mod placement;
mod reuse;
mod runtimes;
mod service;
mod settings;
mod setup;
mod shell;
mod stopping;
mod streams;
mod tasks;
mod terminal;
mod verdicts;
mod vm;
mod walls;
