//! The `lastcall` binary. The commands are in `cli`.

fn main() -> std::process::ExitCode {
    lastcall::cli::main()
}
