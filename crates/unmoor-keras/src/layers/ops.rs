//! Builds op layers through the op table. What is particular to Keras is here: masks, half
//! precision, and complex tensors between layers.

use std::cell::RefCell;
use std::collections::HashMap;

use unmoor_graph::DType;
use unmoor_model::{Builder, Code, Expr, Finding};
use unmoor_ops::Data;
use unmoor_ops::python::{Invocation, Value};

use super::{Call, Flow, Formula};
use crate::Result;
use crate::config::{Layer, Provider, op_layers};

/// The complex tensors that op layers gave. Each flows on as a refused value, which only another
/// op layer can trade for its parts.
#[derive(Default)]
pub struct ComplexTensors<'b>(RefCell<HashMap<unmoor_graph::Value, Data<'b>>>);

impl<'b> ComplexTensors<'b> {
    /// Whether a layer can use a tensor.
    pub fn is_usable(&self, layer: &Layer, value: Expr<'b>) -> bool {
        let is_op = matches!(layer.provider, Provider::TensorFlow | Provider::KerasOps);
        !value.is_refused() || is_op && self.0.borrow().contains_key(&value.id())
    }

    fn data(&self, value: Expr<'b>) -> Data<'b> {
        match self.0.borrow().get(&value.id()) {
            Some(&complex) => complex,
            None if computed(value.dtype()) == value.dtype() => value.into(),
            None => value.cast(DType::F32).into(),
        }
    }

    fn value(&self, b: &'b Builder, data: Data<'b>) -> Expr<'b> {
        let parts = match data {
            Data::Real(value) => return value,
            Data::Complex(real, imaginary) => [real, imaginary],
        };
        let finding = Finding::new(
            Code::UnsupportedLayer,
            "this layer's result is complex, and ONNX has no complex tensors",
            "Change the model to take the real and imaginary parts, or the magnitude, before \
                the value reaches an output or another layer.",
        );
        let value = b.refuse_after(Some(finding), &parts);
        self.0.borrow_mut().insert(value.id(), data);
        value
    }
}

pub fn rule(layer: &Layer) -> Option<Formula> {
    let is_supported = op_layers::function(layer)?.is_supported();
    is_supported.then_some(Formula::Many(apply))
}

/// Half precision is computed in float32.
fn computed(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        other => other,
    }
}

/// Asks for float32 wherever a call asks for half precision, and tells whether it did.
fn widen_types(invocation: &mut Invocation<Data>) -> bool {
    let mut is_changed = false;
    for value in invocation.values_mut() {
        if let Value::Type(named) = value
            && let Some(dtype) = named.plain()
        {
            is_changed |= computed(dtype) != dtype;
            *named = computed(dtype).into();
        }
    }
    is_changed
}

/// To the user it is a layer that fails, and the way out is that of a layer.
fn of_layer(c: &Call, finding: Finding) -> Finding {
    if finding.code == Code::UnsupportedOp {
        c.unsupported(finding.cause)
    } else {
        finding
    }
}

fn apply<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    // The invocation itself refuses an argument that it does not read.
    for key in c.layer.options.keys().chain(c.node.named.keys()) {
        c.ignore(&[key]);
    }
    let complex = &c.context().complex;
    let node = c.node.map(|flow| complex.data(flow.value));
    let mut invocation = op_layers::decode(c.layer, &node).map_err(|fault| of_layer(c, fault))?;
    let rounded = widen_types(&mut invocation);
    let outputs = invocation.evaluate(c.b, (c.version.0, c.version.1));
    let outputs = outputs.map_err(|fault| of_layer(c, fault))?;
    if outputs.is_empty() {
        return Err(c.unsupported("this layer returns no tensor"));
    }
    let mut flows: Vec<Flow> = Vec::new();
    for data in outputs {
        flows.push(complex.value(c.b, data).into());
    }
    if rounded {
        let cause = "this layer rounded to 16 bits in Keras; the converted layer gives float32";
        let warning = Finding::new(
            Code::Precision,
            cause,
            "Allow a tolerance of about 1e-2 when you compare the results with Keras's.",
        );
        flows
            .iter()
            .for_each(|flow| c.b.warn(flow.value, warning.clone()));
    } else if let ([input], [output]) = (&c.node.tensors()[..], &mut flows[..])
        && input.value == output.value
        && op_layers::may_change_nothing(c.layer)
    {
        output.mask = input.mask;
    }
    Ok(flows)
}
