//! What global names and the modules behind them mean.

mod backend;
mod builtins;
mod keras;
mod math;
mod native;
mod numpy;
mod tensorflow;

use serde_json::Value as Json;

use crate::machine::{Arguments, Machine, Modules, Object};
use crate::{Result, Setting, refusal};

/// The global names that are taken at their usual meaning.
const CONVENTIONS: [(&str, &str); 11] = [
    ("K", "keras.backend"),
    ("backend", "keras.backend"),
    ("imagenet_utils", "keras.applications.imagenet_utils"),
    ("keras", "keras"),
    ("math", "math"),
    ("np", "numpy"),
    ("numpy", "numpy"),
    ("ops", "keras.ops"),
    ("tensorflow", "tensorflow"),
    ("tf", "tensorflow"),
    ("tf_keras", "keras"),
];

/// Other paths of the same modules.
const ALIASES: [(&str, &str); 16] = [
    ("tensorflow._api.v1", "tensorflow.compat.v1"),
    ("tensorflow._api.v2", "tensorflow.compat.v2"),
    ("keras._tf_keras.keras", "keras"),
    ("keras._v2.keras", "keras"),
    ("keras.api", "keras"),
    ("tensorflow.keras", "keras"),
    ("tensorflow.python.keras", "keras"),
    ("tensorflow.compat.v1.keras", "keras"),
    ("tensorflow.compat.v2.keras", "keras"),
    ("keras.src", "keras"),
    ("keras_applications", "keras.applications"),
    ("keras.backend.tensorflow_backend", "keras.backend"),
    ("keras.backend.tf", "tensorflow"),
    ("keras.backend.np", "numpy"),
    ("numpy.math", "math"),
    ("__builtin__", "builtins"),
];

/// The usual path for a dotted one, which may start with a conventional name.
fn usual_path(path: &str) -> String {
    let mut usual = String::new();
    for step in path.split('.') {
        let convention = CONVENTIONS.iter().find(|(name, _)| *name == step);
        usual = match convention {
            _ if !usual.is_empty() => format!("{usual}.{step}"),
            Some((_, module)) => (*module).into(),
            None => step.into(),
        };
        if let Some((_, module)) = ALIASES.iter().find(|(alias, _)| *alias == usual) {
            usual = (*module).into();
        }
    }
    usual
}

fn is_module(path: &str) -> bool {
    let usual = usual_path(path);
    matches!(
        usual.split('.').next(),
        Some("keras" | "math" | "numpy" | "tensorflow")
    )
}

/// Whether code can use a global name without being told what it means.
pub fn is_known_global(setting: &Setting, name: &str) -> bool {
    setting.definition(name).is_some()
        || CONVENTIONS.iter().any(|(own, _)| *own == name)
        || builtins::has(name)
}

/// A value that the user has defined. A text that is a module's path means that module.
pub fn defined(m: &mut Machine, json: &Json) -> Result<Object> {
    match json.as_str() {
        Some(path) if is_module(path) => Libraries.member(m, path),
        _ => Ok(m.heap.stored(json)),
    }
}

/// The dotted path of a library's function, given the module in which its source lies.
pub fn path_of_function(module: &str, name: &str) -> Option<String> {
    let module = usual_path(module);
    let steps: Vec<&str> = module.split('.').collect();
    match steps[..] {
        ["keras", "backend", ..] | ["keras", "legacy", "backend"] => {
            Some(format!("keras.backend.{name}"))
        }
        ["keras", "ops", "image"] => Some(format!("keras.ops.image.{name}")),
        ["keras", family @ ("ops" | "activations"), ..] => Some(format!("keras.{family}.{name}")),
        ["keras", "applications", _] => Some(format!("{module}.{name}")),
        ["tensorflow", .., file] => Some(tensorflow::path_of_function(file, name)),
        _ => None,
    }
}

/// TensorFlow, Keras, NumPy, `math` and Python's own functions, as far as they compute.
pub struct Libraries;

impl Modules for Libraries {
    fn global(&self, m: &mut Machine, name: &str) -> Result<Object> {
        if let Some(json) = m.setting.definition(name) {
            return defined(m, json);
        }
        match name {
            // In Python 2 these are globals.
            "True" | "False" => Ok(Object::Bool(name == "True")),
            "None" => Ok(Object::None),
            "Ellipsis" => Ok(Object::Ellipsis),
            _ if builtins::has(name) => Ok(m.heap.name(&format!("builtins.{name}"))),
            _ if is_module(name) => self.member(m, name),
            _ => Err(refusal(format!("uses the global name '{name}'"))),
        }
    }

    fn member(&self, m: &mut Machine, path: &str) -> Result<Object> {
        if path.len() > 200 {
            return Err(refusal("uses a name that is too long"));
        }
        let path = usual_path(path);
        let (module, name) = path.rsplit_once('.').unwrap_or(("", &path));
        let constant = match module.split('.').next() {
            Some("tensorflow") => tensorflow::constant(m, module, name),
            Some("numpy" | "math") => math::constant(name),
            _ => None,
        };
        Ok(constant.unwrap_or_else(|| m.heap.name(&path)))
    }

    fn call(&self, m: &mut Machine, path: &str, arguments: Arguments) -> Result<Object> {
        match path.split_once('.') {
            Some(("builtins", name)) => native::call(m, builtins::MODULE, name, arguments),
            Some(("math", name)) => native::call(m, math::MODULE, name, arguments),
            Some(("numpy", name)) => numpy::call(m, name, arguments),
            Some(("tensorflow", name)) => tensorflow::call(m, name, arguments),
            Some(("keras", name)) => keras::call(m, name, arguments),
            _ => Err(refusal(format!("uses {path}, which unmoor does not know"))),
        }
    }
}
