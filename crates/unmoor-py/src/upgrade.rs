use pyo3::prelude::*;

/// Reads any Keras model into the parts from which `unmoor._upgrade` builds it in Keras 3.
#[pymodule(submodule)]
pub mod upgrade {
    use std::collections::BTreeMap;
    use std::path::PathBuf;

    use numpy::PyArray1;
    use pyo3::prelude::*;
    use pyo3::types::{PyBytes, PyDict};

    use crate::findings::to_json;
    use crate::watch::watch;

    #[pyfunction]
    fn read<'py>(
        path: PathBuf,
        data: Option<&[u8]>,
        options: &Bound<'py, PyDict>,
        supplied: BTreeMap<String, bool>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = options.py();
        let parts = watch(options, |options| {
            unmoor::keras_parts(&path, data.map(Vec::from), options, supplied)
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
