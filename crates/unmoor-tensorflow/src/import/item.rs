//! What flows along the edges of a TensorFlow graph.

use std::rc::Rc;

use unmoor_formats::proto::Constant;
use unmoor_formats::proto::tensorflow::NodeDef;
use unmoor_graph::DType;
use unmoor_model::{Builder, Expr};
use unmoor_ops::Data;

/// The shared name of a resource that is shared with nothing.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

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

impl Handle {
    /// The handle that a node makes for its variable or table.
    pub fn made_by(node: &NodeDef) -> Self {
        let shared = node.attr("shared_name").and_then(|name| name.s.as_deref());
        let shared = String::from_utf8_lossy(shared.unwrap_or_default());
        let name = match &*shared {
            "" | ANONYMOUS => &node.name,
            shared => shared,
        };
        let shape = node
            .attr("shape")
            .and_then(|value| value.shape.as_ref()?.sizes());
        Self {
            name: name.into(),
            is_reference: matches!(&*node.op, "Variable" | "VariableV2"),
            shape: shape.map(Into::into),
            table_types: None,
        }
    }
}

/// A value of TensorFlow's. Only tensors and lists exist in the model; the rest ends here.
#[derive(Clone)]
pub enum Item<'b> {
    /// A tensor or a list.
    Value(Expr<'b>),
    /// The real and the imaginary part.
    Complex(Expr<'b>, Expr<'b>),
    /// A tensor from the checkpoint. It becomes a value when it is used, and so gets its variable's
    /// name.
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

impl<'b> From<Data<'b>> for Item<'b> {
    fn from(data: Data<'b>) -> Self {
        match data {
            Data::Real(value) => Item::Value(value),
            Data::Complex(real, imaginary) => Item::Complex(real, imaginary),
        }
    }
}

/// What a node gives.
#[derive(Clone, Default)]
pub struct Outputs<'b> {
    pub items: Vec<Item<'b>>,
    /// For an op with several output arguments, the name of each item's argument. Functions address
    /// outputs by it.
    names: Vec<&'static str>,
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

    /// Outputs under the names of their arguments. A name repeats for each item of a list.
    pub fn named(outputs: Vec<(&'static str, Item<'b>)>) -> Self {
        let (names, items) = outputs.into_iter().unzip();
        Self {
            items,
            names,
            rest: None,
        }
    }

    /// Gives the outputs of a refused node, some of which are now fed, the names of their
    /// arguments.
    pub fn name_as(&mut self, names: &[&'static str]) {
        if self.names.is_empty() {
            self.names = names.to_vec();
        }
    }

    /// The position among all outputs of the one at `index` within an argument.
    pub fn position(&self, argument: Option<&str>, index: usize) -> Option<usize> {
        match argument {
            Some(argument) if !self.names.is_empty() => {
                let first = self.names.iter().position(|&name| name == argument)?;
                let position = first.checked_add(index)?;
                (self.names.get(position) == Some(&argument)).then_some(position)
            }
            _ => Some(index),
        }
    }

    pub fn get(&self, argument: Option<&str>, index: usize) -> Option<Item<'b>> {
        let position = self.position(argument, index);
        let listed = position.and_then(|position| self.items.get(position));
        listed.cloned().or(self.rest.map(Item::Value))
    }
}

impl<'b> From<Expr<'b>> for Outputs<'b> {
    fn from(value: Expr<'b>) -> Self {
        Item::Value(value).into()
    }
}

impl<'b> From<Item<'b>> for Outputs<'b> {
    fn from(item: Item<'b>) -> Self {
        vec![item].into()
    }
}

impl<'b> From<Vec<Item<'b>>> for Outputs<'b> {
    fn from(items: Vec<Item<'b>>) -> Self {
        Self {
            items,
            ..Self::default()
        }
    }
}

impl<'b> From<unmoor_ops::Outputs<'b>> for Outputs<'b> {
    fn from(outputs: unmoor_ops::Outputs<'b>) -> Self {
        Self {
            items: outputs.data().into_iter().map(Item::from).collect(),
            names: outputs.names().to_vec(),
            rest: None,
        }
    }
}
