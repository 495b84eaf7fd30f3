use pyo3::prelude::*;

#[pymodule(submodule)]
pub mod averaging {
    use std::sync::Mutex;

    use numpy::{PyReadonlyArrayDyn, PyReadwriteArrayDyn, PyUntypedArrayMethods};
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;
    use unmoor_average::{Output, Tensor, Values, WeightedMean};

    #[derive(FromPyObject)]
    enum Array<'py> {
        F32(PyReadonlyArrayDyn<'py, f32>),
        F64(PyReadonlyArrayDyn<'py, f64>),
    }

    #[derive(FromPyObject)]
    enum Room<'py> {
        F32(PyReadwriteArrayDyn<'py, f32>),
        F64(PyReadwriteArrayDyn<'py, f64>),
    }

    /// The sums of a weighted mean, until `finish` takes them. All arrays are in C order.
    #[pyclass(frozen)]
    struct Sums(Mutex<Option<WeightedMean>>);

    #[pymethods]
    impl Sums {
        #[new]
        fn new(shapes: Vec<Vec<usize>>) -> Self {
            Self(Mutex::new(Some(WeightedMean::new(shapes))))
        }

        /// Adds an update, or says why not.
        fn add(
            &self,
            py: Python<'_>,
            update: Vec<Array<'_>>,
            weight: f64,
        ) -> PyResult<Option<String>> {
            let tensors = update.iter().map(|array| match array {
                Array::F32(array) => Ok(Tensor {
                    shape: array.shape(),
                    values: Values::F32(array.as_slice()?),
                }),
                Array::F64(array) => Ok(Tensor {
                    shape: array.shape(),
                    values: Values::F64(array.as_slice()?),
                }),
            });
            let tensors = tensors.collect::<PyResult<Vec<_>>>()?;
            let added = py.detach(|| Some(self.0.lock().ok()?.as_mut()?.add(&tensors, weight)));
            Ok(added
                .ok_or_else(finished)?
                .err()
                .map(|rejected| rejected.to_string()))
        }

        /// Writes the mean, if there was any update.
        fn finish(&self, py: Python<'_>, mut means: Vec<Room<'_>>) -> PyResult<bool> {
            let outputs = means.iter_mut().map(|room| match room {
                Room::F32(array) => Ok(Output::F32(array.as_slice_mut()?)),
                Room::F64(array) => Ok(Output::F64(array.as_slice_mut()?)),
            });
            let outputs = outputs.collect::<PyResult<Vec<_>>>()?;
            py.detach(|| Some(self.0.lock().ok()?.take()?.finish(outputs)))
                .ok_or_else(finished)
        }
    }

    fn finished() -> PyErr {
        PyValueError::new_err("this mean is finished and cannot be used again; make a new one")
    }
}
