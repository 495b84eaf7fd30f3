//! The types that an option can have, and the plain values that front ends exchange for them.

use std::path::PathBuf;

use unmoor_model::{Code, Finding};

use crate::{Error, Input, to_error};

/// How the value of an option is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A `bool`, which is a flag without a value.
    Switch,
    /// An `Option<u32>` or `Option<usize>`.
    Number,
    /// An `Option<String>`.
    Text,
    /// One of these texts.
    Choice(&'static [&'static str]),
    /// An `Option<PathBuf>`.
    Path,
    /// A `Vec<String>`. Commas part the items, and the flag may be repeated.
    List,
    /// An `Option<Vec<String>>`: a list that is given at once, and may be empty.
    WholeList,
    /// A list of names, each with an optional shape.
    Shapes,
    /// A list of `DOMAIN:VERSION`.
    Versions,
}

/// The value of an option that is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// Of a switch.
    On,
    /// Of a number.
    Number(u64),
    /// Of a text or a choice.
    Text(String),
    /// Of a path.
    Path(PathBuf),
    /// Of any kind of list.
    List(Vec<String>),
}

/// A format to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// An ONNX file.
    #[default]
    Onnx,
    /// A folder with a TensorFlow SavedModel.
    SavedModel,
    /// A `.keras` file for Keras 3, from a Keras model of any generation.
    Keras,
}

/// The type of an option. Its default means that the option is not given.
pub(crate) trait OptionType: Sized {
    const KIND: Kind;

    fn to_value(&self) -> Option<Value>;

    /// `None` if the value is not of this type.
    fn parse(value: Value) -> Option<Self>;

    fn from_value(value: Value, flag: &str) -> Result<Self, Error> {
        Self::parse(value).ok_or_else(|| {
            let cause = "this is not a value that the option takes";
            let advice = "See `unmoor convert --help`.";
            to_error(vec![
                Finding::new(Code::InvalidOption, cause, advice).at(flag),
            ])
        })
    }
}

impl OptionType for bool {
    const KIND: Kind = Kind::Switch;

    fn to_value(&self) -> Option<Value> {
        self.then_some(Value::On)
    }

    fn parse(value: Value) -> Option<Self> {
        (value == Value::On).then_some(true)
    }
}

impl OptionType for Option<u32> {
    const KIND: Kind = Kind::Number;

    fn to_value(&self) -> Option<Value> {
        self.map(|number| Value::Number(number.into()))
    }

    fn parse(value: Value) -> Option<Self> {
        match value {
            Value::Number(number) => number.try_into().ok().map(Some),
            _ => None,
        }
    }
}

impl OptionType for Option<usize> {
    const KIND: Kind = Kind::Number;

    fn to_value(&self) -> Option<Value> {
        self.map(|number| Value::Number(number as u64))
    }

    fn parse(value: Value) -> Option<Self> {
        match value {
            Value::Number(number) => number.try_into().ok().map(Some),
            _ => None,
        }
    }
}

impl OptionType for Option<String> {
    const KIND: Kind = Kind::Text;

    fn to_value(&self) -> Option<Value> {
        self.clone().map(Value::Text)
    }

    fn parse(value: Value) -> Option<Self> {
        match value {
            Value::Text(text) => Some(Some(text)),
            _ => None,
        }
    }
}

impl OptionType for Option<PathBuf> {
    const KIND: Kind = Kind::Path;

    fn to_value(&self) -> Option<Value> {
        self.clone().map(Value::Path)
    }

    fn parse(value: Value) -> Option<Self> {
        match value {
            Value::Path(path) => Some(Some(path)),
            _ => None,
        }
    }
}

impl OptionType for Target {
    const KIND: Kind = Kind::Choice(&["onnx", "saved-model", "keras"]);

    fn to_value(&self) -> Option<Value> {
        match self {
            Target::Onnx => None,
            Target::SavedModel => Some(Value::Text("saved-model".into())),
            Target::Keras => Some(Value::Text("keras".into())),
        }
    }

    fn parse(value: Value) -> Option<Self> {
        let Value::Text(name) = value else {
            return None;
        };
        match &*name.to_lowercase().replace(['-', '_'], "") {
            "onnx" => Some(Target::Onnx),
            "savedmodel" => Some(Target::SavedModel),
            "keras" => Some(Target::Keras),
            _ => None,
        }
    }
}

fn list_unless_empty(items: Vec<String>) -> Option<Value> {
    (!items.is_empty()).then_some(Value::List(items))
}

impl OptionType for Vec<String> {
    const KIND: Kind = Kind::List;

    fn to_value(&self) -> Option<Value> {
        list_unless_empty(self.clone())
    }

    fn parse(value: Value) -> Option<Self> {
        match value {
            Value::List(items) => Some(items),
            _ => None,
        }
    }
}

impl OptionType for Option<Vec<String>> {
    const KIND: Kind = Kind::WholeList;

    fn to_value(&self) -> Option<Value> {
        self.clone().map(Value::List)
    }

    fn parse(value: Value) -> Option<Self> {
        Vec::parse(value).map(Some)
    }
}

impl OptionType for Vec<Input> {
    const KIND: Kind = Kind::Shapes;

    fn to_value(&self) -> Option<Value> {
        list_unless_empty(self.iter().map(Input::spell).collect())
    }

    fn parse(value: Value) -> Option<Self> {
        Self::from_value(value, "").ok()
    }

    /// The list's own error says which item is wrong.
    fn from_value(value: Value, flag: &str) -> Result<Self, Error> {
        Input::parse_list(&Vec::<String>::from_value(value, flag)?.join(","))
    }
}

impl OptionType for Vec<(String, u32)> {
    const KIND: Kind = Kind::Versions;

    fn to_value(&self) -> Option<Value> {
        let spell = |(domain, version): &(String, u32)| format!("{domain}:{version}");
        list_unless_empty(self.iter().map(spell).collect())
    }

    fn parse(value: Value) -> Option<Self> {
        let items = Vec::<String>::parse(value)?;
        items
            .iter()
            .map(|item| parse_domain_version(item))
            .collect()
    }
}

/// Reads `DOMAIN:VERSION`. The empty domain is ONNX's own.
pub fn parse_domain_version(text: &str) -> Option<(String, u32)> {
    let (domain, version) = text.trim().rsplit_once(':')?;
    Some((domain.to_owned(), version.parse().ok()?))
}
