//! A script that Windows runs at sign-in. Nothing restarts a node that fails.

use std::io;
use std::process::Command;

use super::{Launch, Service, run_tool};

const KEY: &str = r"HKCU\Software\Microsoft\Windows\CurrentVersion\Run";

/// The user's own variables are there at sign-in, so none is passed on.
pub fn script(Launch { program, home, .. }: &Launch) -> String {
    let [program, home] = [program, home].map(|path| path.replace('%', "%%"));
    format!("@chcp 65001 >nul\r\n@\"{program}\" up --home \"{home}\"\r\n")
}

pub fn enable(service: &Service) -> io::Result<()> {
    let script = service.file.to_string_lossy();
    let line = format!("\"{}\"", script.trim_start_matches(r"\\?\"));
    run_tool(Command::new("reg").args(["add", KEY, "/f", "/v", &service.name, "/d", &line]))
        .map(drop)
}

pub fn disable(service: &Service) -> io::Result<()> {
    run_tool(Command::new("reg").args(["delete", KEY, "/f", "/v", &service.name])).map(drop)
}
