use crate::{DType, Tensor};

/// A size that is known only at run time. Equal symbols are equal sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(pub(crate) u32);

/// One dimension of a shape, or one element of a tensor of sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    /// A number. As an element it may be negative.
    Known(i64),
    /// A run-time size, never negative.
    Symbol(Symbol),
}

impl Dim {
    /// The dimension that broadcasts.
    pub const ONE: Dim = Dim::Known(1);

    /// The number, if it is known.
    pub fn known(self) -> Option<i64> {
        match self {
            Dim::Known(size) => Some(size),
            Dim::Symbol(_) => None,
        }
    }
}

/// What sort of thing a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A tensor.
    Tensor,
    /// A list of tensors. The fact's dtype and known dimensions are those of every element.
    List {
        /// How many elements it has.
        length: Dim,
        /// Nothing was written to it yet, so the first element settles the shape.
        blank: bool,
    },
    /// Something that cannot be converted. It does no harm unless an output needs it.
    Refused,
    /// An optional input that is left out.
    Absent,
}

/// All that is known of a value before it is computed.
#[derive(Clone)]
pub struct Fact {
    /// What sort of value it is.
    pub kind: Kind,
    /// The type of its elements.
    pub dtype: DType,
    /// Its dimensions, unless even the rank is unknown.
    pub shape: Option<Vec<Dim>>,
    /// Its value, if that is fixed.
    pub constant: Option<Tensor>,
    /// Its elements, if it is a scalar or short vector made from shapes. `None` is an unknown
    /// element.
    pub sizes: Option<Vec<Option<Dim>>>,
}

impl Fact {
    /// The longest vector whose elements are tracked, and so the highest rank.
    pub const MAX_RANK: usize = 64;

    /// A tensor of unknown value.
    pub fn new(dtype: DType, shape: impl Into<Option<Vec<Dim>>>) -> Self {
        Self {
            kind: Kind::Tensor,
            dtype,
            shape: shape.into(),
            constant: None,
            sizes: None,
        }
    }

    /// A tensor of this value.
    pub fn of(tensor: Tensor) -> Self {
        let shape: Vec<_> = tensor
            .shape()
            .iter()
            .map(|&size| Dim::Known(size as i64))
            .collect();
        Self {
            constant: Some(tensor.clone()),
            ..Self::new(tensor.dtype(), shape)
        }
    }

    /// The same sort of value, with another kind.
    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// The same kind, dtype and shape, with the value forgotten.
    pub fn outline(&self) -> Self {
        Self::new(self.dtype, self.shape.clone()).with_kind(self.kind)
    }

    /// The number of dimensions.
    pub fn rank(&self) -> Option<usize> {
        self.shape.as_ref().map(Vec::len)
    }

    /// The position of an axis that may count from the end.
    pub fn axis(&self, axis: i64) -> Option<usize> {
        let rank = self.rank()? as i64;
        (-rank..rank)
            .contains(&axis)
            .then(|| axis.rem_euclid(rank) as usize)
    }

    /// The dimension along an axis that may count from the end.
    pub fn dim(&self, axis: i64) -> Option<Dim> {
        Some(self.shape.as_ref()?[self.axis(axis)?])
    }

    /// The shape, if all of it is known.
    pub fn known_shape(&self) -> Option<Vec<i64>> {
        self.shape.as_ref()?.iter().map(|dim| dim.known()).collect()
    }

    /// The elements of a constant integer tensor.
    pub fn ints(&self) -> Option<Vec<i64>> {
        self.constant
            .as_ref()
            .filter(|tensor| tensor.dtype().is_integer())
            .map(Tensor::ints)
    }

    /// What is known of each element of an integer scalar or a short integer vector.
    pub fn elements(&self) -> Option<Vec<Option<Dim>>> {
        let length = match self.shape.as_deref()? {
            [] => 1,
            [length] => length.known()? as usize,
            _ => return None,
        };
        if length > Self::MAX_RANK || self.kind != Kind::Tensor || !self.dtype.is_integer() {
            return None;
        }
        Some(match (self.ints(), &self.sizes) {
            (Some(ints), _) => ints.into_iter().map(|int| Some(Dim::Known(int))).collect(),
            (None, Some(sizes)) => sizes.clone(),
            (None, None) => vec![None; length],
        })
    }

    /// The sole element of an integer tensor, if it is known or a size.
    pub fn element(&self) -> Option<Dim> {
        match self.elements()?[..] {
            [element] => element,
            _ => None,
        }
    }
}

/// A shape as people write it: `[?, 28, 28]`.
pub fn show_shape(shape: &[Dim]) -> String {
    let show = |dim: &Dim| {
        dim.known()
            .map_or_else(|| "?".to_owned(), |size| size.to_string())
    };
    format!(
        "[{}]",
        shape.iter().map(show).collect::<Vec<_>>().join(", ")
    )
}
