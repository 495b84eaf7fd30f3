//! The part of `ValueEncoder` that every value passes: atoms, references to what was met before,
//! and containers.
//!
//! All state is the Python encoder's, and so is the handler of every other type.

use std::cell::Cell;

use pyo3::exceptions::PyRecursionError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PySet, PyString, PyTuple, PyType};

pyo3::import_exception!(unmoor._pickling.errors, Uncarriable);

/// The decoder takes three of Python's 1,000 frames for each level.
const MAX_DEPTH: usize = 250;

thread_local! {
    // It spans the calls that lead through Python and back.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

type Object<'py> = Bound<'py, PyAny>;

/// One value.
#[pyfunction]
pub fn encode<'py>(encoder: &Object<'py>, value: &Object<'py>) -> PyResult<Object<'py>> {
    Walk::of(encoder)?.encode(value)
}

/// A list of values.
#[pyfunction]
pub fn items<'py>(encoder: &Object<'py>, values: &Object<'py>) -> PyResult<Bound<'py, PyList>> {
    Walk::of(encoder)?.append_items(PyList::empty(encoder.py()), values)
}

/// Pairs, as a list of keys and values in turn.
#[pyfunction]
pub fn entries<'py>(encoder: &Object<'py>, pairs: &Object<'py>) -> PyResult<Bound<'py, PyList>> {
    Walk::of(encoder)?.entries(pairs)
}

/// A list, set or dict, or an object of a subclass of `base`.
#[pyfunction]
pub fn container<'py>(
    encoder: &Object<'py>,
    value: &Object<'py>,
    base: &Bound<'py, PyType>,
) -> PyResult<Object<'py>> {
    Walk::of(encoder)?.container(value, base)
}

/// Values by name. For those of an `owner`, the encoder is told each name, and may excuse a fault.
#[pyfunction]
#[pyo3(signature = (encoder, state, owner = None))]
pub fn attributes<'py>(
    encoder: &Object<'py>,
    state: &Bound<'py, PyDict>,
    owner: Option<&Object<'py>>,
) -> PyResult<Bound<'py, PyDict>> {
    Walk::of(encoder)?.attributes(state, owner)
}

struct Walk<'a, 'py> {
    py: Python<'py>,
    encoder: &'a Object<'py>,
    numbers: Bound<'py, PyDict>,
    globals: Bound<'py, PyDict>,
    memo: Bound<'py, PyDict>,
    aliases: Option<Bound<'py, PyDict>>,
    handlers: Bound<'py, PyDict>,
}

impl<'a, 'py> Walk<'a, 'py> {
    fn of(encoder: &'a Object<'py>) -> PyResult<Self> {
        let py = encoder.py();
        let table = |name| Ok::<_, PyErr>(encoder.getattr(name)?.cast_into::<PyDict>()?);
        Ok(Self {
            py,
            encoder,
            numbers: table(intern!(py, "_numbers"))?,
            globals: table(intern!(py, "_globals"))?,
            memo: table(intern!(py, "_memo"))?,
            aliases: Some(table(intern!(py, "_aliases"))?).filter(|aliases| !aliases.is_empty()),
            handlers: table(intern!(py, "_handlers"))?,
        })
    }

    fn stays_as_it_is(&self, value: &Object<'py>) -> PyResult<bool> {
        if value.is_exact_instance_of::<PyString>() || value.is_exact_instance_of::<PyInt>() {
            return self
                .aliases
                .as_ref()
                .map_or(Ok(true), |aliases| Ok(!aliases.contains(value)?));
        }
        Ok(value.is_none()
            || value.is_exact_instance_of::<PyBool>()
            || value.is_exact_instance_of::<PyFloat>())
    }

