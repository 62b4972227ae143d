//! Completions and the manual page, which must hold all that `--help` does.

use std::process::Command;

use crate::support::{Folder, finish};

/// Each command, with its long options.
fn commands(folder: &Folder) -> Vec<(String, Vec<String>)> {
    let help = folder.bidtally("--help").exits(0).stdout;
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let lines = lines.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let names = lines.filter_map(|line| line.split_whitespace().next());
    let with_options = |name: &str| {
        let help = folder.bidtally(&format!("{name} -h")).exits(0).stdout;
        let options = help.lines().filter_map(|line| line.get(6..)?.strip_prefix("--"));
        let options = options.filter_map(|line| line.split([' ', '[']).next());
        (name.to_owned(), options.map(String::from).collect())
    };
    let commands: Vec<_> = names.filter(|name| *name != "help").map(with_options).collect();
    assert!(commands.len() > 10, "{help}");
    commands
}

#[test]
fn the_manual_page_has_every_command_and_option_and_no_secret() {
    let folder = Folder::with_config("");
    let page = finish(folder.command("man").env("BIDTALLY_TOKEN", "hunter2"), b"").exits(0).stdout;
    assert!(page.starts_with(".TH BIDTALLY 1 "), "{page}");
    assert!(page.contains("BIDTALLY_TOKEN") && !page.contains("hunter2"));
    let page = page.replace("\\-", "-");
    for (name, options) in commands(&folder) {
        let section = page.split("\n.SS ").find(|part| part.starts_with(&format!("{name}\n")));
        let section = section.unwrap_or_else(|| panic!("no section for {name}"));
        assert!(!options.is_empty(), "{name}");
        for option in options {
            assert!(section.contains(&format!("--{option}")), "{name} lacks --{option}");
        }
    }
}

#[test]
fn every_shell_gets_a_script_and_bash_completes_with_its_own() {
    let folder = Folder::with_config("");
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = folder.bidtally(&format!("completions {shell}")).exits(0).stdout;
        assert!(script.contains("escape-formulas"), "{shell}");
        folder.write(shell, script);
    }
    folder.bidtally("completions csh").exits(2).says("possible values: bash");

    let press_tab = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _bidtally bidtally "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [
        ("bidtally que", "query\n"),
        ("bidtally query --wh", "--where\n"),
        ("bidtally query --format ", "table csv json prometheus\n"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", press_tab]).arg(folder.path("bash")).args(typed.split(' '));
        assert_eq!(finish(&mut bash, b"").exits(0).stdout, offered);
    }
}
