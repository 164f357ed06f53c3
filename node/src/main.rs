//! The `pitchin` binary.

fn main() -> std::process::ExitCode {
    sandbox::reexec();
    pitchin::cli::main()
}