    fn encode(&self, value: &Object<'py>) -> PyResult<Object<'py>> {
        if self.stays_as_it_is(value)? {
            return Ok(value.clone());
        }
        let address = self.address(value);
        if let Some(number) = self.numbers.get_item(&address)? {
            self.encoder
                .getattr(intern!(self.py, "_referred"))?
                .cast::<PySet>()?
                .add(&number)?;
            return self.list([intern!(self.py, "member").as_any(), &number]);
        }
        if let Some(named) = self.globals.get_item(&address)? {
            return named.get_item(1);
        }
        if let Some(remembered) = self.memo.get_item(&address)? {
            return self.list([intern!(self.py, "again").as_any(), &remembered.get_item(0)?]);
        }
        let depth = DEPTH.get();
        if depth == MAX_DEPTH {
            return Err(PyRecursionError::new_err(()));
        }
        DEPTH.set(depth + 1);
        let encoded = self.encode_new(value);
        DEPTH.set(depth);
        encoded
    }

    fn encode_new(&self, value: &Object<'py>) -> PyResult<Object<'py>> {
        if value.is_exact_instance_of::<PyTuple>() {
            let tagged = PyList::new(self.py, [intern!(self.py, "tuple")])?;
            return Ok(self.append_items(tagged, value)?.into_any());
        }
        let class = value.get_type();
        let handler = match self.handlers.get_item(&class)? {
            Some(handler) => handler,
            None => {
                let handler = self
                    .encoder
                    .call_method1(intern!(self.py, "_handler"), (&class,))?;
                self.handlers.set_item(&class, &handler)?;
                handler
            }
        };
        // In the place of a handler, a container has its base.
        handler.cast::<PyType>().map_or_else(
            |_| handler.call1((value,)),
            |base| self.container(value, base),
        )
    }

    fn container(&self, value: &Object<'py>, base: &Bound<'py, PyType>) -> PyResult<Object<'py>> {
        let number = PyInt::new(self.py, self.memo.len()).into_any();
        self.memo.set_item(self.address(value), (&number, value))?;
        let tag = base.name()?.into_any();
        let class = value.get_type().into_any();
        if class.is(base) && value.is_empty()? {
            return self.list([&tag, &number]);
        }
        let items = if value.is_instance_of::<PyDict>() {
            self.entries(&value.call_method0(intern!(self.py, "items"))?)?
        } else if value.is_instance_of::<PySet>() {
            let ordered = self
                .encoder
                .call_method1(intern!(self.py, "_ordered"), (value,))?;
            self.append_items(PyList::empty(self.py), &ordered)?
        } else {
            self.append_items(PyList::empty(self.py), value)?
        };
        if class.is(base) {
            return self.list([&tag, &number, &items]);
        }
        let class = self.encode(&class)?;
        let attributes =
            self.attributes(value.getattr(intern!(self.py, "__dict__"))?.cast()?, None)?;
        self.list([&tag, &number, &items, &class, &attributes])
    }

    fn append_items(
        &self,
        list: Bound<'py, PyList>,
        values: &Object<'py>,
    ) -> PyResult<Bound<'py, PyList>> {
        for (at, item) in values.try_iter()?.enumerate() {
            list.append(
                self.encode(&item?)
                    .map_err(|error| self.inside(error, || Ok(format!("[{at}]"))))?,
            )?;
        }
        Ok(list)
    }

    fn entries(&self, pairs: &Object<'py>) -> PyResult<Bound<'py, PyList>> {
        let list = PyList::empty(self.py);
        for pair in pairs.try_iter()? {
            let pair = pair?;
            let key = pair.get_item(0)?;
            let blame = |error| self.inside(error, || Ok(format!("[{}]", key.repr()?)));
            list.append(self.encode(&key).map_err(blame)?)?;
            list.append(self.encode(&pair.get_item(1)?).map_err(blame)?)?;
        }
        Ok(list)
    }

    fn attributes(
        &self,
        state: &Bound<'py, PyDict>,
        owner: Option<&Object<'py>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        // Only values are replaced, and no handler can reach the copy.
        let encoded = state.copy()?;
        for (name, value) in encoded.iter() {
            if self.stays_as_it_is(&value)? {
                continue;
            }
            if owner.is_some() {
                self.encoder
                    .setattr(intern!(self.py, "_attribute"), &name)?;
            }
            let result = self.encode(&value).or_else(|error| match owner {
                Some(owner) if error.is_instance_of::<Uncarriable>(self.py) => self
                    .encoder
                    .call_method1("_excuse", (error, owner, &name, &value)),
                _ => Err(error),
            });
            encoded.set_item(
                &name,
                result.map_err(|error| self.inside(error, || Ok(format!(".{name}"))))?,
            )?;
        }
        Ok(encoded)
    }

    /// Adds a step to the way to a value that cannot be carried.
    fn inside(&self, error: PyErr, step: impl FnOnce() -> PyResult<String>) -> PyErr {
        if !error.is_instance_of::<Uncarriable>(self.py) {
            return error;
        }
        step()
            .and_then(|step| error.value(self.py).call_method1("inside", (step,)))
            .err()
            .unwrap_or(error)
    }

    /// What `id` gives.
    fn address(&self, value: &Object<'py>) -> Bound<'py, PyInt> {
        PyInt::new(self.py, value.as_ptr().addr())
    }

    fn list<const N: usize>(&self, items: [&Object<'py>; N]) -> PyResult<Object<'py>> {
        Ok(PyList::new(self.py, items)?.into_any())
    }
}
