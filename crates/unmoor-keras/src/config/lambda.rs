//! The function of a Lambda layer, in every way that Keras has stored it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};
use unmoor_bytecode::{Bytecode, Function, Setting, path_of_function};
use unmoor_model::{Code, Finding};

use super::{Layer, json};
use crate::Result;
use crate::version::Version;

/// The option in which a Lambda is told the major release of its TensorFlow, if the file shows it.
pub const TENSORFLOW: &str = "tensorflow_release";
/// The same for whether the other layers put the channels first.
pub const CHANNELS_FIRST: &str = "is_channels_first";
/// The same for what the user says that its global names mean.
pub const DEFINITIONS: &str = "definitions";

/// The names of functions that only hand on to the one in their closure.
const WRAPPERS: [&str; 4] = [
    "error_handler",
    "new_func",
    "op_dispatch_handler",
    "wrapper",
];

fn code_bytes(text: &str) -> Option<Vec<u8>> {
    let compact: String = text.split_ascii_whitespace().collect();
    if let Ok(bytes) = BASE64_STANDARD.decode(compact) {
        return Some(bytes);
    }
    // Up to Keras 2.0, each byte is a character.
    text.chars()
        .map(|character| u8::try_from(character).ok())
        .collect()
}

fn bytecode(json: &Value) -> Option<Bytecode> {
    let [code, defaults, closure] = match json {
        Value::String(_) => [json, &Value::Null, &Value::Null],
        Value::Array(_) => [&json[0], &json[1], &json[2]],
        _ => ["code", "defaults", "closure"].map(|key| &json["config"][key]),
    };
    Some(Bytecode {
        bytes: code_bytes(code.as_str()?)?,
        defaults: defaults.clone(),
        closure: closure.clone(),
    })
}

/// The module of a library's source file, such as `keras.backend` for `…/keras/backend.py`.
fn module_of_file(file: &str) -> Option<String> {
    let (_, inside) = file.rsplit_once("-packages/")?;
    let module = inside.strip_suffix(".py")?.trim_end_matches("/__init__");
    Some(
        module
            .replace('/', ".")
            .replace("tensorflow_core.", "tensorflow."),
    )
}

/// The path of the library's function that some code is. Such code needs the library's globals, so
/// its name says more than its instructions.
fn library_function(bytecode: &Bytecode, module: Option<&str>) -> Option<String> {
    let (mut name, file) = bytecode.origin()?;
    if WRAPPERS.contains(&&*name) {
        let names = bytecode
            .closure
            .as_array()?
            .iter()
            .filter_map(Value::as_str);
        name = names
            .rev()
            .find(|inner| !WRAPPERS.contains(inner))?
            .to_owned();
        return path_of_function(module?, &name);
    }
    // A library's own `lambda`, such as that of Inception-ResNet, is read like any other.
    if name == "<lambda>" {
        return None;
    }
    path_of_function(&module_of_file(&file)?, &name)
}

/// The library's function that the user, or else the file, says a name stands for.
fn named_function(layer: &Layer, module: Option<&str>, name: &str) -> Result<Function> {
    let definition = layer.option(DEFINITIONS).and_then(|all| all[name].as_str());
    let path = match definition {
        Some(path) => Some(path.to_owned()),
        None => module.and_then(|module| path_of_function(module, name)),
    };
    path.map(Function::Path).ok_or_else(|| {
        let cause = format!("is {name:.80}, of which the file holds only the name");
        let advice = format!(
            "If it is a function of Keras or TensorFlow, give its whole path, as in --define \
             {name:.80}=keras.applications.vgg16.preprocess_input."
        );
        Finding::new(Code::CustomCode, cause, advice)
    })
}

/// The function that a Lambda holds under `function` or `mask`.
pub fn function(layer: &Layer, key: &str) -> Result<Function> {
    let json = layer.option(key).unwrap_or(&Value::Null);
    let module_key = if key == "function" {
        "module"
    } else {
        "mask_module"
    };
    let module = json["module"].as_str().or(layer.text(module_key));
    let name = match layer.text(&format!("{key}_type")) {
        Some("function") => json.as_str(),
        _ => json["config"].as_str(),
    };
    if let Some(name) = name {
        return named_function(layer, module, name);
    }
    let Some(bytecode) = bytecode(json) else {
        return Err(Finding::new(
            Code::CustomCode,
            "is stored in a way that unmoor does not know",
            "",
        ));
    };
    if let Some(path) = library_function(&bytecode, module) {
        return Ok(Function::Path(path));
    }
    let is_wrapper =
        |(name, file): (String, String)| WRAPPERS.contains(&&*name) && file.contains("tensorflow");
    if bytecode.origin().is_some_and(is_wrapper) {
        let cause = "comes from a library, and the file holds only TensorFlow's wrapper around it";
        return Err(Finding::new(Code::CustomCode, cause, ""));
    }
    Ok(Function::Code(bytecode))
}

/// The world in which a Lambda's function ran.
pub fn setting(layer: &Layer, version: Version) -> Setting {
    let tensorflow = layer.option(TENSORFLOW).and_then(Value::as_u64);
    let definitions = layer.option(DEFINITIONS).and_then(Value::as_object);
    Setting {
        keras: (version.0, version.1),
        tensorflow: tensorflow.map(|major| major as u32),
        channels_first: layer.flag(CHANNELS_FIRST, false),
        training: false,
        definitions: definitions.cloned().unwrap_or_default(),
    }
}

/// A value as it is written in Python. Anything else is a text, or a module's path.
fn literal(text: &str) -> Value {
    let spellings = [("True", "true"), ("False", "false"), ("None", "null")];
    let brackets = [("(", "["), (")", "]"), (",]", "]"), ("'", "\"")];
    let replace = |text: String, (old, new)| text.replace(old, new);
    let as_json = spellings
        .into_iter()
        .chain(brackets)
        .fold(text.to_owned(), replace);
    match (json::parse(as_json.as_bytes()), text.parse::<f64>()) {
        (Ok(value), _) => value,
        // JSON lacks "255." and ".5".
        (_, Ok(number)) if number.is_finite() => number.into(),
        _ => text.into(),
    }
}

/// Reads `NAME=VALUE`s that were cut at every comma.
pub fn definitions(items: &[String]) -> Result<Map<String, Value>> {
    let mut texts: Vec<(&str, String)> = Vec::new();
    for item in items {
        match (item.split_once('='), texts.last_mut()) {
            (Some((name, value)), _) => texts.push((name.trim(), value.trim().into())),
            (None, Some((_, value))) => *value = format!("{value},{item}"),
            (None, None) => {
                let cause = format!("'{item:.80}' gives no value");
                let advice = "Write it as in --define 'latent_dim=2,mean=[0.5,0.4,0.3]'.";
                return Err(Finding::new(Code::InvalidOption, cause, advice).at("--define"));
            }
        }
    }
    Ok(texts
        .into_iter()
        .map(|(name, text)| (name.into(), literal(&text)))
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn definitions_are_read_as_python_writes_them() {
        let typed = "size=2,mean=(0.5,1.0),one=(3,),scale=255.,on=True,F=tf.nn,mode='same'";
        let items: Vec<String> = typed.split(',').map(Into::into).collect();
        let expected = json!({
            "size": 2, "mean": [0.5, 1.0], "one": [3], "scale": 255.0, "on": true,
            "F": "tf.nn", "mode": "same",
        });
        assert_eq!(Value::from(definitions(&items).unwrap()), expected);
    }
}
