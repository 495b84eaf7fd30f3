use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

/// The CRC-32C of some bytes, going on from that of the bytes before them.
#[pyfunction]
#[pyo3(signature = (data, before = 0))]
pub fn crc32c(py: Python<'_>, data: PyReadonlyArray1<'_, u8>, before: u32) -> PyResult<u32> {
    let data = data.as_slice()?;
    Ok(py.detach(|| ::crc32c::crc32c_append(before, data)))
}
