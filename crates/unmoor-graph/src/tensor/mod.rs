//! Constant tensors. A tensor is a recipe: stored bytes plus pending steps, run only when it is
//! read.

mod elements;
mod recipe;
mod stored;
mod strided;
#[cfg(test)]
mod tests;
mod transpose;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;

use crate::{Blob, DType};
use recipe::Recipe;
pub use recipe::Tile;
pub use stored::Stored;
use strided::Strided;

/// Up to this many elements, steps run at once and tensors compare by content.
const SMALL: usize = 256;
/// A recipe with more steps than this is run, which bounds the recursion of a read.
const MAX_STEPS: usize = 16;

/// A constant tensor, cheap to clone.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    recipe: Arc<Recipe>,
}

/// The number of elements of a shape, unless it is absurd.
pub fn element_count(shape: &[usize]) -> Option<usize> {
    let bound = shape
        .iter()
        .try_fold(1usize, |count, &size| count.checked_mul(size.max(1)))?;
    (bound <= isize::MAX as usize / 16).then(|| shape.iter().product())
}

/// How many elements apart the neighbours along each axis lie.
pub fn row_major_strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len())
        .map(|axis| shape[axis..].iter().product())
        .collect()
}

impl Tensor {
    /// A tensor over little-endian, row-major bytes, if there are just enough of them.
    pub fn from_stored(dtype: DType, shape: Vec<usize>, stored: Arc<Stored>) -> Option<Self> {
        let fits = dtype != DType::Str && element_count(&shape)? * dtype.width() == stored.len();
        stored.dtype.get_or_init(|| dtype);
        fits.then(|| Self {
            dtype,
            shape,
            recipe: Arc::new(Recipe::Stored(stored)),
        })
    }

    /// The same, for bytes that have no checksum.
    pub fn from_bytes(dtype: DType, shape: Vec<usize>, bytes: impl Into<Blob>) -> Option<Self> {
        Self::from_stored(dtype, shape, Stored::new(bytes.into(), None))
    }

    /// A vector of strings.
    pub fn from_strings(strings: Vec<Bytes>) -> Self {
        Self {
            dtype: DType::Str,
            shape: vec![strings.len()],
            recipe: Arc::new(Recipe::Strings(strings)),
        }
    }

    fn owned(dtype: DType, shape: Vec<usize>, bytes: Vec<u8>) -> Self {
        let stored = Stored::new(bytes.into(), None);
        stored.dtype.get_or_init(|| dtype);
        Self {
            dtype,
            shape,
            recipe: Arc::new(Recipe::Stored(stored)),
        }
    }

