use pyo3::prelude::*;
use serde_json::{Value, json};
use unmoor_options::in_keywords;

/// Findings as Python's callers read them, with keywords in place of flags.
pub fn to_json(findings: &[unmoor::Finding]) -> Value {
    let mut respelt: Vec<_> = findings.iter().cloned().map(in_keywords).collect();
    // The Rust library lacks this option, so it has no declaration.
    for finding in &mut respelt {
        let keywords = "code='FILE.py' or custom_objects={...}";
        finding.advice = finding.advice.replace("--code FILE.py", keywords);
    }
    json!(respelt)
}

/// The `unmoor.Error` that holds these findings.
pub fn raise(error: unmoor::Error) -> PyErr {
    let findings = to_json(error.findings()).to_string();
    Python::attach(|py| {
        let made = py
            .import("unmoor._findings")
            .and_then(|module| module.call_method1("error_from_json", (findings,)));
        match made {
            Ok(error) => PyErr::from_value(error),
            Err(failure) => failure,
        }
    })
}
