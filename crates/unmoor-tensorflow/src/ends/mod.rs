//! Decides which tensors are the inputs and the outputs, and what they are called. Converting and
//! inspecting both go by this one choice.

mod end;
mod flow;
mod head;
mod leaves;
mod network;
mod prediction;
mod signature;
mod switches;

use std::cell::OnceCell;

pub use end::{End, result_name};
use flow::Flow;
pub use flow::optimiser;
use itertools::Itertools;
pub use prediction::Candidate;
use signature::Signature;
pub use signature::{public_signatures, signature_ends};
use unmoor_formats::proto::tensorflow::MetaGraphDef;
use unmoor_model::{Code, Finding, list_names, suggest};
use unmoor_options::Request;

use crate::body::Body;
use crate::library::Library;

pub const EXPORT_INSIDE_GRAPH: &str = "Export from the graph that holds the model: in TensorFlow \
    1, inside `with model.graph.as_default():`.";

/// The inputs and outputs of the part that is converted.
#[derive(Default)]
pub struct Ends {
    pub inputs: Vec<End>,
    pub outputs: Vec<End>,
    /// Tensors that are run only to reach outputs that lie inside functions.
    pub callers: Vec<End>,
    /// Whether any other placeholder that the outputs need becomes an input too.
    pub is_open: bool,
    /// What the user should know of the choice.
    pub warnings: Vec<Finding>,
    /// What to tell if the model is refused.
    pub hint: Option<Finding>,
}

/// The side of the model that a name typed by the user lies on.
#[derive(Clone, Copy)]
enum Side {
    Input,
    Output,
}

/// Makes the choice for one graph and one request.
pub struct Chooser<'a, 'g> {
    graph: &'a Body<'g>,
    library: &'a Library<'g>,
    request: &'a Request,
    signature: Option<Signature>,
    flow: OnceCell<Flow<'a, 'g>>,
}

/// The `NAME=VALUE` pairs of `--set`.
pub fn fixed_inputs(request: &Request) -> Result<Vec<(&str, &str)>, Finding> {
    let mut pairs = Vec::new();
    for item in request.set() {
        let Some((name, value)) = item.split_once('=') else {
            let cause = format!("'{item}' does not have the form NAME=VALUE");
            let advice = "Give the input's name and its value, such as is_training=false.";
            return Err(Finding::new(Code::InvalidOption, cause, advice).at("--set"));
        };
        pairs.push((name.trim(), value.trim()));
    }
    Ok(pairs)
}

impl<'a, 'g> Chooser<'a, 'g> {
    pub fn new(
        meta_graph: &MetaGraphDef,
        graph: &'a Body<'g>,
        library: &'a Library<'g>,
        request: &'a Request,
    ) -> Result<Self, Finding> {
        let signature = Signature::choose(meta_graph, graph, request)?;
        Ok(Self {
            graph,
            library,
            request,
            signature,
            flow: OnceCell::new(),
        })
    }

    fn flow(&self) -> &Flow<'a, 'g> {
        self.flow.get_or_init(|| Flow::new(self.graph))
    }

    /// The ends that the signature has on one side.
    fn keyed(&self, side: Side) -> &[End] {
        match (&self.signature, side) {
            (None, _) => &[],
            (Some(signature), Side::Input) => &signature.inputs,
            (Some(signature), Side::Output) => &signature.outputs,
        }
    }

    pub fn choose(&self) -> Result<Ends, Finding> {
        let mut ends = Ends::default();
        self.choose_inputs(&mut ends)?;
        self.choose_outputs(&mut ends)?;
        let is_in_function = |end: &End| self.graph.position(&end.node).is_none();
        if ends.outputs.iter().any(is_in_function) {
            ends.callers = match &self.signature {
                Some(signature) => signature.outputs.clone(),
                None => leaves::outputs(self.flow(), &[])?,
            };
        }
        if *self.request.use_graph_names() {
            for end in ends.inputs.iter_mut().chain(&mut ends.outputs) {
                end.name = end.graph_name.clone();
            }
        }
        ends.outputs = ends
            .outputs
            .into_iter()
            .unique_by(|end| end.name.clone())
            .collect();
        for output in &ends.outputs {
            self.check_computed(output, &ends.inputs)?;
        }
        if ends.outputs.is_empty() {
            let cause = "the model has no signature with outputs, and its graph computes nothing";
            let advice =
                "Name the outputs with --outputs, or save the model again with a signature.";
            return Err(Finding::new(Code::EmptyGraph, cause, advice));
        }
        Ok(ends)
    }

