//! Calls the layers of a model in turn.

use std::cell::{Cell, Ref, RefCell};
use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::{Builder, Code, Finding};

use super::cuts::Cuts;
use super::outline::LayerCall;
use super::ragged::Ragged;
use super::shapes;
use crate::Result;
use crate::config::{CallId, Layer, Network, Node, Reference, Schedule, dtype_named};
use crate::layers::{self, Call, Context, Flow, PIPELINE, SEQUENTIAL, SavedModels, Walker};
use crate::version::Version;

/// How many steps of the builder's budget it takes to call a layer.
const WORK_PER_CALL: usize = 16;

/// The outputs of the calls that one run of a model has made.
pub type Done<'b> = HashMap<CallId, Vec<Flow<'b>>>;

pub struct Importer<'b> {
    context: Context<'b>,
    pub cuts: Cuts,
    pub ragged: Ragged<'b>,
    results: RefCell<HashMap<String, Vec<Flow<'b>>>>,
    /// How many weights the outline has been told of.
    pub recorded_weights: Cell<usize>,
}

fn precision_warning() -> Finding {
    let cause = "this layer computed in 16 bits in Keras; the converted layer computes in \
        float32, so its results differ slightly";
    let advice = "Allow a tolerance of about 1e-2 when you compare the results with Keras's. For \
        a smaller file, pass --float16.";
    Finding::new(Code::Precision, cause, advice)
}

impl<'b> Importer<'b> {
    pub fn new(
        b: &'b Builder,
        version: Version,
        cuts: Cuts,
        saved_models: Option<&'b dyn SavedModels>,
    ) -> Self {
        let context = Context {
            b,
            version,
            states: RefCell::default(),
            unmasked: RefCell::default(),
            complex: layers::ComplexTensors::default(),
            saved_models,
            latest_mode: false.into(),
        };
        Self {
            context,
            cuts,
            ragged: Ragged::default(),
            results: RefCell::default(),
            recorded_weights: Cell::default(),
        }
    }

    /// What the first call of each layer gave, by its path.
    pub fn results(&self) -> Ref<'_, HashMap<String, Vec<Flow<'b>>>> {
        self.results.borrow()
    }

    fn note_masks(&self, flows: &[Flow<'b>]) {
        let mut unmasked = self.context.unmasked.borrow_mut();
        for flow in flows.iter().filter(|flow| flow.mask.is_some()) {
            unmasked.remove(&flow.value.id());
        }
    }

    /// The outputs of a call, or `None` if only an input is at fault.
    fn apply(
        &self,
        layer: &Layer,
        path: &str,
        node: &Node<Flow<'b>>,
        training: bool,
    ) -> Result<Option<Vec<Flow<'b>>>> {
        let b = self.context.b;
        b.count_work(WORK_PER_CALL + layer.options.len() / 8 + path.len() / 64);
        layers::check_class(layer)?;
        let is_usable = |flow: &Flow<'b>| self.context.complex.is_usable(layer, flow.value);
        if layer.network.is_none() && !node.tensors().iter().all(is_usable) {
            for inner in layer.descendants() {
                layers::check_without_inputs(b, inner, self.context.version)?;
            }
            return Ok(None);
        }
        let lengths = self.ragged.mask_for(layer, node)?;
        let masked = lengths.map(|_| {
            node.map(|flow| Flow {
                mask: lengths,
                ..flow
            })
        });
        let call = Call::new(self, layer, path, masked.as_ref().unwrap_or(node), training)?;
        let outputs = match lengths {
            Some(mask) => self.ragged.call(layer, mask, || layers::apply(&call))?,
            None => layers::apply(&call)?,
        };
        if !is_any_refused(&outputs) {
            call.check_all_was_read()?;
        }
        if call.is_half_precision() {
            for output in &outputs {
                b.warn(output.value, precision_warning());
            }
        }
        Ok(Some(outputs))
    }

