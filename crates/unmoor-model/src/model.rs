use std::rc::Rc;

use unmoor_graph::Value;

use crate::ops::Op;
use crate::{Builder, Expr, Finding, Live};

/// A named input or output of a model.
#[derive(Clone)]
pub struct Port {
    /// The name that users know it by.
    pub name: String,
    /// Its value in the graph.
    pub value: Value,
}

impl Port {
    /// Names a value.
    pub fn new(name: impl Into<String>, value: Expr) -> Self {
        Self {
            name: name.into(),
            value: value.id(),
        }
    }
}

/// A function from named inputs to named outputs.
pub struct Model {
    /// The graph, with the warnings that building it gave.
    pub builder: Builder,
    /// The inputs, in order. One whose value has a default is listed in `defaults` too.
    pub inputs: Vec<Port>,
    /// The outputs, in order.
    pub outputs: Vec<Port>,
    /// Inputs that may be left unfed, each with its constant.
    pub defaults: Vec<(Value, Value)>,
}

impl Model {
    /// The nodes that the outputs need.
    pub fn live(&self) -> Rc<Live> {
        Live::of(
            self.outputs
                .iter()
                .map(|port| self.builder.expr(port.value)),
        )
    }

    /// Why the model cannot be converted. Empty if it can.
    pub fn refusals(&self) -> Vec<Finding> {
        let live = self.live();
        let refusals = live
            .nodes()
            .filter_map(|id| match &self.builder.applied(id).node.op {
                Op::Refused(finding) => finding.as_deref().cloned(),
                _ => None,
            });
        Finding::merge(refusals)
    }

    /// Takes the warnings given since the last call, about what the outputs need.
    pub fn take_warnings(&self) -> Vec<Finding> {
        let live = self.live();
        Finding::merge(self.builder.take_warnings(|subject| live.uses(subject) > 0))
    }

    /// The values of the outputs.
    pub fn output_values(&self) -> Vec<Expr<'_>> {
        self.outputs
            .iter()
            .map(|port| self.builder.expr(port.value))
            .collect()
    }
}
