//! What a node does: it drives the state machines of `protocol`, and answers the calls of `api`.

mod assistant;
mod background;
mod batches;
mod caches;
mod catalog;
mod communities;
mod custody;
mod daemon;
mod doctor;
mod egress;
mod files;
mod handovers;
mod health;
mod here;
mod history;
mod housekeeping;
mod images;
mod jobs;
mod key_locks;
mod keyring;
pub mod membership;
mod node;
mod privacy;
mod runtimes;
mod sessions;
pub mod site;
mod status;
mod storage;
pub mod tasks;
mod workspaces;

/// The file server that runs inside sandboxes, for [`sandbox::reexec`].
pub use content::workspace::serve as serve_files;
pub use node::Node;
