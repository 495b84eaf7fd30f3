use pyo3::prelude::*;

#[pymodule(submodule)]
pub mod averaging {}
