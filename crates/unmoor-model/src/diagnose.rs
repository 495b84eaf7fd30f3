//! Signs that a model, though it converts, is not the one that its author meant to export.

use unmoor_graph::{Scope, Tensor, Value};

use crate::ops::{Binary, Op, Reduction, Unary};
use crate::{Applied, Code, Expr, Finding, IdMap, Model};

const FOR_INFERENCE: &str = "If that is not intended, export the model again with training=False.";

/// A model's weights by name, to be checked once they have been read.
pub struct Weights(Vec<(String, Tensor)>);

impl Weights {
    /// The warning for weights that hold NaN or infinity. Reads those that were not written.
    pub fn check_finite(&self) -> Vec<Finding> {
        let is_mask = |tensor: &Tensor| tensor.all(|x| x == 0.0 || x == 1.0 || x.is_infinite());
        let is_broken = |tensor: &Tensor| {
            !tensor.is_made_of_finite() && !tensor.all(f64::is_finite) && !is_mask(tensor)
        };
        let advice = "Training probably diverged. Export from an earlier checkpoint.";
        let warn = |(name, _): &(String, Tensor)| {
            Finding::new(
                Code::NonFiniteWeights,
                "these weights hold NaN or infinity",
                advice,
            )
            .at(name)
        };
        Finding::merge(
            self.0
                .iter()
                .filter(|(_, tensor)| is_broken(tensor))
                .map(warn),
        )
    }
}

impl Model {
    /// The weights of a model that was just imported.
    pub fn weights(&self) -> Weights {
        let named =
            |(weight, _): (Expr, _)| Some((weight.origin().name.clone(), weight.constant()?));
        Weights(
            self.builder
                .weights()
                .into_iter()
                .filter_map(named)
                .collect(),
        )
    }

    /// The warnings about a model that was just imported.
    pub fn diagnose(&self) -> Vec<Finding> {
        let mut varying = IdMap::<Value, bool>::default();
        for port in &self.inputs {
            varying[port.value] = true;
        }
        let mut warnings = Vec::new();
        for applied in self.live().nodes().map(|id| self.builder.applied(id)) {
            let node = &applied.node;
            let mut read = node
                .inputs
                .iter()
                .chain(node.regions.iter().flat_map(|region| &region.results));
            // A loop may read an input only in its body, or in its condition.
            if node.scope != Scope::ROOT || read.any(|&value| varying[value]) {
                for &output in &node.outputs {
                    varying[output] = true;
                }
            }
            // Inside a branch, an input chooses the mode.
            if node.scope == Scope::ROOT
                && let Some(cause) = training_mode(&applied)
            {
                let warning = Finding::new(Code::TrainingMode, cause, FOR_INFERENCE);
                warnings.push(warning.at_node(&node.origin));
            }
        }
        let fixed = self
            .outputs
            .iter()
            .filter(|port| !self.inputs.is_empty() && !varying[port.value]);
        let advice = "If that is not intended, choose another output with --outputs.";
        warnings.extend(fixed.map(|port| {
            Finding::new(
                Code::ConstantOutput,
                "this output depends on no input",
                advice,
            )
            .at(&port.name)
        }));
        Finding::merge(warnings)
    }
}

/// The value, and those that it follows from by first inputs, a few steps back.
fn lineage(value: Expr<'_>) -> impl Iterator<Item = Expr<'_>> {
    std::iter::successors(Some(value), |value| value.def()?.inputs().first().copied()).take(8)
}

fn training_mode(applied: &Applied) -> Option<&'static str> {
    let x = applied.inputs();
    let is_uniform = |value: Expr| {
        lineage(value)
            .take(3)
            .any(|value| value.op() == Some(Op::Random { normal: false }))
    };
    let is_rate = |value: Expr| value.number().is_some_and(|rate| 0.0 < rate && rate < 1.0);
    let is_coin = |a: Expr, b: Expr| is_uniform(a) && is_rate(b) || is_rate(a) && is_uniform(b);
    const DROPOUT: &str = "dropout is in training mode, so it still drops values at random";
    match applied.node.op {
        Op::Binary(Binary::Less | Binary::LessEqual) if is_coin(x[0], x[1]) => Some(DROPOUT),
        Op::Unary(Unary::Floor)
            if x[0]
                .binary_of(Binary::Add)
                .is_some_and(|(a, b)| is_coin(a, b)) =>
        {
            Some(DROPOUT)
        }
        Op::Unary(Unary::Rsqrt | Unary::Sqrt) if is_batch_variance(x[0]) => {
            Some("batch norm is in training mode, so each result depends on the rest of its batch")
        }
        _ => None,
    }
}

/// The variance is the first mean on the way back. Only batch norm takes it along the first axis of
/// many.
fn is_batch_variance(value: Expr) -> bool {
    let is_mean = |op: Op| {
        matches!(
            op,
            Op::Reduce {
                kind: Reduction::Mean,
                ..
            }
        )
    };
    let Some(mean) = lineage(value).find(|value| value.op().is_some_and(is_mean)) else {
        return false;
    };
    let squares = mean.input(0);
    let axes = mean.input(1).fact().ints().unwrap_or_default();
    let is_square = squares.binary_of(Binary::Mul).is_some_and(|(a, b)| a == b);
    is_square && axes.contains(&0) && Some(axes.len() + 1) == squares.rank()
}
