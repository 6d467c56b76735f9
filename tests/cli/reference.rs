//! `docs/commands.md` is written from the commands' own definitions, and links lead somewhere.

use std::path::Path;

use clap::{Arg, CommandFactory};
use lastcall::cli::Cli;

use super::read;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const MARKER: &str =
    "<!-- The rest is written by `UPDATE_DOCS=1 scripts/test unit reference`. -->\n";

fn row(arg: &Arg) -> String {
    let takes_value = arg.get_action().takes_values();
    let choices: Vec<_> = arg.get_possible_values();
    let choices: Vec<_> = choices
        .iter()
        .filter(|value| !value.is_hide_set())
        .map(|value| value.get_name())
        .collect();
    let value = match arg.get_value_names() {
        _ if !choices.is_empty() => choices.join("\\|"),
        Some([name, ..]) => name.to_string(),
        _ => arg.get_id().as_str().to_uppercase(),
    };
    let short = arg.get_short().map(|short| format!("-{short}, "));
    let optional = arg.get_num_args().is_some_and(|n| n.min_values() == 0);
    let usage = match (arg.get_long(), takes_value) {
        (None, _) => value,
        (Some(long), false) => format!("--{long}"),
        (Some(long), true) if optional => format!("--{long}[={value}]"),
        (Some(long), true) => format!("--{long} {value}"),
    };
    let variable = arg.get_env().map(|name| format!("`{}`", name.display()));
    let default = arg.get_default_values().first().filter(|_| takes_value);
    format!(
        "| `{}{usage}` | {} | {}{} |\n",
        short.unwrap_or_default(),
        variable.unwrap_or_default(),
        arg.get_help()
            .expect("a help text")
            .to_string()
            .replace('|', "\\|"),
        default
            .map(|value| format!(" [default: {}]", value.display()))
            .unwrap_or_default(),
    )
}

#[test]
fn the_command_reference_is_current() {
    let page = read("docs/commands.md");
    let mut expected = page.split_inclusive(MARKER).next().unwrap().to_owned();
    for command in Cli::command()
        .get_subcommands()
        .filter(|c| !c.is_hide_set())
    {
        let (name, about) = (command.get_name(), command.get_about().unwrap());
        expected += &format!(
            "\n## lastcall {name}\n\n{about}.\n\n| Argument | Variable | |\n|---|---|---|\n"
        );
        expected.extend(
            command
                .get_arguments()
                .filter(|arg| !arg.is_hide_set())
                .map(row),
        );
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(Path::new(ROOT).join("docs/commands.md"), expected).unwrap();
    }
    assert!(page == expected, "docs/commands.md is stale. {MARKER}");
}

#[test]
fn every_link_leads_to_a_file_and_the_readme_lists_every_page() {
    let docs = std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let docs: Vec<_> = docs.filter(|path| path.ends_with(".md")).collect();
    for page in &docs {
        assert!(
            read("README.md").contains(&format!("]({page})")),
            "the README lacks {page}"
        );
    }
    for page in docs
        .iter()
        .map(String::as_str)
        .chain(["README.md", "CONTRIBUTING.md"])
    {
        for link in read(page).split("](").skip(1) {
            let target = link.split([')', '#']).next().unwrap();
            let path = Path::new(ROOT).join(page).with_file_name(target);
            assert!(
                target.contains("://") || path.exists(),
                "{page} links to {target}"
            );
        }
    }
}
