//! Builds a model from its layers.

mod ends;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

pub use crate::config::dtype_named;
pub use crate::layers::Call;
pub use ends::{Request, import};
use itertools::Itertools;
use unmoor_graph::{DType, Value};
use unmoor_model::{Builder, Code, Expr, Finding};

use crate::config::Schedule;
use crate::config::{Layer, Network, Node, Reference};
use crate::version::Version;
use crate::{Result, layers};

/// How many nodes of a graph a layer may stand for, and how many steps it takes to call one.
const NODES_PER_LAYER: usize = 16;
const WORK_PER_CALL: usize = 16;

/// A tensor between layers, with the mask that goes with it.
#[derive(Clone, Copy)]
pub struct Flow<'b> {
    pub value: Expr<'b>,
    pub mask: Option<Expr<'b>>,
}

impl<'b> From<Expr<'b>> for Flow<'b> {
    fn from(value: Expr<'b>) -> Self {
        Self { value, mask: None }
    }
}

/// One state of a stateful layer.
pub struct State<'b> {
    pub name: String,
    pub input: Expr<'b>,

    pub latest: Expr<'b>,
}

pub struct Importer<'b> {
    pub b: &'b Builder,
    pub version: Version,
    pub states: RefCell<Vec<State<'b>>>,
    /// The tensors that a layer has taken the mask off, for all that read them later.
    pub unmasked: RefCell<HashSet<Value>>,
    /// What the first call of each layer gave, by its path.
    results: RefCell<HashMap<String, Vec<Flow<'b>>>>,
}

