use pyo3::prelude::*;

/// The library and the command, on model files. Results come as JSON.
#[pymodule(submodule)]
pub mod files {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;
    use pyo3::types::PyDict;
    use serde_json::json;

    use crate::findings::raise;
    use crate::options::extract;

    fn to_json(converted: &unmoor::Converted) -> String {
        let unmoor::Converted {
            inputs,
            outputs,
            opset,
            warnings,
            ..
        } = converted;
        json!({"inputs": inputs, "outputs": outputs, "opset": opset, "warnings": warnings})
            .to_string()
    }

    #[pyfunction]
    fn convert(
        model: PathBuf,
        output: PathBuf,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<(String, Vec<PathBuf>)> {
        let (py, options) = (options.py(), extract(options)?);
        let converted = py
            .detach(|| unmoor::convert(model, output, &options))
            .map_err(raise)?;
        Ok((to_json(&converted), converted.files))
    }

    #[pyfunction]
    fn inspect(model: PathBuf, options: &Bound<'_, PyDict>) -> PyResult<String> {
        let (py, options) = (options.py(), extract(options)?);
        Ok(json!(
            py.detach(|| unmoor::inspect(model, &options))
                .map_err(raise)?
        )
        .to_string())
    }

    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>, python: PathBuf) -> u8 {
        py.detach(|| unmoor_cli::main(arguments, Some(&python)))
    }
}