    /// A tensor that an earlier call of a model gave, with the mask that it still has.
    fn flow(&self, model: &Layer, done: &Done<'b>, tensor: Reference) -> Flow<'b> {
        let outputs = &done[&tensor.call()];
        let refused = outputs.first().filter(|flow| flow.value.is_refused());
        let Some(&flow) = outputs.get(tensor.output).or(refused) else {
            let fault = Finding::invalid("the layer has fewer outputs than the model uses");
            let fault = fault.at(&model.inner[tensor.layer].name);
            return self.context.b.refuse(fault).into();
        };
        if self.context.unmasked.borrow().contains(&flow.value.id()) {
            return flow.value.into();
        }
        flow
    }

    /// The calls that a run starts with, the first at the end.
    fn first_calls(&self, model: &Layer, network: &Network) -> Result<Vec<CallId>> {
        let mut calls = network
            .outputs
            .iter()
            .rev()
            .map(Reference::call)
            .collect_vec();
        // The order of the layers can decide which of them still see a mask, and which train.
        let version = self.context.version;
        let affects_later = |layer: &Layer| {
            layers::takes_masks_away(layer, version)
                || version.spreads_recorded_mode() && layer.calls_in_training()
        };
        if model.descendants().into_iter().any(affects_later) {
            let in_order = Schedule::of(network)?.as_keras_runs(network);
            calls.extend(in_order.into_iter().rev());
        }
        Ok(calls)
    }

    /// Makes every call that the outputs of a model need.
    pub fn make_calls(
        &self,
        model: &Layer,
        network: &Network,
        prefix: &str,
        inputs: &[Flow<'b>],
        training: bool,
    ) -> Result<Done<'b>> {
        let mut done = Done::new();
        for (&at, &input) in network.inputs.iter().zip(inputs) {
            done.insert((at, 0), vec![adapted(input, model, &model.inner[at])]);
        }
        self.note_masks(inputs);
        let mut pending = self.first_calls(model, network)?;
        let mut begun = HashSet::new();
        while let Some(next @ (at, call)) = pending.pop() {
            if done.contains_key(&next) {
                continue;
            }
            let within_budget = self.context.b.check_size();
            within_budget.map_err(|finding| finding.at(&model.name))?;
            let layer = &model.inner[at];
            let path = format!("{prefix}{}", layer.name);
            let miswired =
                |cause| Finding::new(Code::InvalidGraph, cause, "Save the model again.").at(&path);
            let Some(node) = network.nodes[at].get(call) else {
                return Err(miswired(
                    "the model uses this layer, but it is not connected to any input",
                ));
            };
            let mut needed = node.tensors().iter().map(Reference::call).collect_vec();
            needed.retain(|call| !done.contains_key(call));
            if needed.is_empty() {
                let node = node.map(|tensor| self.flow(model, &done, tensor));
                let call = LayerCall {
                    model,
                    network,
                    id: next,
                    path: &path,
                };
                let outputs = self.outlined(call, || self.call(layer, &path, &node, training));
                shapes::check(network, next, &node, &outputs, &path);
                done.insert(next, outputs);
            } else if begun.insert(next) {
                pending.push(next);
                pending.extend(needed.into_iter().rev());
            } else {
                return Err(miswired("this layer takes its own output as an input"));
            }
        }
        Ok(done)
    }
}

impl<'b> Walker<'b> for Importer<'b> {
    fn context(&self) -> &Context<'b> {
        &self.context
    }

    fn call(
        &self,
        layer: &Layer,
        path: &str,
        node: &Node<Flow<'b>>,
        training: bool,
    ) -> Vec<Flow<'b>> {
        let b = self.context.b;
        let outer = b.origin();
        b.enter(path, &layer.class);
        let inputs = node.tensors().iter().map(|flow| flow.value).collect_vec();
        let outputs = match self.apply(layer, path, node, training) {
            Ok(Some(outputs)) => outputs,
            failed => vec![b.refuse_after(failed.err(), &inputs).into()],
        };
        let outputs = self.cuts.after(b, path, outputs);
        self.note_masks(&outputs);
        let mut results = self.results.borrow_mut();
        results
            .entry(path.into())
            .or_insert_with(|| outputs.clone());
        b.set_origin(outer);
        outputs
    }

    fn run(
        &self,
        model: &Layer,
        prefix: &str,
        inputs: &[Flow<'b>],
        training: bool,
    ) -> Result<Vec<Flow<'b>>> {
        let network = match &model.network {
            Some(network) if network.inputs.len() == inputs.len() => network,
            _ => {
                let cause = format!(
                    "this nested model is called with {} inputs, which is not the number that it \
                    takes",
                    inputs.len()
                );
                return Err(Finding::invalid(cause));
            }
        };
        self.enter_outline(model, network, inputs);
        let mut done = self.make_calls(model, network, prefix, inputs, training)?;
        // The last layer of a Sequential may have several outputs.
        let results = if model.is(&SEQUENTIAL)
            && let [last] = &network.outputs[..]
        {
            done.remove(&last.call()).unwrap_or_default()
        } else {
            let output = |&tensor| self.flow(model, &done, tensor);
            network.outputs.iter().map(output).collect()
        };
        self.leave_outline(model, network, &results);
        Ok(results)
    }
}

fn is_any_refused(flows: &[Flow]) -> bool {
    flows.iter().any(|flow| flow.value.is_refused())
}

/// What a model makes of a tensor that is not quite what its input layer declares.
fn adapted<'b>(flow: Flow<'b>, model: &Layer, input: &Layer) -> Flow<'b> {
    let Some(serde_json::Value::Array(shape)) = input.option("batch_shape") else {
        return flow;
    };
    let x = flow.value;
    let mut value = match x.rank() {
        Some(rank) if rank == shape.len() + 1 && x.known_size(-1) == Some(1) => x.squeeze(&[-1]),
        Some(rank) if rank + 1 == shape.len() && shape[rank] == 1 => x.unsqueeze(&[-1]),
        _ => x,
    };
    if let Some(dtype) = input.policy().and_then(dtype_named)
        && !matches!(dtype, DType::F16 | DType::BF16)
        && !model.is(&PIPELINE)
    {
        value = value.cast(dtype);
    }
    Flow { value, ..flow }
}
