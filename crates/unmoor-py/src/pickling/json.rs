//! JSON as Python's `json` reads it, written several times as fast.

use std::ops::Range;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// What lies deeper is left to `json`, which watches the stack.
const MAX_DEPTH: usize = 64;

/// `otherwise` spells the rest: NaN, long integers, text beyond ASCII, subclasses and keys that are
/// not text.
#[pyfunction]
pub fn to_json<'py>(
    value: &Bound<'py, PyAny>,
    otherwise: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyBytes>> {
    let mut writer = Writer {
        text: Vec::new(),
        strings: FxHashMap::default(),
        otherwise,
    };
    writer.value(value, 0)?;
    Ok(PyBytes::new(value.py(), &writer.text))
}

struct Writer<'a, 'py> {
    text: Vec<u8>,
    /// Where each was first written, by its address. Most are tags and names that come again and
    /// again.
    strings: FxHashMap<usize, Range<usize>>,
    otherwise: &'a Bound<'py, PyAny>,
}

impl<'py> Writer<'_, 'py> {
    fn value(&mut self, value: &Bound<'py, PyAny>, depth: usize) -> PyResult<()> {
        if depth > MAX_DEPTH || !self.usual(value, depth)? {
            self.text.extend(
                self.otherwise
                    .call1((value,))?
                    .extract::<String>()?
                    .as_bytes(),
            );
        }
        Ok(())
    }

    /// Whether it could write the value.
    fn usual(&mut self, value: &Bound<'py, PyAny>, depth: usize) -> PyResult<bool> {
        Ok(if let Ok(text) = value.cast_exact::<PyString>() {
            self.string(text)
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.array(list.iter(), depth)?
        } else if value.is_exact_instance_of::<PyInt>() {
            value.extract::<i64>().is_ok_and(|number| self.atom(number))
        } else if value.is_none() {
            self.atom(())
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.atom(flag.is_true())
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            dict.iter()
                .all(|(key, _)| key.is_exact_instance_of::<PyString>())
                && self.object(dict, depth)?
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            number.value().is_finite() && self.atom(number.value())
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.array(tuple.iter(), depth)?
        } else {
            false
        })
    }

    fn string(&mut self, string: &Bound<'py, PyString>) -> bool {
        let address = string.as_ptr().addr();
        let start = self.text.len();
        if let Some(written) = self.strings.get(&address) {
            self.text.extend_from_within(written.clone());
        } else if string
            .to_cow()
            .is_ok_and(|string| string.is_ascii() && self.atom(string))
        {
            self.strings.insert(address, start..self.text.len());
        }
        self.text.len() > start
    }

    fn atom(&mut self, atom: impl Serialize) -> bool {
        serde_json::to_writer(&mut self.text, &atom).is_ok()
    }

    fn array(
        &mut self,
        items: impl Iterator<Item = Bound<'py, PyAny>>,
        depth: usize,
    ) -> PyResult<bool> {
        self.text.push(b'[');
        for (at, item) in items.enumerate() {
            if at > 0 {
                self.text.push(b',');
            }
            self.value(&item, depth + 1)?;
        }
        self.text.push(b']');
        Ok(true)
    }

    fn object(&mut self, dict: &Bound<'py, PyDict>, depth: usize) -> PyResult<bool> {
        self.text.push(b'{');
        for (at, (key, item)) in dict.iter().enumerate() {
            if at > 0 {
                self.text.push(b',');
            }
            self.value(&key, depth)?;
            self.text.push(b':');
            self.value(&item, depth + 1)?;
        }
        self.text.push(b'}');
        Ok(true)
    }
}
