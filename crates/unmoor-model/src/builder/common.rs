//! What is known of a value that comes from either side of a branch, or from any step of a loop.

use unmoor_graph::{DType, Dim, Fact, Kind};

use super::Builder;
use crate::Expr;

/// What holds of a value on every way that leads to it. `None` is a size that differs.
#[derive(Clone, PartialEq)]
pub(super) struct Common {
    kind: Kind,
    dtype: DType,
    shape: Option<Vec<Option<Dim>>>,
    length: Option<Dim>,
}

/// The size that two ways agree on.
fn agreed(a: Option<Dim>, b: Option<Dim>) -> Option<Dim> {
    if a == b { a } else { None }
}

impl Common {
    pub fn of(value: Expr) -> Self {
        let fact = value.fact();
        let mut kind = fact.kind;
        let mut length = None;
        if let Kind::List { length: own, .. } = &mut kind {
            // Lists of any length are one sort of value.
            length = Some(std::mem::replace(own, Dim::ONE));
        }
        // The elements of a list share only their known sizes.
        let dim = |&dim: &Dim| (length.is_none() || dim.known().is_some()).then_some(dim);
        Self {
            kind,
            dtype: fact.dtype,
            shape: fact
                .shape
                .as_ref()
                .map(|shape| shape.iter().map(dim).collect()),
            length,
        }
    }

    /// What holds of both, unless they are different sorts of value.
    pub fn join(&self, other: &Self) -> Option<Self> {
        let length = agreed(self.length, other.length);
        match (self.kind, other.kind) {
            (Kind::Refused, _) => return Some(self.clone()),
            (_, Kind::Refused) => return Some(other.clone()),
            _ if self.dtype != other.dtype => return None,
            (Kind::List { blank: false, .. }, Kind::List { blank: true, .. }) => {
                return Some(Self {
                    length,
                    ..self.clone()
                });
            }
            (Kind::List { blank: true, .. }, Kind::List { blank: false, .. }) => {
                return Some(Self {
                    length,
                    ..other.clone()
                });
            }
            (own, others) if own != others => return None,
            _ => {}
        }
        let shape = match (&self.shape, &other.shape) {
            (Some(a), Some(b)) if a.len() == b.len() => {
                Some(a.iter().zip(b).map(|(&a, &b)| agreed(a, b)).collect())
            }
            _ => None,
        };
        Some(Self {
            shape,
            length,
            ..self.clone()
        })
    }

    /// What to assume of a loop's first value, if this held of the loop when it was last built.
    pub fn assumed_of(&self, initial: Expr) -> Common {
        let initial = Self::of(initial);
        if self.kind == Kind::Refused {
            return initial;
        }
        let mut hint = self.clone();
        // Each building has symbols of its own.
        let dims = hint
            .shape
            .iter_mut()
            .flatten()
            .zip(initial.shape.iter().flatten());
        for (dim, own) in dims.chain([(&mut hint.length, &initial.length)]) {
            if matches!(dim, Some(Dim::Symbol(_))) {
                *dim = *own;
            }
        }
        initial.join(&hint).unwrap_or(initial)
    }

    pub fn fact(&self, b: &Builder) -> Fact {
        let mut symbols = b.symbols();
        let shape = self
            .shape
            .as_ref()
            .map(|shape| shape.iter().map(|&dim| symbols.or_fresh(dim)).collect());
        Fact::new(self.dtype, shape).with_kind(match self.kind {
            Kind::List { blank, .. } => Kind::List {
                length: symbols.or_fresh(self.length),
                blank,
            },
            kind => kind,
        })
    }
}
