//! What the table needs to know of one use of an op, whatever the format that holds it.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use unmoor_formats::proto::tensorflow::AttrEntry;
use unmoor_graph::Value;
use unmoor_model::Expr;

use crate::Result;
use crate::data::Data;

/// One use of an op: its name, its attributes and its operands.
pub trait Node<'b> {
    /// The op's name in TensorFlow's registry.
    fn op(&self) -> &str;

    /// The attributes, under TensorFlow's names. One that has its default may be left out.
    fn attributes(&self) -> &[AttrEntry];

    /// How many operands there are.
    fn operand_count(&self) -> usize;

    /// The operand at a position below [`operand_count`](Self::operand_count).
    fn operand(&self, position: usize) -> Result<Data<'b>>;

    /// A record that all nodes of one graph share. Without it, a dilated convolution stays three
    /// ops, which give the same result more slowly.
    fn spaced_inputs(&self) -> Option<&SpacedInputs<'b>> {
        None
    }
}

/// What went into each SpaceToBatchND of a graph, by its result.
#[derive(Default)]
pub struct SpacedInputs<'b>(pub(crate) RefCell<FxHashMap<Value, Spaced<'b>>>);

/// The operands of a SpaceToBatchND.
#[derive(Clone)]
pub(crate) struct Spaced<'b> {
    pub x: Expr<'b>,
    pub block: Vec<i64>,
    pub paddings: Expr<'b>,
}
