//! Handles on values, with which a rule reads like its formula: `x * (x / SQRT_2).erf()`.

mod index;
mod layout;
mod math;
pub(super) mod quantised;
mod recurrent;
mod resize;
mod slicing;
mod sliding;
mod text;

use std::rc::Rc;

pub use quantised::Quantisation;
pub use recurrent::{Recurrence, Unrolled};
pub use resize::Resizing;
pub use slicing::Subscript;
pub use sliding::{Padding, Sliding};
pub use text::Tokens;
use unmoor_graph::{DType, Dim, Fact, Kind, Node, NodeId, Origin, Scope, Source, Tensor, Value};

use crate::ops::{Binary, Op, Unary};
use crate::{Builder, Finding};

/// A value in a [`Builder`].
#[derive(Clone, Copy)]
pub struct Expr<'b> {
    b: &'b Builder,
    value: Value,
}

impl PartialEq for Expr<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

/// A node in a [`Builder`].
#[derive(Clone)]
pub struct Applied<'b> {
    b: &'b Builder,
    /// Its id.
    pub id: NodeId,
    /// Its op and edges.
    pub node: Rc<Node<Op>>,
}

impl<'b> Applied<'b> {
    pub(crate) fn new(b: &'b Builder, id: NodeId, node: Rc<Node<Op>>) -> Self {
        Self { b, id, node }
    }

    /// The builder that holds it.
    pub fn builder(&self) -> &'b Builder {
        self.b
    }

    /// Handles on values of the same builder.
    pub(crate) fn exprs(&self, values: &[Value]) -> Vec<Expr<'b>> {
        values.iter().map(|&value| self.b.expr(value)).collect()
    }

    /// Its inputs.
    pub fn inputs(&self) -> Vec<Expr<'b>> {
        self.exprs(&self.node.inputs)
    }

    /// Its outputs.
    pub fn outputs(&self) -> Vec<Expr<'b>> {
        self.exprs(&self.node.outputs)
    }
}

/// A value, or a number that takes the type of the value beside it.
pub trait Operand<'b>: Copy {
    /// This as a value that can be combined with `other`.
    fn beside(self, other: Expr<'b>) -> Expr<'b>;
}

impl<'b> Operand<'b> for Expr<'b> {
    fn beside(self, _: Expr<'b>) -> Expr<'b> {
        self
    }
}

impl<'b> Operand<'b> for f64 {
    fn beside(self, other: Expr<'b>) -> Expr<'b> {
        other.b.scalar(other.dtype(), self)
    }
}

impl<'b> Operand<'b> for i64 {
    fn beside(self, other: Expr<'b>) -> Expr<'b> {
        other.b.int(self).cast(other.dtype())
    }
}

impl<'b> Expr<'b> {
    pub(crate) fn new(b: &'b Builder, value: Value) -> Self {
        Self { b, value }
    }

    /// The builder that holds it.
    pub fn builder(self) -> &'b Builder {
        self.b
    }

    /// Its id.
    pub fn id(self) -> Value {
        self.value
    }

    /// All that is known of it.
    pub fn fact(self) -> Rc<Fact> {
        self.b.read(|graph| graph.fact(self.value).clone())
    }

    /// Where it is defined.
    pub fn scope(self) -> Scope {
        self.b.read(|graph| graph.scope(self.value))
    }

    /// Where it came from.
    pub fn origin(self) -> Rc<Origin> {
        self.b.read(|graph| graph.origin(self.value).clone())
    }

    /// The type of its elements.
    pub fn dtype(self) -> DType {
        self.fact().dtype
    }

    /// Its rank, if known.
    pub fn rank(self) -> Option<usize> {
        self.fact().rank()
    }

    /// Its rank, for a rule that cannot do without.
    pub fn known_rank(self) -> Result<usize, Finding> {
        self.rank().ok_or_else(Finding::unknown_rank)
    }

    /// Its dimensions, if the rank is known.
    pub fn dims(self) -> Option<Vec<Dim>> {
        self.fact().shape.clone()
    }

    /// One dimension, if the rank is known.
    pub fn dim(self, axis: i64) -> Option<Dim> {
        self.fact().dim(axis)
    }

    /// One dimension, if it is a known number.
    pub fn known_size(self, axis: i64) -> Option<i64> {
        self.dim(axis)?.known()
    }

    /// Whether it is an optional input that is left out.
    pub fn is_absent(self) -> bool {
        self.fact().kind == Kind::Absent
    }

    /// Whether it cannot be converted.
    pub fn is_refused(self) -> bool {
        self.fact().kind == Kind::Refused
    }

