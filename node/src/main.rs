//! The `pitchin` binary.

fn main() -> std::process::ExitCode {
    sandbox::reexec();
    pitchin::os::with_full_stack(pitchin::cli::main)
}
