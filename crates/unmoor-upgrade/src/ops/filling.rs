//! Calls that fill a shape, or draw random numbers. No op of Keras 3 takes a computed shape, so
//! these start from a tensor that has it.

use serde_json::{Value as Json, json};
use unmoor_keras::config::{Argument, Node, Provider};

use super::Op;
use crate::emulation::emulate_with;
use crate::graph::Given;

pub fn spell(op: &mut Op) -> Option<Given> {
    match op.call.name() {
        "zeros" => filled(op, "ZerosLike", "shape"),
        "ones" => filled(op, "OnesLike", "shape"),
        "Fill" => {
            let ones = filled(op, "OnesLike", "dims")?;
            Some(op.plain("Multiply", [ones, op.operand("value")?]))
        }
        "random.normal" => {
            let zeros = filled(op, "ZerosLike", "shape")?;
            let noise = always_training(op, "GaussianNoise", json!({"stddev": 1.0}), zeros);
            let scaled = op.plain("Multiply", [noise, op.operand("stddev")?]);
            Some(op.plain("Add", [scaled, op.operand("mean")?]))
        }
        "dropout" => {
            let options =
                json!({"rate": op.fixed("rate")?, "noise_shape": op.fixed("noise_shape")?});
            Some(always_training(op, "Dropout", options, op.operand("x")?))
        }
        _ => None,
    }
}

fn filled(op: &mut Op, class: &str, shape: &str) -> Option<Given> {
    let known = op.known?;
    // The known shape and type are those that these ask for.
    op.call.get(shape);
    op.call.get("dtype");
    let options = json!({"dtype": known.dtype.to_string()});
    Some(op.emit(class, options, [Argument::Tensor(known.like?)]))
}

fn always_training(op: &mut Op, class: &str, options: Json, x: Given) -> Given {
    let result = op
        .graph
        .add(class, Provider::Layers, options, Node::with(vec![x]));
    emulate_with(&mut op.graph.layers[result.layer], "always_trains", true);
    Argument::Tensor(result)
}
