//! TensorFlow's data types, and its tensors as constants.

use std::fmt;

use unmoor_graph::{Blob, DType, Tensor};

use super::tensorflow::{TensorProto, TensorShapeProto};

/// Each data type at its number, with ours where we have one.
const DATA_TYPES: [(&str, Option<DType>); 24] = [
    ("INVALID", None),
    ("FLOAT", Some(DType::F32)),
    ("DOUBLE", Some(DType::F64)),
    ("INT32", Some(DType::I32)),
    ("UINT8", Some(DType::U8)),
    ("INT16", Some(DType::I16)),
    ("INT8", Some(DType::I8)),
    ("STRING", Some(DType::Str)),
    ("COMPLEX64", None),
    ("INT64", Some(DType::I64)),
    ("BOOL", Some(DType::Bool)),
    ("QINT8", None),
    ("QUINT8", None),
    ("QINT32", None),
    ("BFLOAT16", Some(DType::BF16)),
    ("QINT16", None),
    ("QUINT16", None),
    ("UINT16", Some(DType::U16)),
    ("COMPLEX128", None),
    ("HALF", Some(DType::F16)),
    ("RESOURCE", None),
    ("VARIANT", None),
    ("UINT32", Some(DType::U32)),
    ("UINT64", Some(DType::U64)),
];
/// Added to a data type's number for a reference to a variable.
const REFERENCE: i32 = 100;
/// The most elements that a constant may make up by repeating its last one. More are a
/// [`Repetition`].
const MAX_PADDED: usize = 1 << 12;

/// A TensorFlow data type, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DataType(pub i32);

impl DataType {
    /// The handle of a variable or table.
    pub const RESOURCE: Self = Self(20);

    /// The complex type with float64 parts, or else the one with float32 parts.
    pub fn complex_of(part: DType) -> Self {
        Self(if part == DType::F64 { 18 } else { 8 })
    }

    /// The number of the type with a name such as `DT_FLOAT`, or 0 if we do not know it.
    pub fn number(name: &str) -> Option<i32> {
        let name = name.strip_prefix("DT_")?.trim_end_matches("_REF");
        Some(
            DATA_TYPES
                .iter()
                .position(|(known, _)| *known == name)
                .unwrap_or(0) as i32,
        )
    }

    fn row(self) -> Option<(&'static str, Option<DType>)> {
        DATA_TYPES
            .get(usize::try_from(self.0 % REFERENCE).ok()?)
            .copied()
    }

    /// Our type for it, if it is a plain one.
    pub fn plain(self) -> Option<DType> {
        self.row()?.1
    }

    /// The type of the real and imaginary parts, if it is complex.
    pub fn complex_part(self) -> Option<DType> {
        match self.row()?.0 {
            "COMPLEX64" => Some(DType::F32),
            "COMPLEX128" => Some(DType::F64),
            _ => None,
        }
    }
}

impl From<DType> for DataType {
    fn from(dtype: DType) -> Self {
        Self(
            DATA_TYPES
                .iter()
                .position(|(_, plain)| *plain == Some(dtype))
                .unwrap_or(0) as i32,
        )
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.row() {
            Some((_, Some(dtype))) => dtype.fmt(f),
            Some((name, None)) => f.write_str(&name.to_lowercase()),
            None => write!(f, "data type {}", self.0),
        }
    }
}

/// A stored tensor.
#[derive(Clone)]
pub struct Constant {
    /// The elements.
    pub tensor: Tensor,
    /// Whether they are complex: the tensor then has one more axis, of the real and the imaginary
    /// part.
    pub complex: bool,
}

/// A constant that lists a few elements, and goes on by repeating the last of them very many times.
pub struct Repetition {
    /// A vector of those that are listed. There is at least one.
    pub listed: Constant,
    /// The shape that they fill.
    pub shape: Vec<usize>,
}

impl Constant {
    /// The dtype and shape in which we hold a tensor of this type and shape, and whether it is
    /// complex.
    pub(crate) fn layout(
        data_type: DataType,
        mut shape: Vec<usize>,
    ) -> Result<(DType, Vec<usize>, bool), String> {
        let part = data_type.complex_part();
        if part.is_some() {
            shape.push(2);
        }
        let dtype = part
            .or(data_type.plain())
            .ok_or_else(|| format!("ONNX has no {data_type} tensors"))?;
        Ok((dtype, shape, part.is_some()))
    }
}

impl TensorProto {
    /// The type and shape of a tensor, without its elements.
    pub fn outline(tensor: &Tensor) -> Self {
        let tensor_shape = TensorShapeProto::of(Some(
            tensor.shape().iter().map(|&size| size as i64).collect(),
        ));
        Self {
            dtype: DataType::from(tensor.dtype()).0,
            tensor_shape,
            ..Self::default()
        }
    }

    /// Encodes a tensor, with its elements in memory.
    pub fn of(tensor: &Tensor) -> Self {
        match tensor.dtype() {
            DType::Str => Self {
                string_val: tensor.strings().to_vec(),
                ..Self::outline(tensor)
            },
            _ => Self {
                tensor_content: tensor.to_bytes().into(),
                ..Self::outline(tensor)
            },
        }
    }

