//! `bidtally man`: one manual page for every command, made from the options' definitions.

use std::io::{self, Write};

use clap_mangen::Man;

const EXIT_STATUS: &str = "\
.SH \"EXIT STATUS\"
0 when done, 1 on failure, and 2 for bad usage or a bad config.
";

type Section = fn(&Man, &mut dyn Write) -> io::Result<()>;

/// Print the manual page, as roff
#[derive(clap::Args)]
pub struct Args {}

/// `program` is the whole command line's definition.
pub fn run(_: Args, program: clap::Command) -> anyhow::Result<()> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    super::print(|out| write_page(out, &program))
}

fn write_page(out: &mut dyn Write, program: &clap::Command) -> io::Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    writeln!(out, ".TH BIDTALLY 1 \"\" \"bidtally {version}\"")?;
    let page = page_of(program);
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    // The generator would refer to a page for each command. One page is easier to install.
    writeln!(out, ".SH COMMANDS")?;
    for command in program.get_subcommands().filter(|command| !command.is_hide_set()) {
        writeln!(out, ".SS {}", command.get_name())?;
        let page = page_of(command);
        write_body(out, &page, Man::render_description_section)?;
        write_body(out, &page, Man::render_synopsis_section)?;
        write_body(out, &page, Man::render_options_section)?;
    }
    out.write_all(EXIT_STATUS.as_bytes())
}

/// With the usage line of `--help`, since the generator's own leaves out options' values.
fn page_of(command: &clap::Command) -> Man {
    let usage = command.clone().render_usage().to_string();
    Man::new(command.clone().override_usage(usage.trim_start_matches("Usage: ").to_owned()))
}

/// Writes a section as a paragraph, with no heading.
fn write_body(out: &mut dyn Write, page: &Man, section: Section) -> io::Result<()> {
    let mut roff = Vec::new();
    section(page, &mut roff)?;
    let roff = String::from_utf8_lossy(&roff);
    let lines = roff.lines().skip_while(|line| !line.starts_with(".SH"));
    for line in lines {
        writeln!(out, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
    }
    Ok(())
}
