//! What is declared of an option.

use crate::{Error, Kind, Value};

/// What an option is about. This decides which commands take it, and under which heading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Which model, and which part of it. Every command that reads a model takes these.
    Part,
    /// How to inspect.
    Inspection,
    /// The format to write.
    Format,
    /// The inputs and outputs of the result.
    Ends,
    /// What scripts that were written for tf2onnx pass.
    Tf2onnx,
}

/// A kind of model or of output, for which some options are refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Situation {
    /// The model is a TensorFlow graph.
    Graph,
    /// The model is Keras's.
    KerasModel,
    /// The model is a Stable Baselines agent.
    Agent,
    /// A `.keras` file is written.
    KerasOutput,
}

/// One field of the struct `Options`, as the command and the Python package need to know it.
pub struct Declaration<Options> {
    /// Its keyword in Python.
    pub keyword: &'static str,
    /// Its flag, with the dashes. The command takes `-` and `_` between words alike.
    pub flag: &'static str,
    /// Another flag for it, or nothing.
    pub alias: &'static str,
    /// What stands for its value in the help.
    pub placeholder: &'static str,
    /// The keywords of the options that the command refuses beside it, between spaces.
    pub conflicts: &'static str,
    /// What it is about.
    pub group: Group,
    /// How its value is written.
    pub kind: Kind,
    /// Its value, if it is given.
    pub get: fn(&Options) -> Option<Value>,
    /// Gives it a value of its kind.
    pub set: fn(&mut Options, Value) -> Result<(), Error>,
    pub(crate) refused: &'static [Situation],
    pub(crate) comment: &'static [&'static str],
}

impl<Options> Declaration<Options> {
    /// The first paragraph of its comment, as plain text on one line.
    pub fn help(&self) -> String {
        let lines = self.comment.iter().map(|line| line.trim());
        let paragraph: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        paragraph.join(" ").trim_end_matches('.').replace('`', "")
    }
}

/// Defines the struct as it is written, `DECLARATIONS`, and a method of `Request` for each option.
macro_rules! declare_options {
    (
        $(#[$attribute:meta])*
        pub struct Options {
            #[doc = $progress_comment:literal]
            pub progress: $progress:ty,
            $(
                $(#[doc = $comment:literal])+
                #[flag($group:ident, $flag:literal $(, $setting:ident = $value:literal)* $(,)?)]
                $(#[refused($($situation:ident),+)])?
                pub $name:ident: $type:ty,
            )+
        }
    ) => {
        $(#[$attribute])*
        pub struct Options {
            #[doc = $progress_comment]
            pub progress: $progress,
            $($(#[doc = $comment])+ pub $name: $type,)+
        }

        /// Every option, in the order of the struct.
        pub static DECLARATIONS: &[OptionDeclaration] = &[$(
            Declaration {
                $($setting: $value,)*
                refused: &[$($(Situation::$situation),+)?],
                ..Declaration {
                    keyword: stringify!($name),
                    flag: $flag,
                    alias: "",
                    placeholder: "",
                    conflicts: "",
                    group: Group::$group,
                    kind: <$type>::KIND,
                    get: |options| options.$name.to_value(),
                    set: |options, value| {
                        options.$name = <$type>::from_value(value, $flag)?;
                        Ok(())
                    },
                    refused: &[],
                    comment: &[$($comment),+],
                }
            },
        )+];

        /// The position of each option among the declarations.
        #[allow(non_camel_case_types, reason = "these are the names of the fields")]
        enum Position {
            $($name,)+
        }

        impl Request {
            $(
                $(#[doc = $comment])+
                pub fn $name(&self) -> &$type {
                    &self.read(Position::$name as usize).$name
                }
            )+
        }
    };
}

pub(crate) use declare_options;
