//! Puts the ops that a Lambda's function comes to in the Lambda's place.

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::{Map, Value as Json, json};
use unmoor_bytecode::{Step, Trace, literal};
use unmoor_graph::{DType, Fact};
use unmoor_keras::config::{Argument, Layer, Network, Node, Provider, Reference, lambda};
use unmoor_keras::layers::{FUNCTIONAL, Flow, IDENTITY, INPUT, LAMBDA, Mask, trace_lambda};
use unmoor_keras::version::Version;
use unmoor_model::{Code, Expr, Finding};
use unmoor_ops::Data;
use unmoor_ops::python::Value;

use super::calls::Imported;
use crate::graph::{Graph, Known};
use crate::upgrader::Upgrader;
use crate::{Result, custom, ops};

/// Whether it is a Lambda whose function comes from the file, and not from the user.
pub fn is_read(upgrader: &Upgrader, layer: &Layer) -> bool {
    if !layer.is(&LAMBDA) || upgrader.is_supplied(&layer.name) {
        return false;
    }
    custom::named_function(layer).is_none_or(|name| {
        !upgrader.is_supplied(name) && lambda::function(layer, "function").is_ok()
    })
}

/// Whether it is a TimeDistributed around a Lambda.
pub fn is_distributed(layer: &Layer) -> bool {
    let wraps_lambda = layer.inner.first().is_some_and(|inner| inner.is(&LAMBDA));
    layer.mask_rule() == Some(Mask::OfSteps) && wraps_lambda
}

/// Makes the Lambda in a TimeDistributed a model of one step, which has room for ops.
pub fn wrap_in_model(function: &mut Layer, imported: &Imported) {
    let steps = imported.inputs.first().copied().flatten();
    let Some(known) = steps.and_then(|steps| Known::of(steps.value)) else {
        return;
    };
    let name = format!("{}_step", function.name);
    let mut input = Layer::new(name, INPUT.class(), Provider::Layers, Map::new());
    let sizes = [None].into_iter().chain(known.shape.into_iter().skip(2));
    input.set("batch_shape", sizes.collect_vec());
    input.set("dtype", known.dtype.to_string());
    let mut model = Layer::new(
        &function.name,
        FUNCTIONAL.class(),
        Provider::Layers,
        Map::new(),
    );
    model.network = Some(Network {
        nodes: vec![Vec::new(), vec![Node::of(Reference::first_of(0))]],
        inputs: vec![0],
        outputs: vec![Reference::first_of(1)],
        input_nesting: Json::Null,
        output_nesting: Json::Null,
        shapes: HashMap::new(),
        keys: HashMap::new(),
    });
    model.inner = vec![input, function.clone()];
    *function = model;
}

fn refusal(layer: &Layer, what: &str) -> Finding {
    let cause = format!("the function of '{}' {what}", layer.name);
    Finding::new(
        Code::CustomCode,
        cause,
        custom::advice_to_supply(&layer.name),
    )
}

/// Ops pass no mask on, and are given none.
fn check_masks(layer: &Layer, imported: &Imported) -> Result<()> {
    let has_mask = |flow: &Flow| flow.mask.is_some();
    let takes_mask = lambda::function(layer, "function").is_ok_and(|own| own.takes("mask"));
    if takes_mask && imported.inputs.iter().flatten().any(has_mask) {
        return Err(refusal(
            layer,
            "reads a mask, and the Keras 3 ops that would replace it cannot read one",
        ));
    }
    let may_give_mask = imported.outputs.is_empty() || imported.outputs.iter().any(has_mask);
    if layer.option("mask").is_some() && may_give_mask {
        return Err(refusal(
            layer,
            "gives a mask, and the Keras 3 ops that would replace it cannot give one",
        ));
    }
    Ok(())
}

/// What is known of an input after the Lambda has cast it to its own float type.
fn fact_of_input(layer: &Layer, version: Version, input: Option<Flow>) -> Fact {
    let Some(x) = input.map(|flow| flow.value).filter(|x| !x.is_refused()) else {
        return Fact::new(DType::F32, None);
    };
    let dtype = match layer.policy() {
        _ if !x.dtype().is_float() || version < Version::TENSORFLOW_1_15 => x.dtype(),
        Some("float64") => DType::F64,
        _ => DType::F32,
    };
    Fact::new(dtype, x.dims())
}

/// Spells the steps of one trace.
struct Inliner<'a, 'b> {
    graph: &'a mut Graph,
    layer: &'a Layer,
    trace: &'a Trace<'b>,
    /// What stands for each tensor of the trace so far.
    values: Vec<Value<Reference>>,
}

