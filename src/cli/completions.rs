//! `lastcall completions` and `lastcall man`, both made from the command line's own definition.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, CommandFactory};

use super::{Cli, Verdict};

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell to write it for
    shell: clap_complete::Shell,
}

#[derive(Args)]
pub struct ManArgs {
    /// Where to write one page for each command
    directory: PathBuf,
}

/// Prints the completion script.
pub fn completions(args: CompletionsArgs) -> anyhow::Result<Verdict> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "lastcall", &mut script);
    super::print(&String::from_utf8_lossy(&script));
    Ok(Verdict::Fine)
}

/// Writes the man pages, and creates their directory if need be.
pub fn man(args: ManArgs) -> anyhow::Result<Verdict> {
    let directory = &args.directory;
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
        .with_context(|| format!("cannot write man pages to {}", directory.display()))?;
    Ok(Verdict::Fine)
}
