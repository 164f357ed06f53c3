//! A launch agent, which runs while its user is logged in.

use std::io;
use std::process::Command;

use super::{Launch, Service, run_tool, user_id};

pub fn plist(Launch { program, home, env }: &Launch, label: &str) -> String {
    let string = |text: &str| {
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        format!("<string>{text}</string>")
    };
    let arguments = [program, "up", "--foreground", "--home", home].map(string).concat();
    let env: String =
        env.iter().map(|(name, value)| format!("<key>{name}</key>{}", string(value))).collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key><string>{label}</string>
  <key>ProgramArguments</key><array>{arguments}</array>
  <key>EnvironmentVariables</key><dict>{env}</dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ExitTimeOut</key><integer>3900</integer>
  <key>ProcessType</key><string>Interactive</string>
</dict>
</plist>
"#
    )
}

/// launchd keeps the definition that it first read, so an earlier one is unloaded.
pub fn enable(service: &Service) -> io::Result<()> {
    stop(service).ok();
    launchctl(["enable", &target(service)])
}

/// Loading it starts it.
pub fn start(service: &Service) -> io::Result<()> {
    launchctl(["kickstart", &target(service)])
        .or_else(|_| launchctl(["bootstrap", &domain(), &service.file.to_string_lossy()]))
}

pub fn stop(service: &Service) -> io::Result<()> {
    launchctl(["bootout", &target(service)])
}

fn domain() -> String {
    format!("gui/{}", user_id().unwrap_or_default())
}

fn target(service: &Service) -> String {
    format!("{}/{}", domain(), service.name)
}

fn launchctl<const N: usize>(arguments: [&str; N]) -> io::Result<()> {
    run_tool(Command::new("launchctl").args(arguments)).map(drop)
}