    /// Whether it is a list.
    pub fn is_list(self) -> bool {
        matches!(self.fact().kind, Kind::List { .. })
    }

    /// Its value, if that is fixed.
    pub fn constant(self) -> Option<Tensor> {
        if self.is_absent() {
            return None;
        }
        self.fact().constant.clone()
    }

    /// Its value, if that is one fixed number.
    pub fn number(self) -> Option<f64> {
        let tensor = self.constant()?;
        let is_number = tensor.len() == 1 && tensor.dtype() != DType::Str;
        is_number.then(|| tensor.floats()[0])
    }

    /// Whether every element is known to be this number.
    pub fn is_all(self, number: f64) -> bool {
        let repeated = if self.op() == Some(Op::Broadcast) {
            self.input(0)
        } else {
            self
        };
        repeated
            .constant()
            .is_some_and(|tensor| tensor.all(|element| element == number))
    }

    /// Whether it is made of integers that are known not to be negative.
    pub fn is_size(self) -> bool {
        let is_size = |element: &Option<Dim>| !matches!(element, None | Some(Dim::Known(..0)));
        self.dtype().is_unsigned()
            || self
                .fact()
                .elements()
                .is_some_and(|elements| elements.iter().all(is_size))
    }

    /// Whether it is the vector 0, 1, 2, ….
    pub fn counts_up(self) -> bool {
        let range = self.before_int_casts();
        if range.op() == Some(Op::Range) {
            return range.input(0).is_all(0.0) && range.input(2).is_all(1.0);
        }
        let counts = |ints: Vec<i64>| ints.into_iter().zip(0..).all(|(a, b)| a == b);
        self.rank() == Some(1) && self.fact().ints().is_some_and(counts)
    }

    /// The node that defines it, and its position among that node's outputs.
    pub fn source(self) -> Option<(Applied<'b>, usize)> {
        match self.b.read(|graph| graph.source(self.value)) {
            Source::Node(id, position) => Some((self.b.applied(id), position)),
            Source::Given => None,
        }
    }

    /// The node that defines it.
    pub fn def(self) -> Option<Applied<'b>> {
        self.source().map(|(applied, _)| applied)
    }

    /// The op that defines it.
    pub fn op(self) -> Option<Op> {
        self.read_node(|node| node.op.clone())
    }

    /// Passes ask this of every value many times, so it copies nothing.
    fn read_node<R>(self, reader: impl FnOnce(&Node<Op>) -> R) -> Option<R> {
        self.b.read(|graph| match graph.source(self.value) {
            Source::Node(id, _) => Some(reader(graph.node(id))),
            Source::Given => None,
        })
    }

    /// An input of the node that defines it, which must have one there.
    pub fn input(self, position: usize) -> Self {
        self.b.expr(
            self.read_node(|node| node.inputs[position])
                .expect("the value has a node"),
        )
    }

    /// The first input of the node that defines it, if that node's op passes a test.
    pub fn operand_if(self, test: fn(&Op) -> bool) -> Option<Self> {
        self.read_node(|node| test(&node.op))?
            .then(|| self.input(0))
    }

    /// The operand, if it is this function of one.
    pub fn unary_of(self, kind: Unary) -> Option<Self> {
        self.read_node(|node| matches!(node.op, Op::Unary(own) if own == kind))?
            .then(|| self.input(0))
    }

    /// The operands, if it is this function of two.
    pub(crate) fn binary_of(self, kind: Binary) -> Option<(Self, Self)> {
        self.read_node(|node| matches!(node.op, Op::Binary(own) if own == kind))?
            .then(|| (self.input(0), self.input(1)))
    }

    /// The operands in both orders, if it is this function of two.
    pub fn either_of(self, kind: Binary) -> impl Iterator<Item = (Self, Self)> {
        self.binary_of(kind)
            .into_iter()
            .flat_map(|(a, b)| [(a, b), (b, a)])
    }

    /// The other factor, if it is a product with this one.
    pub(crate) fn cofactor(self, factor: Self) -> Option<Self> {
        self.either_of(Binary::Mul)
            .find(|&(one, _)| one == factor)
            .map(|(_, other)| other)
    }

    /// The value before any conversions between integer types.
    pub(crate) fn before_int_casts(mut self) -> Self {
        while matches!(self.op(), Some(Op::Cast(DType::I32 | DType::I64)))
            && self.input(0).dtype().is_integer()
        {
            self = self.input(0);
        }
        self
    }

    /// Applies an op to this value alone.
    pub fn apply(self, op: Op) -> Self {
        self.b.emit(op, &[self])
    }
}
