use pyo3::prelude::*;

/// The library and the command, on model files. Results come as JSON.
#[pymodule(submodule)]
pub mod files {
    use std::ffi::OsString;
    use std::path::PathBuf;
    use std::sync::Arc;

    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;
    use pyo3::types::{PyBytes, PyDict};
    use serde_json::json;
    use unmoor_graph::Blob;

    use crate::findings::to_json;
    use crate::watch::watch;

    /// An open model, until it is closed. A call that is running keeps it open to its end.
    #[pyclass]
    struct OpenModel(Option<Arc<unmoor::OpenModel>>);

    #[pymethods]
    impl OpenModel {
        #[staticmethod]
        fn from_path(path: PathBuf, options: &Bound<'_, PyDict>) -> PyResult<Self> {
            let model = watch(options, |options| {
                unmoor::OpenModel::from_path(path, options)
            })?;
            Ok(Self(Some(model.into())))
        }

        #[staticmethod]
        fn from_bytes(bytes: &[u8], options: &Bound<'_, PyDict>) -> PyResult<Self> {
            let model = watch(options, |options| {
                unmoor::OpenModel::from_bytes(bytes, options)
            })?;
            Ok(Self(Some(model.into())))
        }

        fn close(&mut self) {
            self.0 = None;
        }
    }

    enum Model {
        Open(Arc<unmoor::OpenModel>),
        At(PathBuf),
    }

    impl Model {
        fn of(model: &Bound<'_, PyAny>) -> PyResult<Self> {
            let Ok(open) = model.cast::<OpenModel>() else {
                return Ok(Self::At(model.extract()?));
            };
            match &open.borrow().0 {
                Some(model) => Ok(Self::Open(model.clone())),
                None => Err(PyValueError::new_err("this model is closed")),
            }
        }
    }

    #[pyfunction]
    fn convert(
        model: &Bound<'_, PyAny>,
        output: PathBuf,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<Written> {
        let model = Model::of(model)?;
        let converted = watch(options, |options| match model {
            Model::Open(model) => model.convert(output, options),
            Model::At(path) => unmoor::convert(path, output, options),
        })?;
        Ok(to_python(converted))
    }

    #[pyfunction]
    fn inspect(model: &Bound<'_, PyAny>, options: &Bound<'_, PyDict>) -> PyResult<String> {
        let model = Model::of(model)?;
        let report = watch(options, |options| match model {
            Model::Open(model) => model.inspect(options),
            Model::At(path) => unmoor::inspect(path, options),
        })?;
        Ok(report_to_json(&report))
    }

    /// The result of a conversion as JSON, and its files.
    type Written = (String, Vec<PathBuf>);

    fn to_python(converted: unmoor::Converted) -> Written {
        let result = json!({
            "inputs": converted.inputs,
            "outputs": converted.outputs,
            "opset": converted.opset,
            "warnings": to_json(&converted.warnings),
        });
        (result.to_string(), converted.files)
    }

    fn report_to_json(report: &unmoor::Report) -> String {
        let mut result = json!(report);
        result["findings"] = to_json(&report.findings);
        result.to_string()
    }

    /// The path of a model, its name in an archive, and its result or else its findings.
    type Outcome<T> = (PathBuf, Option<String>, Option<T>, String);

    fn outcomes<T, R>(all: Vec<unmoor::Outcome<T>>, spell: impl Fn(T) -> R) -> Vec<Outcome<R>> {
        let one = |outcome: unmoor::Outcome<T>| {
            let refusal = outcome.result.as_ref().err();
            let findings = to_json(refusal.map_or(&[], unmoor::Error::findings)).to_string();
            (
                outcome.model,
                outcome.select,
                outcome.result.ok().map(&spell),
                findings,
            )
        };
        all.into_iter().map(one).collect()
    }

    #[pyfunction]
    fn convert_all(
        paths: Vec<PathBuf>,
        folder: PathBuf,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<Vec<Outcome<Written>>> {
        let all = watch(options, |options| {
            unmoor::convert_all(&paths, folder, options)
        })?;
        Ok(outcomes(all, to_python))
    }

    #[pyfunction]
    fn inspect_all(
        paths: Vec<PathBuf>,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<Vec<Outcome<String>>> {
        let all = watch(options, |options| unmoor::inspect_all(&paths, options))?;
        Ok(outcomes(all, |report| report_to_json(&report)))
    }

    #[pyfunction]
    fn packed_files<'py>(
        path: PathBuf,
        options: &Bound<'py, PyDict>,
    ) -> PyResult<Vec<(String, Bound<'py, PyBytes>)>> {
        let files = watch(options, |options| {
            unmoor::OpenModel::from_path(path, options)?.packed_files(options)
        })?;
        let copy = |(name, blob): (String, Blob)| (name, PyBytes::new(options.py(), &blob));
        Ok(files.into_iter().map(copy).collect())
    }

    #[pyfunction]
    fn option_forms() -> Vec<(&'static str, &'static str)> {
        crate::options::forms()
    }

    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>, python: PathBuf) -> u8 {
        py.detach(|| unmoor_cli::main(arguments, Some(&python)))
    }
}