    fn pending(dtype: DType, shape: Vec<usize>, recipe: Recipe) -> Self {
        let tensor = Self {
            dtype,
            shape,
            recipe: Arc::new(recipe),
        };
        if tensor.len() <= SMALL || tensor.recipe.steps() > MAX_STEPS {
            return Self::owned(dtype, tensor.shape.clone(), tensor.to_bytes());
        }
        tensor
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of the elements in bytes.
    pub fn byte_len(&self) -> usize {
        self.len() * self.dtype.width()
    }

    /// The elements of a tensor of strings; none for other types.
    pub fn strings(&self) -> &[Bytes] {
        match &*self.recipe {
            Recipe::Strings(strings) => strings,
            _ => &[],
        }
    }

    /// The same elements in another shape of the same size.
    pub fn reshape(&self, shape: &[usize]) -> Self {
        assert_eq!(
            shape.iter().product::<usize>(),
            self.len(),
            "a reshape keeps the size"
        );
        Self {
            shape: shape.to_vec(),
            ..self.clone()
        }
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn permute(&self, order: &[usize]) -> Self {
        self.view(&|view| view.permute(order))
    }

    /// `count` positions along an axis, from `start`, `step` apart.
    pub fn slice(&self, axis: usize, start: usize, count: usize, step: isize) -> Self {
        self.view(&|view| view.slice(axis, start, count, step))
    }

    /// Repeats the dimensions of size one, and adds leading ones, to reach `shape`.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        self.view(&|view| view.broadcast(shape))
    }

    fn view(&self, change: &dyn Fn(Strided) -> Strided) -> Self {
        let composed = match &*self.recipe {
            Recipe::Cast(base) => return base.reshape(&self.shape).view(change).cast(self.dtype),
            Recipe::View(base, view) => view.reshaped(&self.shape).map(|view| (base, view)),
            _ => None,
        };
        let (base, view) = composed.unwrap_or_else(|| (self, Strided::whole(&self.shape)));
        let view = change(view);
        let shape = view.shape();
        if self.dtype == DType::Str {
            return self.pick(&view.positions()).reshape(&shape);
        }
        if view.is_all_of(base.len()) {
            return base.reshape(&shape);
        }
        Self::pending(self.dtype, shape, Recipe::View(base.clone(), view))
    }

    /// The elements at these row-major positions, as a vector.
    pub fn pick(&self, positions: &[usize]) -> Self {
        if self.dtype == DType::Str {
            return Self::from_strings(
                positions
                    .iter()
                    .map(|&at| self.strings()[at].clone())
                    .collect(),
            );
        }
        let bytes = self.to_bytes();
        let width = self.dtype.width();
        let picked = positions
            .iter()
            .flat_map(|&at| &bytes[at * width..][..width])
            .copied()
            .collect();
        Self::owned(self.dtype, vec![positions.len()], picked)
    }

    /// Converts between numeric types as TensorFlow's Cast does.
    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self.clone();
        }
        Self::pending(dtype, self.shape.clone(), Recipe::Cast(self.clone()))
    }

    /// Multiplies a float32 tensor by one factor for each position along `axis`.
    pub fn scale(&self, axis: usize, factors: &[f64]) -> Self {
        assert!(
            self.dtype == DType::F32 && factors.len() == self.shape[axis],
            "one factor for each slice"
        );
        let factors = factors.iter().map(|&factor| factor as f32).collect();
        let run = self.shape[axis + 1..].iter().product();
        Self::pending(
            self.dtype,
            self.shape.clone(),
            Recipe::Scaled {
                base: self.clone(),
                factors,
                run,
            },
        )
    }

    /// Joins tensors that agree in everything but `axis`.
    pub fn concat(parts: &[Tensor], axis: usize) -> Self {
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        let run = |part: &Tensor| part.shape[axis..].iter().product::<usize>();
        if parts[0].dtype == DType::Str {
            let rows = 0..shape[..axis].iter().product();
            let row = |row| {
                parts
                    .iter()
                    .flat_map(move |part| &part.strings()[row * run(part)..][..run(part)])
            };
            return Self::from_strings(rows.flat_map(row).cloned().collect()).reshape(&shape);
        }
        let parts: Vec<_> = parts.iter().map(|part| (part.clone(), run(part))).collect();
        let steps = 1 + parts
            .iter()
            .map(|(part, _)| part.recipe.steps())
            .max()
            .unwrap_or(0);
        Self::pending(parts[0].0.dtype, shape, Recipe::Joined { parts, steps })
    }

    /// All elements of a numeric tensor, little-endian and row-major.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.byte_len()];
        self.read(0, &mut bytes);
        bytes
    }
}

/// Small tensors are equal by content, large ones only if they share a recipe.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        let same_content = || match self.dtype {
            DType::Str => self.strings() == other.strings(),
            _ => self.to_bytes() == other.to_bytes(),
        };
        (self.dtype, &self.shape) == (other.dtype, &other.shape)
            && (Arc::ptr_eq(&self.recipe, &other.recipe) || self.len() <= SMALL && same_content())
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape).hash(state);
        match self.dtype {
            _ if self.len() > SMALL => Arc::as_ptr(&self.recipe).hash(state),
            DType::Str => self.strings().hash(state),
            _ => self.to_bytes().hash(state),
        }
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
