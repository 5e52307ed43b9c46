//! Writes the reference page of the subcommands, from their help texts.

use clap::{Arg, Command};

const INTRODUCTION: &str = "\
# Commands

<!-- scripts/docs writes this page from the program's help texts. -->

Each is a subcommand of `terraform-provider-sluice`. An option takes one dash or two. A command exits with 0 if it has
succeeded, with 1 if it has failed, and with 2 if its arguments are wrong. The options of a group, such as `task`, apply to each
command in it.
";

pub fn page(program: &Command) -> String {
    let mut page = INTRODUCTION.to_string();
    for command in program.get_subcommands().filter(|command| !command.is_hide_set()) {
        page += &section(command, "##", command.get_name());
        for subcommand in command.get_subcommands() {
            page += &section(subcommand, "###", &format!("{} {}", command.get_name(), subcommand.get_name()));
        }
    }
    page
}

fn section(command: &Command, heading_marks: &str, name: &str) -> String {
    let mut words = vec![name.to_string()];
    words.extend(command.get_positionals().map(usage_of));
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let mut text = format!("\n{heading_marks} `{}`\n\n{about}.\n", words.join(" "));

    let rows: Vec<_> = command.get_arguments().filter_map(row).collect();
    if !rows.is_empty() {
        text += &format!("\n| argument | meaning |\n| --- | --- |\n{}", rows.concat());
    }
    text
}

/// Returns `None` for an argument that has no help text.
fn row(argument: &Arg) -> Option<String> {
    let mut meaning = format!("{}.", argument.get_help()?);
    if argument.is_required_set() && !argument.is_positional() {
        meaning += " Required.";
    }
    if let [default] = argument.get_default_values() {
        meaning += &format!(" Default `{}`.", default.display());
    }
    if let Some(variable) = argument.get_env() {
        meaning += &format!(" Also from `{}`.", variable.display());
    }
    Some(format!("| `{}` | {meaning} |\n", usage_of(argument)))
}

fn usage_of(argument: &Arg) -> String {
    let value = match argument.get_value_names() {
        Some([name, ..]) => name.to_string(),
        _ => argument.get_id().as_str().to_uppercase(),
    };
    match argument.get_long() {
        Some(name) if argument.get_action().takes_values() => format!("--{name} {value}"),
        Some(name) => format!("--{name}"),
        None if argument.is_required_set() => value,
        None => format!("[{value}]"),
    }
}
