mod joining;
mod json;
mod walk;

use pyo3::prelude::*;

/// The inner loops of `unmoor._pickling`.
#[pymodule(submodule)]
pub mod pickling {
    #[pymodule_export]
    use super::joining::join;
    #[pymodule_export]
    use super::json::to_json;
    #[pymodule_export]
    use super::walk::{attributes, container, encode, entries, items};
}
