//! Keyword arguments, as `unmoor/_options.py` leaves them, to the library's options.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use unmoor::{Input, Options, Target};

use crate::findings::raise;

pub fn extract(given: &Bound<'_, PyDict>) -> PyResult<Options> {
    let mut options = Options::default();
    for (key, value) in given {
        let key: String = key.extract()?;
        set(&mut options, &key, &value).map_err(|error| {
            match error.is_instance_of::<PyTypeError>(given.py()) {
                true => PyTypeError::new_err(format!("option {key}: {}", error.value(given.py()))),
                false => error,
            }
        })?;
    }
    Ok(options)
}

fn set(options: &mut Options, key: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
    macro_rules! same_name {
        ($($field:ident)*) => {
            match key {
                $(stringify!($field) => options.$field = value.extract()?,)*
                _ => return Err(PyTypeError::new_err("there is no such option")),
            }
        };
    }
    match key {
        "inputs" => {
            options.inputs = Input::parse_list(&value.extract::<String>()?).map_err(raise)?
        }
        "to" => {
            options.target = match &*value.extract::<String>()? {
                "onnx" => Target::Onnx,
                "saved-model" => Target::SavedModel,
                "keras" => Target::Keras,
                _ => {
                    return Err(PyTypeError::new_err(
                        "pass 'onnx', 'saved-model' or 'keras'",
                    ));
                }
            }
        }
        _ => same_name!(
            outputs signature tags concrete_function weights select vec_normalize activation check_weights
            frozen_graph opset float16 inputs_as_nchw outputs_as_nchw rename_inputs rename_outputs
            use_graph_names use_default ignore_default custom_ops keep_unknown_ops extra_opsets external_data
        ),
    }
    Ok(())
}
