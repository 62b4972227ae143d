//! `bidtally completions`: a shell's completion script, made from the options' definitions.

use clap_complete::Shell;

/// Print a script that completes commands and options in a shell
#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read it
    #[arg(value_name = "SHELL")]
    shell: Shell,
}

/// `program` is the whole command line's definition.
pub fn run(args: Args, mut program: clap::Command) -> anyhow::Result<()> {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "bidtally", &mut script);
    super::print(|out| out.write_all(&script))
}
