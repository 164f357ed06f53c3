//! A lab of real pitchin processes on hosts made of network namespaces.

pub mod assistant;
pub mod browser;
pub mod engine;
pub mod images;
pub mod lab;
pub mod peer;
pub mod python;
pub mod registry;
pub mod slots;
pub mod stand_ins;
