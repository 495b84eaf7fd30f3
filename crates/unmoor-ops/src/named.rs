//! Calls that are spelled in code, or read from a Keras op layer.

use unmoor_formats::proto::tensorflow::{AttrEntry, AttrValue, NodeDef};
use unmoor_model::{Builder, Expr, Finding};

use crate::Result;
use crate::data::{Data, Outputs};
use crate::json::node_from_json;
use crate::node::Node;
use crate::rules;

/// A call of an op by its name, as in
/// `NamedCall::new(b, "Sum").inputs(&[x, axes]).attr("keep_dims", true).single()`.
#[derive(Clone)]
pub struct NamedCall<'b> {
    builder: &'b Builder,
    op: String,
    attributes: Vec<AttrEntry>,
    operands: Vec<Data<'b>>,
}

impl<'b> NamedCall<'b> {
    /// A call that has no operands or attributes yet.
    pub fn new(builder: &'b Builder, op: &str) -> Self {
        Self {
            builder,
            op: op.to_owned(),
            attributes: Vec::new(),
            operands: Vec::new(),
        }
    }

    /// A call with the op and the attributes of a NodeDef in protobuf's JSON, and no operands yet.
    pub fn from_json(builder: &'b Builder, node_def: &serde_json::Value) -> Result<Self> {
        Ok(Self::of_node(builder, node_from_json(node_def)?))
    }

    /// A call with the op and the attributes of a node, and no operands yet.
    pub fn of_node(builder: &'b Builder, node: NodeDef) -> Self {
        Self {
            attributes: node.attr,
            ..Self::new(builder, &node.op)
        }
    }

    /// Adds the next operand.
    pub fn input(mut self, operand: impl Into<Data<'b>>) -> Self {
        self.operands.push(operand.into());
        self
    }

    /// Adds the next operands.
    pub fn inputs(mut self, operands: &[Expr<'b>]) -> Self {
        self.operands
            .extend(operands.iter().copied().map(Data::Real));
        self
    }

    /// Sets an attribute.
    pub fn attr(mut self, name: &str, value: impl Into<AttrValue>) -> Self {
        self.set_attribute(name, value.into());
        self
    }

    fn set_attribute(&mut self, name: &str, value: AttrValue) {
        self.attributes.retain(|entry| entry.key != name);
        self.attributes.push(AttrEntry {
            key: name.to_owned(),
            value,
        });
    }

    /// The op's outputs. If an operand is refused, one refused value stands for them all.
    pub fn apply(&self) -> Result<Outputs<'b>> {
        let parts = |data: &Data<'b>| match *data {
            Data::Real(value) => vec![value],
            Data::Complex(real, imaginary) => vec![real, imaginary],
        };
        let values: Vec<Expr> = self.operands.iter().flat_map(parts).collect();
        if rules::is_known(&self.op) && values.iter().any(|value| value.is_refused()) {
            return Ok(self.builder.refuse_after(None, &values).into());
        }
        rules::apply(self.builder, self)
    }

    /// The op's first output, which must be real.
    pub fn single(&self) -> Result<Expr<'b>> {
        let first = self.apply()?.real()?.first().copied();
        first.ok_or_else(|| Finding::invalid(format!("{} has no output", self.op)))
    }
}

impl<'b> Node<'b> for NamedCall<'b> {
    fn op(&self) -> &str {
        &self.op
    }

    fn attributes(&self) -> &[AttrEntry] {
        &self.attributes
    }

    fn operand_count(&self) -> usize {
        self.operands.len()
    }

    fn operand(&self, position: usize) -> Result<Data<'b>> {
        Ok(self.operands[position])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use unmoor_graph::DType;

    use super::*;

    #[test]
    fn an_op_is_called_by_name() {
        let b = &Builder::default();
        let x = b.input(DType::F32, Some(&[2, 3]));
        let call = NamedCall::new(b, "Sum").inputs(&[x, b.int(1)]);
        let sum = call.attr("keep_dims", true).single().unwrap();
        assert_eq!(sum.fact().known_shape().unwrap(), [2, 1]);
    }

    #[test]
    fn an_op_is_called_with_attributes_from_json() {
        let b = &Builder::default();
        let node = json!({"op": "MaxPool", "attr": {
            "T": {"type": "DT_FLOAT"},
            "padding": {"s": "U0FNRQ=="},
            "ksize": {"list": {"i": ["1", "2", "2", "1"]}},
            "strides": {"list": {"i": ["1", "2", "2", "1"]}},
            "explicit_paddings": {"list": {}},
        }});
        let image = b.input(DType::F32, Some(&[1, 5, 5, 4]));
        let pooled = NamedCall::from_json(b, &node)
            .unwrap()
            .input(image)
            .single();
        assert_eq!(pooled.unwrap().fact().known_shape().unwrap(), [1, 3, 3, 4]);
    }

    #[test]
    fn an_unread_attribute_and_an_unknown_op_are_refused() {
        let b = &Builder::default();
        let cause = |call: NamedCall| call.single().err().unwrap().cause;
        let relu = NamedCall::new(b, "Relu")
            .input(b.int(1))
            .attr("slope", 0.5_f32);
        assert_eq!(
            cause(relu),
            "the attribute 'slope' of Relu is not understood"
        );
        assert_eq!(cause(NamedCall::new(b, "Zeta3")), "Zeta3 is not supported");
    }

    #[test]
    fn a_refused_operand_gives_a_refused_output() {
        let b = &Builder::default();
        let refused = b.refuse(Finding::unsupported("it is custom code"));
        let output = NamedCall::new(b, "Relu").input(refused).single();
        assert!(output.unwrap().is_refused());
    }
}
