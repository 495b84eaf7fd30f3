//! The author's own layers and functions. They are named in the config, and supplied when it is
//! loaded.

use serde_json::{Map, Value};
use unmoor_keras::config::{Layer, Provider, function_name};
use unmoor_keras::layers::{ADVICE_ON_FUNCTION, Keras3};
use unmoor_model::{Code, Finding};

use crate::Result;
use crate::objects::{allowed_name, function, policy};
use crate::upgrader::Upgrader;

/// Whether a layer that the file does not tell from Keras's is the author's.
fn is_custom(upgrader: &Upgrader, layer: &Layer) -> bool {
    let is_supplied = upgrader.is_supplied(&layer.class);
    match layer.keras_3() {
        _ if layer.network.is_some() => false,
        None => true,
        Some(Keras3::Same | Keras3::Adjusted(_)) => is_supplied && layer.module.is_none(),
        Some(Keras3::Replaced(_) | Keras3::Gone) => is_supplied,
        Some(Keras3::New) => is_supplied || !upgrader.version.is_keras_3() || !layer.is_supported(),
    }
}

/// Tells the author's layers from Keras's, which an HDF5 file does not.
pub fn mark(upgrader: &Upgrader, model: &mut Layer) {
    model.for_each(&mut |layer| {
        if layer.provider == Provider::Layers && is_custom(upgrader, layer) {
            layer.provider = Provider::User;
            layer.inner.clear();
        }
    });
}

/// Leaves a layer of the author's the config that it was saved with, as far as Keras 3 takes it.
pub fn keep(upgrader: &mut Upgrader, layer: &mut Layer) -> Result<()> {
    layer.weights.as_ref().map_err(Finding::clone)?;
    upgrader.need(&layer.place(), &layer.class);
    let mut config = layer.saved.as_object().cloned().unwrap_or_default();
    config.remove("batch_input_shape");
    config.remove("compile_config");
    if let Some(dtype) = config.get_mut("dtype") {
        *dtype = policy(layer).into();
    }
    if let Some(name) = config.get_mut("name") {
        *name = allowed_name(&layer.name).into();
    }
    if !layer.is_trainable() {
        config.insert("trainable".into(), false.into());
    }
    layer.options = config;
    Ok(())
}

fn lambda_options(name: &str) -> Map<String, Value> {
    Map::from_iter([("function".into(), function(name))])
}

/// The options of a Lambda whose function is supplied under this name, or the refusal if it is not.
pub fn supplied_function(
    upgrader: &Upgrader,
    name: &str,
    cause: &str,
) -> Result<Map<String, Value>> {
    if upgrader.is_supplied(name) {
        return Ok(lambda_options(name));
    }
    Err(Finding::new(
        Code::CustomCode,
        cause,
        advice_to_supply(name),
    ))
}

/// How to give the function of the layer that has this name.
pub fn advice_to_supply(name: &str) -> String {
    format!(
        "Write the function with keras.ops and call unmoor.load_model(path, \
            custom_objects={{{name:?}: function}}). The result can be saved as .keras."
    )
}

/// The importer's refusal of a Lambda, with the way out that an upgrade has.
pub fn with_advice_to_supply(mut refusal: Finding, name: &str) -> Finding {
    if let Some(own) = refusal.advice.strip_suffix(ADVICE_ON_FUNCTION) {
        refusal.advice = format!("{own}{}", advice_to_supply(name));
    }
    refusal
}

/// The name of a Lambda's function, if the file has that and not its bytecode.
pub fn named_function(layer: &Layer) -> Option<&str> {
    let kind = layer.option("function_type");
    if kind.is_some_and(|kind| kind != "function") {
        return None;
    }
    function_name(layer.option("function")?).filter(|&name| name != "<lambda>")
}

/// Leaves a Lambda only the name of its function. Bytecode is never passed on.
pub fn name_lambda(upgrader: &mut Upgrader, layer: &mut Layer) -> Result<()> {
    let mut options = match named_function(layer) {
        Some(name) if !upgrader.is_supplied(&layer.name) => {
            upgrader.need(&layer.place(), name);
            lambda_options(name)
        }
        _ => {
            let cause = "this Lambda's function is stored as Python bytecode, and unmoor cannot \
                replace it with Keras ops at this place in the model";
            supplied_function(upgrader, &layer.name, cause)?
        }
    };
    if let Some(Value::Array(shape)) = layer.option("output_shape")
        && shape.iter().all(|size| size.is_null() || size.is_i64())
    {
        options.insert("output_shape".into(), shape.clone().into());
    }
    for key in ["arguments", "trainable", "dtype", "name"] {
        options.extend(layer.options.remove_entry(key));
    }
    layer.options = options;
    Ok(())
}
