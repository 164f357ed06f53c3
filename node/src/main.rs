//! The `pitchin` binary.

fn main() -> std::process::ExitCode {
    pitchin::cli::main()
}
