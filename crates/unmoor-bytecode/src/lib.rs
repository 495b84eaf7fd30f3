//! Reads the bytecode of a Python function as calls of the op table. It never runs it.
//!
//! `reading` turns the bytes of any Python into one set of instructions. `machine` evaluates those
//! on symbols, and `modules` says what the functions of libraries mean. `show` writes them out as
//! an expression.

mod evaluate;
mod instruction;
mod machine;
mod modules;
mod names;
mod reading;
mod show;
mod trace;

use std::fmt::Display;

pub use evaluate::{Evaluated, Given, check_names, evaluate};
use itertools::Itertools;
pub use modules::path_of_function;
use serde_json::Value as Json;
pub use trace::{Step, Trace, literal};
use unmoor_formats::marshal;
use unmoor_model::{Code, Finding, list_names};

type Result<T> = std::result::Result<T, Finding>;

/// A function as a file stores it.
pub enum Function {
    /// Its own code.
    Code(Bytecode),
    /// The dotted path of a library's function.
    Path(String),
}

/// What `marshal.dumps` made of a function's code, with the values that go with it.
pub struct Bytecode {
    /// The code.
    pub bytes: Vec<u8>,
    /// A list of its defaults, or null.
    pub defaults: Json,
    /// A list of the values of its free variables, or null.
    pub closure: Json,
}

/// The world in which a function ran.
#[derive(Clone, Default)]
pub struct Setting {
    /// The major and minor release of Keras.
    pub keras: (u32, u32),
    /// The major release of TensorFlow, if it is known.
    pub tensorflow: Option<u32>,
    /// Whether Keras was set to put the channels of images first.
    pub channels_first: bool,
    /// Whether Keras is in its training phase.
    pub training: bool,
    /// What the user says that global names and free variables mean.
    pub definitions: serde_json::Map<String, Json>,
}

impl Setting {
    fn is_keras_3(&self) -> bool {
        self.keras.0 >= 3
    }

    fn definition(&self, name: &str) -> Option<&Json> {
        self.definitions.get(name)
    }
}

/// A cause continues "its function …". The advice is left to the caller, unless it is particular.
fn refusal(cause: impl Display) -> Finding {
    Finding::new(Code::CustomCode, cause, "")
}

impl Bytecode {
    /// The function's name, and the file of its source.
    pub fn origin(&self) -> Option<(String, String)> {
        let main = reading::codes(&self.bytes)?.pop()?;
        Some((main.name, main.file))
    }
}

impl Function {
    /// The main code is the last.
    fn codes(&self) -> Vec<marshal::Code> {
        match self {
            Self::Code(bytecode) => reading::codes(&bytecode.bytes).unwrap_or_default(),
            Self::Path(_) => Vec::new(),
        }
    }

    /// Whether its code has a parameter of this name.
    pub fn takes(&self, name: &str) -> bool {
        self.codes().last().is_some_and(|main| {
            let count = main.positional_count + main.keyword_count;
            main.locals.iter().take(count).any(|own| &**own == name)
        })
    }

    /// Whether it may compute something else in training.
    pub fn reads_mode(&self) -> bool {
        let is_of_phase =
            |code: &marshal::Code| code.names.iter().any(|name| name.ends_with("_phase"));
        self.takes("training") || self.codes().iter().any(is_of_phase)
    }

    /// The function as a Python expression, or else in a few words.
    pub fn show(&self) -> String {
        let bytecode = match self {
            Self::Path(path) => return path.clone(),
            Self::Code(bytecode) => bytecode,
        };
        let readings = reading::readings(&bytecode.bytes);
        let program = readings.and_then(|readings| readings.into_iter().next());
        if let Some(expression) = program.as_ref().and_then(show::expression) {
            return expression;
        }
        let codes = program.map(|program| program.codes);
        match codes.or_else(|| reading::codes(&bytecode.bytes)) {
            Some(codes) => {
                let names = codes.iter().rev().flat_map(|code| &code.names).unique();
                format!(
                    "a function that is too complex to show, which uses the names {}",
                    list_names(names)
                )
            }
            None => "bytecode that unmoor cannot read".into(),
        }
    }
}
