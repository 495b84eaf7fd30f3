use pyo3::prelude::*;

/// The `unmoor.Error` that holds these findings.
pub fn raise(error: unmoor::Error) -> PyErr {
    Python::attach(|py| {
        let made = py.import("unmoor._findings").and_then(|module| {
            module.call_method1(
                "error_from_json",
                (serde_json::json!(error.findings()).to_string(),),
            )
        });
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}
