//! Passes the proxy variables to a node that a service manager or an MCP client starts.
//!
//! An address can hold a password, and those programs' settings are often readable by others, or
//! shared. So the settings only name a private file in the home, with `NAME=VALUE` on each line.

use std::path::Path;
use std::{env, fs, io};

use sandbox::proxy::{Proxy, VARIABLES};

use crate::durable;

/// The variable that names the file.
pub const FILE_VARIABLE: &str = "PITCHIN_PROXY_FILE";

/// Whether this process has any to pass on.
pub fn is_set() -> bool {
    !Proxy::from_env().variables.is_empty()
}

/// Writes this process's proxy variables to `file`, or removes it if there are none. This blocks.
pub fn save(file: &Path) -> io::Result<()> {
    let variables = Proxy::from_env().variables;
    let lines: String = variables.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
    if lines.is_empty() { forget(file) } else { durable::write(file, lines.as_bytes()) }
}

/// Undoes [`save`].
pub fn forget(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(none) if none.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Sets the variables in the file that [`FILE_VARIABLE`] names, unless they are set already.
///
/// # Safety
///
/// The process must have no other thread.
#[expect(unsafe_code, reason = "libraries and child processes read a proxy from the environment")]
pub unsafe fn load() {
    let text = env::var_os(FILE_VARIABLE).and_then(|file| fs::read_to_string(file).ok());
    for (name, value) in text.iter().flat_map(|it| it.lines()).filter_map(|it| it.split_once('=')) {
        if VARIABLES.contains(&name) && !value.contains('\0') && env::var_os(name).is_none() {
            // SAFETY: the caller promises that no other thread reads the environment.
            unsafe { env::set_var(name, value) };
        }
    }
}
