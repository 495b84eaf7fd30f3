use pyo3::prelude::*;

/// Reads any Keras model into the parts from which `unmoor._upgrade` builds it in Keras 3.
#[pymodule(submodule)]
pub mod upgrade {
    use std::collections::BTreeMap;
    use std::path::PathBuf;

    use numpy::PyArray1;
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;
    use pyo3::types::{PyBytes, PyDict};
    use unmoor_keras::config::lambda;
    use unmoor_ops::python::{Function, Library};

    use crate::findings::to_json;
    use crate::watch::watch;

    /// The values of `--define`, as JSON.
    #[pyfunction]
    fn definitions(items: Vec<String>) -> PyResult<String> {
        let values = lambda::definitions(&items);
        let values = values.map_err(|fault| PyValueError::new_err(fault.cause))?;
        Ok(serde_json::Value::from(values).to_string())
    }

    /// Whether the op table has this function of TensorFlow, which then only computes.
    #[pyfunction]
    fn is_stateless_function(name: &str) -> bool {
        Function::find(Library::TensorFlow, name).is_some_and(|function| function.is_supported())
    }

    #[pyfunction]
    fn read<'py>(
        path: PathBuf,
        data: Option<&[u8]>,
        options: &Bound<'py, PyDict>,
        supplied: BTreeMap<String, bool>,
        release: (u32, u32),
        rewrites: bool,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = options.py();
        let parts = watch(options, |options| {
            unmoor::keras_parts(
                &path,
                data.map(Vec::from),
                options,
                supplied,
                release,
                rewrites,
            )
        })?;
        let members = parts
            .members
            .iter()
            .map(|(name, blob)| (name, PyBytes::new(py, blob)));
        let arrays = parts
            .arrays
            .into_iter()
            .map(|(path, dtype, shape, bytes)| (path, dtype, shape, PyArray1::from_vec(py, bytes)));
        let result = PyDict::new(py);
        result.set_item("members", members.collect::<BTreeMap<_, _>>())?;
        result.set_item("config", parts.config)?;
        result.set_item("arrays", arrays.collect::<Vec<_>>())?;
        result.set_item("owners", parts.owners)?;
        result.set_item("warnings", to_json(&parts.warnings).to_string())?;
        Ok(result)
    }
}
