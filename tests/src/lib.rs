//! A lab of real pitchin processes on hosts made of network namespaces.

pub mod engine;
pub mod lab;