    /// The inputs that `--inputs` names.
    fn named_inputs(&self) -> Result<Vec<End>, Finding> {
        let mut inputs = Vec::new();
        for (name, given_shape) in self.request.shaped_inputs() {
            inputs.push(End {
                given_shape,
                ..self.resolve(&name, Side::Input, "--inputs")?
            });
        }
        Ok(inputs)
    }

    fn choose_inputs(&self, ends: &mut Ends) -> Result<(), Finding> {
        let request = self.request;
        let named = self.named_inputs()?;
        let is_cut = !named.is_empty() || !request.outputs().is_empty();
        ends.is_open = self.signature.is_none() && named.is_empty();

        let mut inputs = Vec::new();
        // Of two values for one input, the later counts.
        for (name, value) in fixed_inputs(request)?.into_iter().rev() {
            let end = self.resolve(name, Side::Input, "--set")?;
            let shaped = named.iter().find(|input| input.is_same_tensor(&end));
            inputs.push(End {
                given_shape: shaped.and_then(|input| input.given_shape.clone()),
                given_value: Some(value.to_owned()),
                ..end
            });
        }
        inputs.extend(named);
        for end in self.keyed(Side::Input) {
            inputs.push(End {
                is_optional: is_cut,
                ..end.clone()
            });
        }
        for name in request.ignore_default() {
            inputs.push(
                self.resolve(name, Side::Input, "--ignore_default")?
                    .optional(),
            );
        }
        for name in request.use_default() {
            let defaulted = self.resolve(name, Side::Input, "--use_default")?;
            if let Some(node) = self.graph.position(&defaulted.node)
                && self.graph.op(node) != "PlaceholderWithDefault"
            {
                let cause = format!("'{name}' has no default value");
                let advice = "Leave it out of --use_default.";
                ends.warnings
                    .push(Finding::new(Code::InvalidOption, cause, advice).at("--use_default"));
            }
            inputs.retain(|end| end.given_value.is_some() || !end.is_same_tensor(&defaulted));
        }
        // Two names can stand for one tensor. It is fed under the first.
        ends.inputs = inputs
            .into_iter()
            .unique_by(|end| (end.node.clone(), end.index))
            .collect();
        Ok(())
    }

    fn choose_outputs(&self, ends: &mut Ends) -> Result<(), Finding> {
        let named = self.request.outputs();
        if !named.is_empty() {
            let resolve = |name: &String| self.resolve(name, Side::Output, "--outputs");
            ends.outputs = named.iter().map(resolve).try_collect()?;
            return Ok(());
        }
        if let Some(signature) = &self.signature {
            ends.outputs = signature.outputs.clone();
            return Ok(());
        }
        let predictions = self.predictions();
        if !predictions.is_empty() {
            ends.warnings.push(tell_choice(&predictions));
            let chosen = predictions
                .into_iter()
                .filter(|candidate| candidate.is_chosen);
            ends.outputs = chosen.map(|candidate| candidate.end).collect();
            return Ok(());
        }
        let fed = ends.inputs.iter().filter(|end| end.given_value.is_none());
        ends.outputs = leaves::outputs(self.flow(), &fed.cloned().collect_vec())?;
        let cause = "no outputs were named, so every tensor that no other node reads was taken as \
            an output";
        let advice = format!(
            "Pass --outputs with those that you need. Likely ones are: {}.",
            certain_names(&ends.outputs)
        );
        let is_several = ends.outputs.iter().filter(|end| !end.is_optional).count() > 1;
        // Only the leaves of a frozen graph are sure to be what its author meant.
        if optimiser(self.graph.nodes).is_some() || (is_several && self.flow().has_variables()) {
            ends.warnings
                .push(Finding::new(Code::ChosenOutputs, cause, &advice));
        }
        if is_several {
            ends.hint = Some(Finding::new(Code::SeveralChoices, cause, advice));
        }
        Ok(())
    }

    /// What may be the prediction, best first. Empty unless this is a training graph.
    pub fn predictions(&self) -> Vec<Candidate> {
        if !prediction::is_training_graph(self.flow()) {
            return Vec::new();
        }
        prediction::candidates(self.flow(), &self.named_inputs().unwrap_or_default())
    }

