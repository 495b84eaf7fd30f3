//! Many arrays as one `bytes`.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use numpy::PyReadonlyArray1;
use pyo3::ffi;
use pyo3::prelude::*;

/// What `b"".join` gives. That spends most of its time on page faults, which huge pages spare.
#[pyfunction]
pub fn join<'py>(
    py: Python<'py>,
    arrays: Vec<PyReadonlyArray1<'py, u8>>,
) -> PyResult<Bound<'py, PyAny>> {
    let pieces = arrays
        .iter()
        .map(|array| array.as_slice())
        .collect::<Result<Vec<_>, _>>()?;
    let length = pieces.iter().map(|piece| piece.len()).sum::<usize>();
    // SAFETY: Given no source, Python makes `length` bytes for its caller to fill. They are, before
    // it returns.
    let (joined, mut room) = unsafe {
        let joined = ffi::PyBytes_FromStringAndSize(ptr::null(), length.try_into()?);
        let joined = Bound::from_owned_ptr_or_err(py, joined)?;
        let start = ffi::PyBytes_AsString(joined.as_ptr()).cast::<MaybeUninit<u8>>();
        (joined, slice::from_raw_parts_mut(start, length))
    };
    #[cfg(target_os = "linux")]
    ask_for_huge_pages(room);
    py.detach(|| {
        for piece in pieces {
            let part = room
                .split_off_mut(..piece.len())
                .expect("there is room for all");
            // SAFETY: The two have the same length, and `part` is new memory.
            unsafe {
                ptr::copy_nonoverlapping(piece.as_ptr(), part.as_mut_ptr().cast(), piece.len())
            };
        }
    });
    Ok(joined)
}

#[cfg(target_os = "linux")]
fn ask_for_huge_pages(room: &mut [MaybeUninit<u8>]) {
    const HUGE_PAGE: usize = 2 << 20;
    let first = room.as_ptr().align_offset(HUGE_PAGE).min(room.len());
    let start = room[first..].as_mut_ptr();
    let length = (room.len() - first) / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: The range lies within `room`, and the advice changes no content. A refusal only costs
    // time.
    let _ = unsafe { rustix::mm::madvise(start.cast(), length, rustix::mm::Advice::LinuxHugepage) };
}
