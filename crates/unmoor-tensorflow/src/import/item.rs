//! What flows along the edges of a TensorFlow graph.

use std::rc::Rc;

use unmoor_formats::proto::Constant;
use unmoor_graph::DType;
use unmoor_model::{Builder, Expr};

/// A variable or a table.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle {
    /// The name under which TensorFlow shares it.
    pub name: Rc<str>,
    /// Whether it is an old-style variable, which any op may read as a tensor.
    pub is_reference: bool,
    /// The shape that a variable declares, negative where it is unknown.
    pub shape: Option<Rc<[i64]>>,
    /// The types of a table's keys and values.
    pub table_types: Option<(DType, DType)>,
}

/// A value of TensorFlow's. Only tensors and lists exist in the model; the rest ends here.
#[derive(Clone)]
pub enum Item<'b> {
    /// A tensor or a list.
    Value(Expr<'b>),
    /// The real and the imaginary part.
    Complex(Expr<'b>, Expr<'b>),
    /// A tensor from the checkpoint. It becomes a value when it is used, and so gets its variable's name.
    Saved(Constant),
    Handle(Handle),
    /// A table's keys and its values.
    Table(Expr<'b>, Expr<'b>),
    /// The handle of a TensorArray, and whether it grows. Its content travels as the flow.
    Array {
        grows: bool,
    },
}

impl<'b> Item<'b> {
    pub fn constant(b: &'b Builder, constant: Constant) -> Self {
        let value = b.constant(constant.tensor);
        if constant.complex {
            Item::Complex(value.at(0, -1), value.at(1, -1))
        } else {
            Item::Value(value)
        }
    }

    /// The values that it is made of.
    pub fn parts(&self) -> Vec<Expr<'b>> {
        match *self {
            Item::Value(value) => vec![value],
            Item::Complex(a, b) | Item::Table(a, b) => vec![a, b],
            _ => Vec::new(),
        }
    }

    /// The same sort of item, made of the next values.
    pub fn with_parts(&self, values: &mut impl Iterator<Item = Expr<'b>>) -> Self {
        let mut next = |old: &Expr<'b>| values.next().unwrap_or(*old);
        match self {
            Item::Value(value) => Item::Value(next(value)),
            Item::Complex(a, b) => Item::Complex(next(a), next(b)),
            Item::Table(a, b) => Item::Table(next(a), next(b)),
            other => other.clone(),
        }
    }

    /// Whether the two could take each other's place at run time.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Item::Handle(own), Item::Handle(others)) => own == others,
            (Item::Saved(_), _) => false,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    /// The value, if it is refused.
    pub fn refusal(&self) -> Option<Expr<'b>> {
        self.parts().into_iter().find(|part| part.is_refused())
    }
}

impl<'b> From<Expr<'b>> for Item<'b> {
    fn from(value: Expr<'b>) -> Self {
        Item::Value(value)
    }
}

/// What a node gives.
#[derive(Clone, Default)]
pub struct Outputs<'b> {
    pub items: Vec<Item<'b>>,
    /// For an op with several output arguments, the name of each item's. Functions address outputs by it.
    groups: Vec<&'static str>,
    /// What stands for every output that is not listed.
    pub rest: Option<Expr<'b>>,
}

impl<'b> Outputs<'b> {
    pub fn refused(refusal: Expr<'b>) -> Self {
        Self {
            rest: Some(refusal),
            ..Self::default()
        }
    }

    /// Outputs by argument, each of which is a list.
    pub fn grouped<T: Into<Item<'b>>>(
        groups: impl IntoIterator<Item = (&'static str, Vec<T>)>,
    ) -> Self {
        let items = groups
            .into_iter()
            .flat_map(|(name, items)| items.into_iter().map(move |item| (name, item.into())));
        let (groups, items) = items.unzip();
        Self {
            items,
            groups,
            rest: None,
        }
    }

    /// Gives the outputs of a refused node, some of which are now fed, the names of their arguments.
    pub fn name_as(&mut self, groups: &[&'static str]) {
        if self.groups.is_empty() {
            self.groups = groups.to_vec();
        }
    }

    /// The position of an output among all.
    fn position(&self, group: Option<&str>, index: usize) -> Option<usize> {
        match group.filter(|_| !self.groups.is_empty()) {
            Some(group) => self
                .groups
                .iter()
                .position(|&name| name == group)?
                .checked_add(index)
                .filter(|&at| self.groups.get(at) == Some(&group)),
            None => Some(index),
        }
    }

    pub fn get(&self, group: Option<&str>, index: usize) -> Option<Item<'b>> {
        self.position(group, index)
            .and_then(|at| self.items.get(at).cloned())
            .or(self.rest.map(Item::Value))
    }
}

impl From<()> for Outputs<'_> {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl<'b> From<Expr<'b>> for Outputs<'b> {
    fn from(value: Expr<'b>) -> Self {
        vec![value].into()
    }
}

impl<'b> From<Item<'b>> for Outputs<'b> {
    fn from(item: Item<'b>) -> Self {
        vec![item].into()
    }
}

impl<'b, T: Into<Item<'b>>> From<Vec<T>> for Outputs<'b> {
    fn from(items: Vec<T>) -> Self {
        Self {
            items: items.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }
}

impl<'b, T: Into<Item<'b>>, const N: usize> From<[(&'static str, T); N]> for Outputs<'b> {
    fn from(named: [(&'static str, T); N]) -> Self {
        Self::grouped(named.map(|(name, item)| (name, vec![item])))
    }
}