    /// The warning for those of these inputs that only switch dropout or batch norm.
    pub fn training_switches(&self, inputs: &[End]) -> Option<Finding> {
        let may_switch = |op: &str| matches!(op, "Switch" | "If" | "StatelessIf" | "RandomUniform");
        if !self.graph.nodes.iter().any(|node| may_switch(&node.op)) {
            return None;
        }
        let mut names = Vec::new();
        let mut settings = Vec::new();
        for end in inputs {
            if let Some(node) = self.graph.position(&end.node)
                && self.graph.op(node).starts_with("Placeholder")
                && let Some(value) = switches::inference_value(self.flow(), node)
            {
                names.push(&end.name);
                settings.push(format!("{}={value}", end.name));
            }
        }
        if names.is_empty() {
            return None;
        }
        let cause = "this input only switches dropout or batch norm between training and inference";
        let advice = format!(
            "For inference, make it a constant with --set {}",
            settings.join(",")
        );
        Some(Finding::new(Code::TrainingSwitch, cause, advice).at_all(names))
    }

    /// The end that a name typed by the user stands for.
    fn resolve(&self, name: &str, side: Side, option: &str) -> Result<End, Finding> {
        let keyed = self.keyed(side);
        let tensor = End::tensor(name);
        if let Some(end) = keyed.iter().find(|end| end.name == name) {
            return Ok(end.clone());
        }
        let is_same = |end: &&End| end.is_same_tensor(&tensor) || end.graph_name == tensor.name;
        if let Some(end) = keyed.iter().find(is_same) {
            return Ok(End {
                name: tensor.name,
                ..end.clone()
            });
        }
        if self.graph.position(&tensor.node).is_some() || self.library.has_node(&tensor.node) {
            return Ok(tensor);
        }
        if let Some(end) = keyed.iter().find(|end| end.name == tensor.node) {
            return Ok(end.clone());
        }

        let keys = keyed.iter().map(|end| &*end.name);
        let nodes = self.graph.nodes.iter().map(|node| &*node.name);
        let close = suggest(&tensor.node, keys.clone().chain(nodes));
        let likely = match side {
            _ if !keyed.is_empty() => list_names(keys),
            Side::Input => {
                let flow = self.flow();
                list_names(
                    flow.placeholders()
                        .map(|node| format!("{}:0", flow.name(node))),
                )
            }
            Side::Output => self.likely_outputs(),
        };
        let cause = format!("the model has no tensor '{name}'");
        let advice = format!("{close}Likely ones are: {likely}.");
        Err(Finding::new(Code::UnknownName, cause, advice).at(option))
    }

    /// Outputs to propose in a message.
    fn likely_outputs(&self) -> String {
        let predictions = self.predictions();
        if predictions.is_empty() {
            return certain_names(&leaves::outputs(self.flow(), &[]).unwrap_or_default());
        }
        list_names(predictions.iter().map(|candidate| &candidate.end.name))
    }

    fn check_computed(&self, output: &End, inputs: &[End]) -> Result<(), Finding> {
        let op = self
            .graph
            .position(&output.node)
            .map(|node| self.graph.op(node));
        let is_placeholder = matches!(op, Some("Placeholder" | "PlaceholderV2"));
        if !is_placeholder || inputs.iter().any(|input| input.node == output.node) {
            return Ok(());
        }
        let cause = format!(
            "the output is the placeholder '{}': something that is fed, not something that the \
             model computes",
            output.node
        );
        let advice = format!(
            "Pass --outputs with a computed tensor. Likely ones are: {}.",
            self.likely_outputs()
        );
        Err(Finding::new(Code::OutputIsPlaceholder, cause, advice).at(&output.name))
    }
}

/// The names of the ends that are sure to exist, for a message.
fn certain_names(ends: &[End]) -> String {
    list_names(
        ends.iter()
            .filter(|end| !end.is_optional)
            .map(|end| &end.name),
    )
}

/// Says which of the candidates were chosen, and names the runners-up.
fn tell_choice(candidates: &[Candidate]) -> Finding {
    let names = |is_chosen: bool| {
        let kind = candidates
            .iter()
            .filter(|candidate| candidate.is_chosen == is_chosen);
        list_names(kind.map(|candidate| &candidate.end.name))
    };
    let cause = format!(
        "this training graph does not name its outputs, so {} was taken for the prediction ({})",
        names(true),
        candidates[0].reason
    );
    let mut advice = "If you mean another tensor, name it with --outputs.".to_owned();
    if candidates.iter().any(|candidate| !candidate.is_chosen) {
        advice += &format!(" The runners-up are: {}.", names(false));
    }
    Finding::new(Code::ChosenOutputs, cause, advice)
}
