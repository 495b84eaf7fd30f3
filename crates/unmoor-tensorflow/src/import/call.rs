//! One node of the graph, as the rules see it.

use std::ops::Deref;

use unmoor_formats::proto::tensorflow::{AttrEntry, NodeDef};
use unmoor_model::Finding;
use unmoor_ops::{Data, SpacedInputs};

use super::{Handle, Importer, Item, Result};

/// A node with the items that flow into it. The table of stateless ops reads it as it is.
pub struct Node<'a, 'g, 'b> {
    pub importer: &'a Importer<'g, 'b>,
    pub def: &'g NodeDef,
    pub items: &'a [Item<'b>],
}

impl<'b> unmoor_ops::Node<'b> for Node<'_, '_, 'b> {
    fn op(&self) -> &str {
        &self.def.op
    }

    fn attributes(&self) -> &[AttrEntry] {
        &self.def.attr
    }

    fn operand_count(&self) -> usize {
        self.items.len()
    }

    fn operand(&self, position: usize) -> Result<Data<'b>> {
        match self.importer.dereferenced(self.items[position].clone()) {
            Item::Value(value) => Ok(Data::Real(value)),
            Item::Complex(real, imaginary) => Ok(Data::Complex(real, imaginary)),
            _ => Err(Finding::unsupported(format!(
                "input {position} is not a tensor"
            ))),
        }
    }

    fn spaced_inputs(&self) -> Option<&SpacedInputs<'b>> {
        Some(&self.importer.spaced_inputs)
    }
}

/// A node in the hands of a rule that needs the importer. Its tensors and attributes are read as a
/// stateless rule reads them.
pub struct Call<'a, 'g, 'b> {
    pub importer: &'a Importer<'g, 'b>,
    pub def: &'g NodeDef,
    pub items: &'a [Item<'b>],
    stateless: unmoor_ops::Call<'a, 'b>,
}

impl<'a, 'b> Deref for Call<'a, '_, 'b> {
    type Target = unmoor_ops::Call<'a, 'b>;

    fn deref(&self) -> &Self::Target {
        &self.stateless
    }
}

impl<'a, 'g, 'b> Call<'a, 'g, 'b> {
    pub fn new(node: &'a Node<'a, 'g, 'b>) -> Self {
        Self {
            importer: node.importer,
            def: node.def,
            items: node.items,
            stateless: unmoor_ops::Call::new(node.importer.b, node),
        }
    }

    /// An input as it arrives.
    pub fn item(&self, position: usize) -> Result<Item<'b>> {
        match self.items.get(position) {
            Some(item) => Ok(item.clone()),
            None => Err(Finding::invalid(format!("input {position} is missing"))),
        }
    }

    /// An input, with the content of an old-style variable in place of its handle.
    pub fn dereferenced(&self, position: usize) -> Result<Item<'b>> {
        Ok(self.importer.dereferenced(self.item(position)?))
    }

    pub fn handle(&self, position: usize) -> Result<Handle> {
        match self.item(position)? {
            Item::Handle(handle) => Ok(handle),
            _ => Err(Finding::unsupported(
                "the variable or table that this node uses is not known until the model runs",
            )),
        }
    }

    /// The name of the function in an attribute.
    pub fn function(&self, name: &str) -> Result<&'a str> {
        match self.attr(name).and_then(|value| value.func.as_deref()) {
            Some(function) => Ok(&function.name),
            None => Err(missing(name)),
        }
    }
}

/// The refusal of an attribute that must be there.
pub fn missing(name: &str) -> Finding {
    unmoor_ops::Call::missing(name)
}