    /// Decodes the tensor. `file` is what the message was decoded from.
    pub fn constant(&self, file: &Blob) -> Result<Constant, String> {
        let shape = self
            .tensor_shape
            .stored_sizes()
            .ok_or("the tensor's shape is invalid")?;
        self.constant_as(DataType(self.dtype), shape, file)
    }

    /// The tensor as what it repeats, if it makes up too many elements for
    /// [`constant`](Self::constant).
    pub fn repetition(&self) -> Option<Repetition> {
        let shape = self.tensor_shape.stored_sizes()?;
        let count: usize = shape.iter().product();
        if !self.tensor_content.is_empty() || count <= MAX_PADDED {
            return None;
        }
        let (dtype, element, complex) = Constant::layout(DataType(self.dtype), Vec::new()).ok()?;
        let listed = self.listed(dtype, complex);
        let parts: usize = element.iter().product();
        let given = (listed.len() / parts).max(1);
        if count <= given + MAX_PADDED {
            return None;
        }
        let tensor = fill(listed, &[vec![given], element].concat(), parts)?;
        Some(Repetition {
            listed: Constant { tensor, complex },
            shape,
        })
    }

    pub(crate) fn constant_as(
        &self,
        data_type: DataType,
        shape: Vec<usize>,
        file: &Blob,
    ) -> Result<Constant, String> {
        let (dtype, shape, complex) = Constant::layout(data_type, shape)?;
        let tensor = if self.tensor_content.is_empty() {
            fill(
                self.listed(dtype, complex),
                &shape,
                if complex { 2 } else { 1 },
            )
        } else {
            Tensor::from_bytes(dtype, shape, file.adopt(self.tensor_content.clone()))
        };
        Ok(Constant {
            tensor: tensor.ok_or("the tensor's data does not fit its shape")?,
            complex,
        })
    }

    fn listed(&self, dtype: DType, complex: bool) -> Tensor {
        let raw =
            |bytes: Vec<u8>| Tensor::from_bytes(dtype, vec![bytes.len() / dtype.width()], bytes);
        let singles = if complex {
            &self.scomplex_val
        } else {
            &self.float_val
        };
        let listed = match dtype {
            DType::F32 => raw(singles
                .iter()
                .flat_map(|value| value.to_le_bytes())
                .collect()),
            DType::F16 | DType::BF16 => raw(self
                .half_val
                .iter()
                .flat_map(|&bits| (bits as u16).to_le_bytes())
                .collect()),
            DType::F64 => Some(Tensor::from_floats(
                dtype,
                if complex {
                    &self.dcomplex_val
                } else {
                    &self.double_val
                },
            )),
            DType::Str => Some(Tensor::from_strings(self.string_val.clone())),
            DType::Bool => Some(Tensor::from_ints(dtype, self.bool_val.iter().copied())),
            DType::I64 => Some(Tensor::from_ints(dtype, self.int64_val.iter().copied())),
            DType::U32 => Some(Tensor::from_ints(dtype, self.uint32_val.iter().copied())),
            DType::U64 => Some(Tensor::from_ints(dtype, self.uint64_val.iter().copied())),
            _ => Some(Tensor::from_ints(dtype, self.int_val.iter().copied())),
        };
        listed.expect("a vector of whole elements")
    }
}

/// A short list of values goes on by repeating its last one, which spans `parts` numbers; an empty
/// one by zeros.
fn fill(listed: Tensor, shape: &[usize], parts: usize) -> Option<Tensor> {
    let given = listed.len();
    let wanted = shape.iter().product::<usize>();
    if given >= wanted {
        return (given == wanted || wanted == 0)
            .then(|| listed.slice(0, 0, wanted, 1).reshape(shape));
    }
    if !given.is_multiple_of(parts) || wanted / parts > (given / parts).max(1) + MAX_PADDED {
        return None;
    }
    if given == 0 {
        return Some(Tensor::zeros(listed.dtype(), shape));
    }
    let repeats = |count: usize| {
        listed
            .slice(0, given - parts, parts, 1)
            .broadcast(&[count / parts, parts])
    };
    if given == parts {
        return Some(repeats(wanted).reshape(shape));
    }
    let tail = repeats(wanted - given).reshape(&[wanted - given]);
    Some(Tensor::concat(&[listed, tail], 0).reshape(shape))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(text: &'static str) -> Result<Vec<f64>, String> {
        let proto: TensorProto = super::super::decode(text.into())?;
        Ok(proto.constant(&Blob::default())?.tensor.floats())
    }

    #[test]
    fn a_short_list_of_values_repeats_its_last() {
        assert_eq!(
            decode("dtype: DT_INT32 tensor_shape { dim { size: 4 } } int_val: [1, 2]").unwrap(),
            [1., 2., 2., 2.]
        );
        assert_eq!(
            decode("dtype: DT_FLOAT tensor_shape { dim { size: 2 } }").unwrap(),
            [0., 0.]
        );
        assert_eq!(decode("dtype: DT_HALF half_val: 15360").unwrap(), [1.]);
    }

    #[test]
    fn data_that_does_not_fit_is_an_error() {
        assert!(decode("dtype: DT_FLOAT tensor_content: 'abc'").is_err());
        assert!(decode("dtype: DT_FLOAT float_val: [1, 2]").is_err());
        assert!(
            decode("dtype: DT_FLOAT tensor_shape { dim { size: 4611686018427387904 } }").is_err()
        );
    }
}
