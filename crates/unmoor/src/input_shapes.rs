//! Narrows the shapes of inputs: to what their uses demand, and to the batch size that was asked
//! for.

use std::collections::HashMap;

use unmoor_graph::{Dim, Scope, Value};
use unmoor_model::ops::Op;
use unmoor_model::{Applied, Code, Expr, Finding, Model, Port, list_names};

/// The shape that a value must have. `None` is any size.
type Demand = Vec<Option<i64>>;

/// The inputs that may be narrowed. One with a default keeps the shape that its default has.
fn free_inputs(model: &Model) -> impl Iterator<Item = (usize, Expr<'_>)> {
    let is_free = |port: &Port| model.defaults.iter().all(|(input, _)| *input != port.value);
    let free = model
        .inputs
        .iter()
        .enumerate()
        .filter(move |(_, port)| is_free(port));
    free.map(|(position, port)| (position, model.builder.expr(port.value)))
}

/// A demand on one axis of a value whose rank is known.
fn along(x: Expr, axis: i64, size: i64) -> Option<Demand> {
    let mut demand = vec![None; x.rank()?];
    let axis = axis.checked_rem_euclid(demand.len() as i64)?;
    demand[axis as usize] = Some(size);
    Some(demand)
}

/// What a node demands of one operand, given what is demanded of its result.
fn demand_of<'b>(node: &Applied<'b>, result: Option<&Demand>) -> Option<(Expr<'b>, Demand)> {
    let x = node.inputs();
    Some(match &node.node.op {
        Op::Transpose(order) => {
            let mut demand = vec![None; order.len()];
            for (&axis, &size) in order.iter().zip(result.into_iter().flatten()) {
                demand[axis] = size;
            }
            (x[0], demand)
        }
        Op::MatMul if x[1].rank() == Some(2) => (x[0], along(x[0], -1, x[1].known_size(0)?)?),
        Op::Conv { groups, .. } => (
            x[0],
            along(x[0], 1, x[1].known_size(1)?.checked_mul(*groups)?)?,
        ),
        Op::Unary(_) | Op::Cast(_) | Op::Softmax { .. } => (x[0], result?.clone()),
        Op::Binary(_) => {
            let (own, other) = if x[0].rank().is_none() {
                (x[0], x[1])
            } else {
                (x[1], x[0])
            };
            match other.rank()? {
                0 => (own, result?.clone()),
                // The other operand cannot have given the result its rank, but may have widened it.
                rank if rank < result?.len() => (own, vec![None; result?.len()]),
                _ => return None,
            }
        }
        _ => return None,
    })
}

/// Gives each input without a rank the one that its uses demand, as a convolution demands four
/// axes.
pub(crate) fn infer_ranks(model: &mut Model) {
    if free_inputs(model).all(|(_, input)| input.rank().is_some()) {
        return;
    }
    let b = &model.builder;
    let mut demands: HashMap<Value, Demand> = HashMap::new();
    // What stands in a branch or a loop may never run.
    for &id in model.live().nodes_in(Scope::ROOT).iter().rev() {
        let node = b.applied(id);
        let result = node
            .node
            .outputs
            .first()
            .and_then(|first| demands.get(first));
        if let Some((operand, demand)) = demand_of(&node, result) {
            demands.entry(operand.id()).or_insert(demand);
        }
    }
    let dim = |size: &Option<i64>| size.map_or_else(|| b.symbols().fresh(), Dim::Known);
    let demanded = |(position, input): (usize, Expr)| {
        let demand = demands.get(&input.id())?;
        Some((position, demand.iter().map(dim).collect()))
    };
    let unranked = free_inputs(model).filter(|(_, input)| input.rank().is_none());
    let shapes = unranked.filter_map(demanded).collect();
    model.narrow_inputs(shapes);
}

/// Fixes the first axis of each input in which it is open.
pub(crate) fn fix_batch(model: &mut Model, batch: u32) -> Result<(), Finding> {
    let refuse =
        |cause: String, advice| Err(Finding::new(Code::InvalidOption, cause, advice).at("--batch"));
    if batch == 0 {
        return refuse("a batch of 0 holds nothing".into(), "Pass 1 or more.");
    }
    let wanted = Dim::Known(batch.into());
    let mut shapes = Vec::new();
    let mut fixed = Vec::new();
    for (position, input) in free_inputs(model) {
        let mut dims = input.dims().unwrap_or_default();
        match dims.first().map(|first| first.known()) {
            None => {}
            Some(Some(size)) => fixed.push(size),
            Some(None) => {
                dims[0] = wanted;
                shapes.push((position, dims));
            }
        }
    }
    if shapes.is_empty() && !fixed.contains(&batch.into()) {
        let cause =
            "no input of the model has an open first axis, so there is no batch size to fix".into();
        return refuse(
            cause,
            "Leave the option out, or give whole shapes with --inputs.",
        );
    }
    model.narrow_inputs(shapes);
    Ok(())
}

/// The warning for inputs and outputs without a rank, which ONNX's checker does not allow.
pub(crate) fn warn_of_unranked(model: &Model) -> Option<Finding> {
    let is_unranked = |port: &&Port| model.builder.expr(port.value).rank().is_none();
    let cause = "the number of axes of this tensor is unknown, which onnxruntime allows, but \
        onnx.checker and OpenVINO do not";
    let mut ports = &model.outputs;
    let mut advice =
        "Fix more sizes with --inputs, or name an earlier tensor with --outputs.".to_owned();
    if model.inputs.iter().any(|port| is_unranked(&port)) {
        ports = &model.inputs;
        let spell = |port: &Port| {
            let shape = if is_unranked(&port) { "[SIZES]" } else { "" };
            format!("{}{shape}", port.name)
        };
        let inputs = Vec::from_iter(model.inputs.iter().map(spell)).join(",");
        advice = format!(
            "Pass --inputs '{inputs:.400}'. Replace SIZES with sizes such as -1,28,28, or \
                with nothing for a scalar."
        );
    }
    let names = Vec::from_iter(ports.iter().filter(is_unranked).map(|port| &port.name));
    (!names.is_empty())
        .then(|| Finding::new(Code::UnknownRank, cause, advice).at(list_names(names)))
}
