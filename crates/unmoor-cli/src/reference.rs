//! The manual's page on the command, made from its definition.

use std::collections::HashMap;
use std::io::{Result, Write};

use clap::{Arg, Command};

const INTRODUCTION: &str = "\
# The command

Results go to stdout and messages to stderr. The exit code is 0 on success, 1 after an error, and 2
if the command line is wrong. `--quiet` works with every command, and hides warnings, progress and
the summary. This page is the output of `unmoor reference`.";

fn usage(argument: &Arg) -> String {
    let value = argument.get_value_names().and_then(<[_]>::first);
    let value = value.map_or_else(
        || argument.get_id().as_str().to_uppercase(),
        ToString::to_string,
    );
    let spelling = match argument.get_long() {
        None => value,
        Some(flag) if argument.get_action().takes_values() => format!("--{flag} {value}"),
        Some(flag) => format!("--{flag}"),
    };
    let short = argument.get_short().map(|letter| format!("`-{letter}`, "));
    format!(
        "{}`{}`",
        short.unwrap_or_default(),
        spelling.replace('|', "\\|")
    )
}

fn effect(argument: &Arg) -> String {
    let mut sentences = Vec::from_iter(argument.get_help().map(ToString::to_string));
    let choices = argument.get_possible_values();
    if argument.get_action().takes_values() && !choices.is_empty() {
        let names = Vec::from_iter(choices.iter().map(|choice| choice.get_name()));
        sentences.push(format!("One of: {}", names.join(", ")));
    }
    if let [default] = argument.get_default_values() {
        sentences.push(format!("The default is {}", default.display()));
    }
    sentences.join(". ")
}

pub fn write(program: &Command, out: &mut impl Write) -> Result<()> {
    writeln!(out, "{INTRODUCTION}")?;
    // The command under which each group of options is listed. Later ones refer to it.
    let mut listed_under = HashMap::new();
    for command in program
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
    {
        let about = command.get_about().unwrap_or_default();
        let name = command.get_name();
        writeln!(out, "\n## `unmoor {name}`\n\n{about}.")?;
        let mut last_heading = None;
        for argument in command
            .get_arguments()
            .filter(|argument| !argument.is_hide_set())
        {
            let heading = argument.get_help_heading().unwrap_or("Argument");
            let is_new_heading = last_heading.replace(heading) != Some(heading);
            let first = *listed_under.entry(heading).or_insert(name);
            if first != name && argument.get_help_heading().is_some() {
                if is_new_heading {
                    let link = format!("[`unmoor {first}`](#unmoor-{first})");
                    writeln!(
                        out,
                        "\nIt also takes the options of {link} under \"{heading}\"."
                    )?;
                }
                continue;
            }
            if is_new_heading {
                writeln!(out, "\n| {heading} | Effect |\n|---|---|")?;
            }
            writeln!(out, "| {} | {} |", usage(argument), effect(argument))?;
        }
    }
    Ok(())
}