impl<'b> Importer<'b> {
    /// Calls a layer. If that fails, one refused value stands for all its outputs.
    pub fn call(
        &self,
        layer: &Layer,
        path: &str,
        node: &Node<Flow<'b>>,
        training: bool,
    ) -> Vec<Flow<'b>> {
        let outer = self.b.origin();
        self.b.enter(path, &layer.class);
        let inputs = node.tensors().iter().map(|flow| flow.value).collect_vec();
        let outputs = match self.apply(layer, path, node, training) {
            Ok(Some(outputs)) => outputs,
            failed => vec![self.b.refuse_after(failed.err(), &inputs).into()],
        };
        self.note_masks(&outputs);
        self.results
            .borrow_mut()
            .entry(path.to_owned())
            .or_insert_with(|| outputs.clone());
        self.b.set_origin(outer);
        outputs
    }

    fn note_masks(&self, flows: &[Flow<'b>]) {
        for flow in flows.iter().filter(|flow| flow.mask.is_some()) {
            self.unmasked.borrow_mut().remove(&flow.value.id());
        }
    }

    /// `None` if only an input is at fault.
    fn apply(
        &self,
        layer: &Layer,
        path: &str,
        node: &Node<Flow<'b>>,
        training: bool,
    ) -> Result<Option<Vec<Flow<'b>>>> {
        self.b
            .count_work(WORK_PER_CALL + layer.options.len() / 8 + path.len() / 64);
        let rule = layers::rule(layer)?;
        if layer.network.is_none() && node.tensors().iter().any(|flow| flow.value.is_refused()) {
            return layer
                .descendants()
                .into_iter()
                .try_for_each(|inner| layers::rule(inner).map(drop))
                .map(|()| None);
        }
        let call = Call::new(self, layer, path, node, training)?;
        let outputs = rule.apply(&call)?;
        if !outputs.iter().any(|flow| flow.value.is_refused()) {
            call.check_all_was_read()?;
        }
        if call.is_half_precision() {
            let cause =
                "this layer computed in 16 bits; here it computes in float32, and so rounds less";
            let advice =
                "Compare with a tolerance of about 1e-2. For a smaller file, pass --float16.";
            outputs.iter().for_each(|flow| {
                self.b
                    .warn(flow.value, Finding::new(Code::Precision, cause, advice))
            });
        }
        Ok(Some(outputs))
    }

    /// Runs the layers of a model, each after those that feed it. Their paths start with `prefix`.
    pub fn run(
        &self,
        model: &Layer,
        prefix: &str,
        inputs: &[Flow<'b>],
        training: bool,
    ) -> Result<Vec<Flow<'b>>> {
        let network = model
            .network
            .as_ref()
            .filter(|network| network.inputs.len() == inputs.len());
        let network @ Network {
            nodes,
            inputs: input_layers,
            outputs,
            ..
        } = network.ok_or_else(|| {
            Finding::invalid(format!("the model is called with {} inputs", inputs.len()))
        })?;
        let fed = |(&at, &flow): (&usize, &Flow<'b>)| {
            ((at, 0), vec![adapted(flow, model, &model.inner[at])])
        };
        let mut done: HashMap<_, _> = input_layers.iter().zip(inputs).map(fed).collect();
        let key = |reference: &Reference| (reference.layer, reference.node);
        let (mut pending, mut begun) =
            (outputs.iter().rev().map(key).collect_vec(), HashSet::new());
        self.note_masks(inputs);
        // Which layers still see a mask then depends on the order in which they run.
        let unmasks = |layer: &Layer| layers::takes_masks_away(layer, self.version);
        if model.descendants().into_iter().any(unmasks) {
            pending.extend(
                Schedule::of(network)?
                    .as_keras_runs(network)
                    .into_iter()
                    .rev(),
            );
        }
        let flow = |done: &HashMap<_, Vec<Flow<'b>>>, reference: Reference| {
            let flows = &done[&key(&reference)];
            let found = flows
                .get(reference.output)
                .or(flows.first().filter(|flow| flow.value.is_refused()));
            let fault = || {
                Finding::invalid("the layer has fewer outputs than the model uses")
                    .at(&model.inner[reference.layer].name)
            };
            let flow = found
                .copied()
                .unwrap_or_else(|| self.b.refuse(fault()).into());
            if self.unmasked.borrow().contains(&flow.value.id()) {
                flow.value.into()
            } else {
                flow
            }
        };
        while let Some(next @ (at, call)) = pending.pop() {
            if done.contains_key(&next) {
                continue;
            }
            self.b
                .check_size()
                .map_err(|finding| finding.at(&model.name))?;
            let (layer, path) = (
                &model.inner[at],
                format!("{prefix}{}", model.inner[at].name),
            );
            let miswired =
                |cause| Finding::new(Code::InvalidGraph, cause, "Save the model again.").at(&path);
            let node = nodes[at]
                .get(call)
                .ok_or_else(|| miswired("the model uses this layer, but nothing feeds it"))?;
            let needed = node
                .tensors()
                .iter()
                .rev()
                .map(key)
                .filter(|key| !done.contains_key(key))
                .collect_vec();
            if needed.is_empty() {
                let flows = self.call(
                    layer,
                    &path,
                    &node.map(|reference| flow(&done, reference)),
                    training,
                );
                done.insert(next, flows);
            } else if begun.insert(next) {
                pending.push(next);
                pending.extend(needed);
            } else {
                return Err(miswired("this layer feeds itself"));
            }
        }
        // The last layer of a Sequential may have several outputs.
        if let Some(last) = outputs.first().filter(|_| model.class == "Sequential") {
            return Ok(done.remove(&key(last)).unwrap_or_default());
        }
        Ok(outputs.iter().map(|&output| flow(&done, output)).collect())
    }
}

/// What a model makes of a tensor that is not quite what its input layer declares.
fn adapted<'b>(flow: Flow<'b>, model: &Layer, input: &Layer) -> Flow<'b> {
    let Some(shape) = input
        .option("batch_shape")
        .and_then(|shape| shape.as_array())
    else {
        return flow;
    };
    let x = match flow.value.rank() {
        Some(rank) if rank == shape.len() + 1 && flow.value.known_size(-1) == Some(1) => {
            flow.value.squeeze(&[-1])
        }
        Some(rank) if rank + 1 == shape.len() && shape[rank] == 1 => flow.value.unsqueeze(&[-1]),
        _ => flow.value,
    };
    let is_kept =
        |dtype: &DType| model.class == "Pipeline" || matches!(dtype, DType::F16 | DType::BF16);
    let dtype = input
        .policy()
        .and_then(dtype_named)
        .filter(|dtype| !is_kept(dtype));
    Flow {
        value: dtype.map_or(x, |dtype| x.cast(dtype)),
        ..flow
    }
}
