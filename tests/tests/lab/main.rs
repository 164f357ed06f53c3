//! Every test that runs real nodes, in one binary so that it is linked once. A module is a topic.

#![cfg(test)]

mod allowed;
mod commands;
mod crashes;
mod engines;
mod images;
mod files;
mod itself;
<<<<<<< HEAD
mod keyring;
mod networking;
=======
mod launch;
>>>>>>> 35eae4e (Test the commands, their streams, the launch and the terminal with real nodes)
mod placement;
mod settings;
mod streams;
mod terminal;
mod runtimes;
mod setup;
mod reuse;
mod verdicts;
mod walls;
