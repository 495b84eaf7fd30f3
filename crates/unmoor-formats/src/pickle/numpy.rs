//! NumPy's arrays and scalars, as NumPy, dill and joblib pickle them.

use unmoor_graph::{DType, Tensor, element_count};

use super::{Node, Value};
use crate::numpy_layout::{Element, Layout, MAX_RANK};

/// An array whose elements have not been looked at.
pub(super) struct Array<'p> {
    dtype: Value<'p>,
    shape: Vec<usize>,
    column_major: bool,
    elements: Value<'p>,
}

/// What joblib writes into the stream after an object.
pub(super) enum Trailer {
    None,
    Elements { padded: bool, length: u64 },
    Pickle,
}

impl<'p> Value<'p> {
    fn shape(self) -> Option<Vec<usize>> {
        let size = |size: Value| match size.node() {
            Node::Int(_) => size.size(),
            _ => None,
        };
        self.items()
            .filter(|sizes| sizes.len() <= MAX_RANK)?
            .map(size)
            .collect()
    }

    /// The element that a `numpy.dtype` describes.
    fn element(self) -> Option<Element> {
        let order = self
            .state()
            .and_then(|state| state.item(1)?.name())
            .unwrap_or("|");
        Element::parse(&format!("{order}{}", self.argument(0)?.name()?))
    }

    /// The type that a `numpy.dtype` stands for.
    pub fn dtype(self) -> Option<DType> {
        self.element()?.dtype()
    }

    fn is_joblib_array(self) -> bool {
        self.class()
            .is_some_and(|class| class.ends_with("joblib.numpy_pickle.NumpyArrayWrapper"))
            && self
                .entries()
                .is_some_and(|attributes| attributes.len() <= 16)
    }

    pub(super) fn joblib_trailer(self) -> Result<Trailer, &'static str> {
        const HAS_OBJECTS: usize = 1;
        let trailer = || {
            let dtype = self.get("dtype")?;
            // NumPy 1 writes the flags as a signed byte.
            let flags = dtype
                .state()
                .and_then(|state| state.item(7)?.number())
                .unwrap_or(0.0);
            if flags as i64 as usize & HAS_OBJECTS != 0 {
                return Some(Trailer::Pickle);
            }
            let length =
                element_count(&self.get("shape")?.shape()?)?.checked_mul(dtype.element()?.width)?;
            let padded = self
                .get("numpy_array_alignment_bytes")
                .is_some_and(|bytes| !bytes.is_none());
            Some(Trailer::Elements {
                padded,
                length: length as u64,
            })
        };
        if !self.is_joblib_array() {
            return Ok(Trailer::None);
        }
        trailer().ok_or("joblib's description of an array is malformed")
    }

    pub(super) fn array(self) -> Option<Array<'p>> {
        let (dtype, shape, order, elements) = match &*self.class_name()? {
            "scalar" => {
                let dtype = self.argument(0)?;
                let elements = self.argument(1)?;
                return Some(Array {
                    dtype,
                    shape: Vec::new(),
                    column_major: false,
                    elements,
                });
            }
            "_frombuffer" => (
                self.argument(1)?,
                self.argument(2)?,
                self.argument(3)?,
                self.argument(0)?,
            ),
            name @ ("_reconstruct" | "_create_array") => {
                let state = if name == "_reconstruct" {
                    self.state()?
                } else {
                    self.argument(2)?
                };
                (
                    state.item(2)?,
                    state.item(1)?,
                    state.item(3)?,
                    state.item(4)?,
                )
            }
            _ if self.is_joblib_array() => (
                self.get("dtype")?,
                self.get("shape")?,
                self.get("order")?,
                self.at(self.object()?.raw?),
            ),
            _ => return None,
        };
        let column_major = match (order.node(), order.name()) {
            (Node::Bool(true) | Node::Int(1), _) | (_, Some("F")) => true,
            (Node::Bool(false) | Node::Int(0), _) | (_, Some("C")) => false,
            _ => return None,
        };
        Some(Array {
            dtype,
            shape: shape.shape()?,
            column_major,
            elements,
        })
    }

    pub(super) fn numpy_scalar(self) -> Option<f64> {
        let Array { dtype, shape, .. } = self.array()?;
        if !shape.is_empty() || dtype.dtype()? == DType::Str {
            return None;
        }
        let tensor = self.tensor()?;
        (tensor.dtype() != DType::Str).then(|| tensor.floats()[0])
    }

    /// Its elements, if it is a NumPy array or scalar of numbers or strings. Numbers are not
    /// copied.
    pub fn tensor(self) -> Option<Tensor> {
        let Array {
            dtype,
            shape,
            column_major,
            elements,
        } = self.array()?;
        let count = element_count(&shape)?;
        let Some(objects) = elements.items().filter(|objects| objects.len() == count) else {
            let element = dtype.element()?;
            let bytes = elements.bytes(count.checked_mul(element.width)?)?;
            return Layout {
                element,
                shape,
                column_major,
            }
            .tensor(bytes);
        };
        let string = |object: Value| match object.node() {
            Node::Text(text) | Node::Bytes(text) => Some(text.bytes()),
            _ => None,
        };
        Some(Tensor::from_strings(objects.map(string).collect::<Option<_>>()?).reshape(&shape))
    }
}
