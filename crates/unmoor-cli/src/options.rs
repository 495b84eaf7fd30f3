//! The library's options as flags, made from their declarations.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use unmoor::Options;
use unmoor_options::{DECLARATIONS, Group, Kind, OptionDeclaration, Value, parse_domain_version};

pub const TF2ONNX_HEADING: &str = "For scripts written for tf2onnx";

/// The options of one [`Group`] that were given.
pub struct Flags<const GROUP: u8>(Vec<(&'static OptionDeclaration, Value)>);

pub type PartFlags = Flags<{ Group::Part as u8 }>;
pub type InspectionFlags = Flags<{ Group::Inspection as u8 }>;
pub type FormatFlags = Flags<{ Group::Format as u8 }>;
pub type EndsFlags = Flags<{ Group::Ends as u8 }>;
pub type Tf2onnxFlags = Flags<{ Group::Tf2onnx as u8 }>;

fn declared(group: u8) -> impl Iterator<Item = &'static OptionDeclaration> {
    DECLARATIONS
        .iter()
        .filter(move |option| option.group as u8 == group)
}

impl<const GROUP: u8> Flags<GROUP> {
    pub fn has(&self, flag: &str) -> bool {
        self.0.iter().any(|(option, _)| option.flag == flag)
    }

    pub fn apply(&self, options: &mut Options) -> Result<(), unmoor::Error> {
        for (option, value) in &self.0 {
            (option.set)(options, value.clone())?;
        }
        Ok(())
    }
}

impl<const GROUP: u8> Args for Flags<GROUP> {
    fn augment_args(command: Command) -> Command {
        command.args(declared(GROUP).map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const GROUP: u8> FromArgMatches for Flags<GROUP> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = declared(GROUP).filter_map(|option| Some((option, value(option, matches)?)));
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn heading(group: Group) -> Option<&'static str> {
    match group {
        Group::Part => Some("Which part of the model"),
        Group::Ends => Some("Inputs and outputs of the result"),
        Group::Tf2onnx => Some(TF2ONNX_HEADING),
        Group::Inspection | Group::Format => None,
    }
}

/// The name with these other separators between its words. clap keeps names for ever.
fn respellings(name: &str, separators: &[&str]) -> Vec<&'static str> {
    separators
        .iter()
        .map(|separator| name.replace(['-', '_'], separator))
        .filter(|spelling| spelling != name)
        .map(|spelling| &*spelling.leak())
        .collect()
}

fn argument(option: &'static OptionDeclaration) -> Arg {
    let name = option.flag.trim_start_matches('-');
    let argument = Arg::new(option.keyword)
        .long(name)
        .aliases(respellings(name, &["-", "_"]))
        .aliases(option.alias.strip_prefix("--"))
        .conflicts_with_all(option.conflicts.split_whitespace())
        .help(option.help())
        .help_heading(heading(option.group));
    if option.kind == Kind::Switch {
        return argument.action(ArgAction::SetTrue);
    }
    let argument = argument.value_name(option.placeholder);
    match option.kind {
        Kind::Switch | Kind::Text | Kind::WholeList => argument,
        Kind::Number => argument.value_parser(value_parser!(u32)),
        Kind::Path => argument.value_parser(value_parser!(PathBuf)),
        Kind::List | Kind::Shapes => argument.action(ArgAction::Append),
        Kind::Versions => argument
            .action(ArgAction::Append)
            .value_delimiter(',')
            .value_parser(domain_version),
        Kind::Choice(choices) => {
            let choices = choices
                .iter()
                .map(|&choice| PossibleValue::new(choice).aliases(respellings(choice, &["_", ""])));
            argument
                .ignore_case(true)
                .value_parser(PossibleValuesParser::new(choices))
        }
    }
}

fn domain_version(text: &str) -> Result<String, &'static str> {
    match parse_domain_version(text) {
        Some((domain, _)) if !domain.is_empty() => Ok(text.to_owned()),
        _ => Err("write it as DOMAIN:VERSION, such as ai.onnx.contrib:1"),
    }
}

fn value(option: &OptionDeclaration, matches: &ArgMatches) -> Option<Value> {
    let id = option.keyword;
    let texts = || matches.get_many::<String>(id);
    Some(match option.kind {
        Kind::Switch => matches.get_flag(id).then_some(Value::On)?,
        Kind::Number => Value::Number((*matches.get_one::<u32>(id)?).into()),
        Kind::Text | Kind::Choice(_) => Value::Text(matches.get_one::<String>(id)?.clone()),
        Kind::Path => Value::Path(matches.get_one::<PathBuf>(id)?.clone()),
        Kind::Shapes | Kind::Versions => Value::List(texts()?.cloned().collect()),
        Kind::List | Kind::WholeList => {
            Value::List(texts()?.flat_map(|list| items(list)).collect())
        }
    })
}

fn items(list: &str) -> impl Iterator<Item = String> {
    let items = list.split(',').map(str::trim);
    items.filter(|item| !item.is_empty()).map(str::to_owned)
}

/// The command that converts the part of a model which these options choose, quoted for a shell.
pub fn convert_command(model: &Path, options: &Options) -> String {
    let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
    let model = quoted(&model.display().to_string());
    let mut words = vec![format!("unmoor convert {model} -o model.onnx")];
    for option in declared(Group::Part as u8) {
        let Some(value) = (option.get)(options) else {
            continue;
        };
        words.push(option.flag.to_owned());
        match value {
            Value::On => {}
            Value::Number(number) => words.push(number.to_string()),
            Value::Text(text) => words.push(quoted(&text)),
            Value::Path(path) => words.push(quoted(&path.display().to_string())),
            Value::List(items) => words.push(quoted(&items.join(","))),
        }
    }
    words.join(" ")
}