impl<'b> Inliner<'_, 'b> {
    fn real(&self, position: usize) -> Option<Expr<'b>> {
        match self.trace.tensors[position] {
            Data::Real(x) => Some(x),
            Data::Complex(..) => None,
        }
    }

    /// A result must be a tensor of the graph even if it is constant.
    fn constant(&self, position: usize) -> Option<Value<Reference>> {
        if self.trace.results.contains(&position) {
            return None;
        }
        literal(&self.real(position)?.constant()?)
    }

    fn known(&self, position: usize) -> Option<Known> {
        let dims = self.real(position)?.dims();
        let like = self.values.iter().enumerate().find_map(|(earlier, value)| {
            let is_alike = self.real(earlier)?.dims() == dims;
            value.tensors().pop().filter(|_| is_alike).copied()
        });
        Known::of(self.real(position)?).map(|known| Known { like, ..known })
    }

    fn spell(&mut self, step: &Step) -> Option<Reference> {
        let call = step.bind(&|&position| self.values[position].clone()).ok()?;
        let known = self.known(step.first_output);
        let result = ops::spell(self.graph, &call, known.as_ref())?;
        // An op of constants alone would not be part of the model.
        self.graph.nodes[result.layer][0]
            .tensors()
            .pop()
            .and(Some(result))
    }

    /// Stands for a step that has no spelling. It is refused only if an output needs it.
    fn placeholder(&mut self, step: &Step) -> Reference {
        let what = format!(
            "applies {} in a way that unmoor cannot express with keras.ops",
            step.name
        );
        let node = Node::with(
            self.values[0]
                .tensors()
                .into_iter()
                .map(|&x| Argument::Tensor(x))
                .collect(),
        );
        let result = self
            .graph
            .add(LAMBDA.class(), Provider::TensorFlow, Json::Null, node);
        let fault = refusal(self.layer, &what).at(self.layer.place());
        self.graph.layers[result.layer].weights = Err(fault);
        result
    }

    /// `end` is the position after the step's last output.
    fn add_step(&mut self, step: &Step, end: usize) {
        let positions = step.first_output..end;
        let constants = positions.clone().map(|position| self.constant(position));
        if let Some(constants) = constants.collect::<Option<Vec<_>>>() {
            return self.values.extend(constants);
        }
        let own = self.spell(step).unwrap_or_else(|| self.placeholder(step));
        let outputs = (0..positions.len()).map(|output| Reference { output, ..own });
        self.values.extend(outputs.map(Value::Tensor));
    }

    /// An input that is returned as it is still needs a layer, which bears the Lambda's name.
    fn result(&mut self, position: usize, input_count: usize, keeps_mask: bool) -> Reference {
        let x = *self.values[position].tensors()[0];
        if position >= input_count {
            x
        } else if keeps_mask {
            self.graph
                .add(IDENTITY.class(), Provider::Layers, Json::Null, Node::of(x))
        } else {
            self.graph.on(x, "Copy", Json::Null)
        }
    }
}

/// Adds the ops for one call of the Lambda at `at`, and gives its outputs.
pub fn inline(
    upgrader: &mut Upgrader,
    graph: &mut Graph,
    at: usize,
    node: &Node<Reference>,
    imported: &Imported,
) -> Result<Vec<Reference>> {
    let layer = &graph.layers[at].clone();
    let version = upgrader.version;
    check_masks(layer, imported)?;
    let mut symbols = HashMap::new();
    let mut values = Vec::new();
    for (old, &input) in node.tensors().into_iter().zip(&imported.inputs) {
        let symbol = imported.b.input_like(fact_of_input(layer, version, input));
        let dtype = symbol.dtype();
        let mut new = old;
        if input.is_some_and(|flow| !flow.value.is_refused() && flow.value.dtype() != dtype) {
            new = graph.on(old, "Cast", json!({"dtype": dtype.to_string()}));
        }
        symbols.insert(old, symbol);
        values.push(Value::Tensor(new));
    }
    let traced = trace_lambda(imported.b, layer, &node.map(|old| symbols[&old]), version);
    let trace = &traced
        .map_err(|fault| custom::with_advice_to_supply(fault, &layer.name))?
        .trace;
    let input_count = trace
        .steps
        .first()
        .map_or(trace.tensors.len(), |step| step.first_output);
    if trace.results.is_empty() || input_count != values.len() {
        return Err(refusal(layer, "does not both take and return tensors"));
    }
    let mut inliner = Inliner {
        graph,
        layer,
        trace,
        values,
    };
    let ends = trace.steps.iter().skip(1).map(|next| next.first_output);
    for (step, end) in trace.steps.iter().zip(ends.chain([trace.tensors.len()])) {
        inliner.add_step(step, end);
    }
    let keeps_mask = imported.outputs.iter().any(|flow| flow.mask.is_some());
    let results = trace.results.iter();
    let results = results.map(|&position| inliner.result(position, input_count, keeps_mask));
    let results = results.collect_vec();
    graph.swap_names(at, results[0].layer);
    if (LAMBDA.depends_on_mode)(layer, version) {
        let cause = "this Lambda's function may do something else in training, and unmoor keeps \
            only what it does in prediction";
        upgrader.warn_of_training(
            &layer.place(),
            cause,
            &custom::advice_to_supply(&layer.name),
        );
    }
    Ok(results)
}
