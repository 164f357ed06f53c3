//! A pitchin node, and the faces that people and programs see.
//!
//! This crate's Rust interface is internal to pitchin.

pub mod allowed;
pub mod api;
pub mod attached;
pub mod batches;
mod blocking;
pub mod browse;
pub mod cli;
pub mod community;
pub mod daemon;
pub mod direct;
pub mod doctor;
pub mod durable;
pub mod files;
pub mod frames;
pub mod home;
pub mod images;
pub mod lane;
pub mod launch;
pub mod mcp;
pub mod mesh;
pub mod net;
pub mod os;
pub mod random;
pub mod receipts;
mod runtimes;
pub mod settings;
pub mod siblings;
pub mod site;
pub mod socket;
pub mod store;
pub mod tasks;
pub mod transfer;
pub mod via;
pub mod web;
