//! Files that the node holds, and moving trees of them in and out of it and between computers.

pub mod allowed;
pub mod attached;
pub mod files;
pub mod objects;
pub mod own_peers;
pub mod project;
pub mod results;
pub mod transfer;
pub mod workspace;
