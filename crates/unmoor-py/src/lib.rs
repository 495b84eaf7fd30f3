//! `unmoor._core`: thin bindings. Each submodule has its stub in `python/unmoor/_core`.

mod averaging;
mod checksum;
mod files;
mod findings;
mod options;
mod pickling;
mod upgrade;
mod watch;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_wrapped(pyo3::wrap_pymodule!(averaging::averaging))?;
    module.add_wrapped(pyo3::wrap_pymodule!(files::files))?;
    module.add_wrapped(pyo3::wrap_pymodule!(pickling::pickling))?;
    module.add_wrapped(pyo3::wrap_pymodule!(upgrade::upgrade))?;
    module.add_function(wrap_pyfunction!(checksum::crc32c, module)?)
}
