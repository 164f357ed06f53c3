//! Reads what the user supplies: options, files, a batch's items, prompts and stdin.

pub mod braces;
pub mod files;
pub mod items;
pub mod options;
pub mod prompt;
pub mod stdin;
