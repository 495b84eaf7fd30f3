//! Tells the outline of each op that is run.
//!
//! Ops read tensors, not other ops. So each tensor has a position of its own, where it stands for
//! the op that gives it, and the ops come after all tensors.

use std::hash::{DefaultHasher, Hash, Hasher};

use itertools::Itertools;
use unmoor_formats::lite::{Declaration, Element, Operator, Subgraph};
use unmoor_graph::{DType, Dim, Fact, Kind};
use unmoor_model::outline::{
    Argument, Given, Link, Naming, Part, Recorder, Role, SourceNode, Weight,
};

use super::{Importer, Item, Items, attributes};
use crate::ends::tensor_name;
use crate::opcodes;

/// Equal tensors of no more elements are taken to be equal by chance.
const MAX_UNSHARED: usize = 256;

fn weight(subgraph: usize, position: usize, tensor: &Declaration) -> Option<Weight> {
    let content = tensor.content.as_ref()?.as_ref().ok()?;
    let is_real = content.dtype().is_float() || tensor.quantisation.is_some();
    if !is_real || content.shape().is_empty() {
        return None;
    }
    // The graphs of a file may share a buffer.
    let mut hasher = DefaultHasher::new();
    match content.len() {
        0..=MAX_UNSHARED => (subgraph, position).hash(&mut hasher),
        _ => content.hash(&mut hasher),
    }
    let bytes = match tensor.element {
        Element::Packed(_, bits) => (content.len() * bits).div_ceil(8),
        _ => content.byte_len(),
    };
    Some(Weight {
        bytes: bytes as u64,
        ..Weight::of(hasher.finish().to_string(), content, false)
    })
}

/// The graphs of a loop or a branch.
fn parts_of(op: &str, operator: &Operator) -> Vec<(String, Part)> {
    let parts = match op {
        "WHILE" => [Part::Condition, Part::Body],
        "IF" => [Part::Then, Part::Else],
        _ => return Vec::new(),
    };
    let graph = |slot| operator.options.number(slot, 0_i32).unwrap_or_default();
    let graphs = [0, 1].map(|slot| graph(slot).to_string());
    graphs.into_iter().zip(parts).collect()
}

/// What findings call the op that gives a tensor. A fused op bears the names of all that it stands
/// for.
pub fn op_name(tensor_name: &str) -> String {
    let first = tensor_name.split(';').next().unwrap_or_default();
    format!("{first:.200}")
}

impl<'b> Importer<'_, 'b> {
    /// A tensor with the type in which the file stores it.
    fn given(&self, graph: &Subgraph, position: usize, item: Option<&Item<'b>>) -> Given {
        let tensor = &graph.tensors[position];
        let dim = |&size: &i64| self.b.symbols().or_fresh(Some(Dim::Known(size)));
        let declared_dims = || Some(tensor.shape.as_ref()?.iter().map(dim).collect_vec());
        let mut fact = match (item.map(Item::real), &tensor.content) {
            (Some(Ok(value)), _) if value.is_refused() => {
                Some(Fact::new(DType::F32, declared_dims()).with_kind(Kind::Refused))
            }
            (Some(Ok(value)), _) => Some((*value.fact()).clone()),
            (None, Some(Ok(content))) => Some(Fact::of(content.clone())),
            _ => None,
        };
        if let (Some(fact), Element::Plain(dtype)) = (&mut fact, tensor.element) {
            fact.dtype = dtype;
        }
        Given::new(tensor_name(graph, position), fact)
    }

    /// A tensor that an op or a graph gives on. One that nothing has computed is stored.
    fn link(&self, recorder: &mut Recorder, subgraph: usize, position: usize) -> Link {
        if recorder.knows(position) {
            return recorder.link(position, 0);
        }
        let graph = &self.file.subgraphs[subgraph];
        let tensor = &graph.tensors[position];
        let stored = SourceNode {
            name: tensor_name(graph, position),
            op: if tensor.is_state { "state" } else { "constant" }.into(),
            outputs: vec![self.given(graph, position, None)],
            role: Role::Stores(weight(subgraph, position, tensor)),
            naming: self.naming(),
            ..SourceNode::default()
        };
        recorder.add(position, stored)
    }

    /// Options reach only the tensors of the outermost graph.
    fn naming(&self) -> Naming {
        match self.running.borrow().len() {
            0 | 1 => Naming::IfUnique,
            _ => Naming::Never,
        }
    }

    fn is_fed(&self, position: usize) -> bool {
        let is_outermost = self.running.borrow().len() == 1;
        is_outermost && self.ends.inputs.iter().any(|end| end.tensor == position)
    }

    /// Called before the outermost graph is run, with what is fed.
    pub(super) fn outline_inputs(&self, items: &Items<'b>) {
        let Some(mut recorder) = self.b.recorder() else {
            return;
        };
        let graph = &self.file.subgraphs[self.ends.subgraph];
        for end in &self.ends.inputs {
            let mut given = self.given(graph, end.tensor, items.get(&end.tensor));
            given.fed_as = Some(end.name.clone());
            let input = SourceNode {
                name: given.name.clone(),
                op: "input".into(),
                outputs: vec![given],
                naming: Naming::IfUnique,
                ..SourceNode::default()
            };
            recorder.add(end.tensor, input);
        }
    }

    /// Called after it is run.
    pub(super) fn outline_outputs(&self) {
        let Some(mut recorder) = self.b.recorder() else {
            return;
        };
        for end in &self.ends.outputs {
            let link = self.link(&mut recorder, self.ends.subgraph, end.tensor);
            recorder.name_output(end.name.clone(), link);
        }
    }

    /// Runs the op at a position of a graph, and records it.
    pub(super) fn outlined(&self, subgraph: usize, at: usize, items: &Items<'b>) -> Vec<Item<'b>> {
        let graph = &self.file.subgraphs[subgraph];
        let operator = &graph.operators[at];
        let own = graph.tensors.len() + at;
        if let Some(mut recorder) = self.b.recorder() {
            let node = self.described(&mut recorder, subgraph, operator);
            let parts = parts_of(&node.op, operator);
            recorder.begin(own, node, parts);
        }
        let results = self.apply(subgraph, operator, items);
        if let Some(mut recorder) = self.b.recorder() {
            let outputs = operator.outputs.iter().zip(&results);
            let given = outputs.map(|(&position, item)| self.given(graph, position, Some(item)));
            recorder.end(given.collect());
            self.outline_variable(&mut recorder, subgraph, at, items, &results);
            for (output, &position) in operator.outputs.iter().enumerate() {
                if !self.is_fed(position) {
                    let link = recorder.link(own, output);
                    recorder.add(position, SourceNode::forwarding(vec![link]));
                }
            }
        }
        results
    }

    /// A variable is stored, and an op that writes it gives its next state.
    fn outline_variable(
        &self,
        recorder: &mut Recorder,
        subgraph: usize,
        at: usize,
        items: &Items<'b>,
        results: &[Item<'b>],
    ) {
        let graph = &self.file.subgraphs[subgraph];
        let operator = &graph.operators[at];
        let own = graph.tensors.len() + at;
        let first_input = operator
            .inputs
            .first()
            .and_then(|input| items.get(&(*input)?));
        match (&*opcodes::name(&operator.code), first_input, results) {
            ("VAR_HANDLE", _, [Item::Handle(name)]) => {
                let content = self.state.borrow().variables.get(name).copied();
                let tensor = content.and_then(|content| content.constant());
                let floats = tensor.filter(|tensor| tensor.dtype().is_float());
                let fact = content.map(|content| (*content.fact()).clone());
                let variable = SourceNode {
                    name: name.to_string(),
                    op: "VAR_HANDLE".into(),
                    outputs: vec![Given::new(tensor_name(graph, operator.outputs[0]), fact)],
                    role: Role::Stores(floats.map(|own| Weight::of(name.to_string(), &own, false))),
                    ..SourceNode::default()
                };
                recorder.add(own, variable);
            }
            ("ASSIGN_VARIABLE", Some(Item::Handle(name)), _) => {
                let link = recorder.link(own, 0);
                recorder.name_output(format!("{name}/updated"), link);
            }
            _ => {}
        }
    }

    fn described(&self, recorder: &mut Recorder, subgraph: usize, own: &Operator) -> SourceNode {
        let graph = &self.file.subgraphs[subgraph];
        let op = opcodes::name(&own.code);
        let name = match own.outputs.first() {
            Some(&output) => op_name(&tensor_name(graph, output)),
            None => op.clone(),
        };
        let link = |input: &Option<usize>| match input {
            Some(position) => self.link(recorder, subgraph, *position),
            None => Link::NONE,
        };
        let mut node = SourceNode {
            name,
            inputs: own.inputs.iter().map(link).collect(),
            naming: self.naming(),
            ..SourceNode::default()
        };
        if recorder.keeps_attributes() {
            node.attributes = attributes::spelt(&op, own);
        }
        SourceNode { op, ..node }
    }

    /// Called before a graph that an op calls is run.
    pub(super) fn enter_outline(&self, subgraph: usize, items: &Items<'b>) {
        let Some(mut recorder) = self.b.recorder() else {
            return;
        };
        let graph = &self.file.subgraphs[subgraph];
        let argument = |&position: &usize| Argument {
            position,
            given: self.given(graph, position, items.get(&position)),
        };
        let arguments = graph.inputs.iter().map(argument).collect();
        recorder.enter_graph(&subgraph.to_string(), arguments);
    }

    /// Called after that.
    pub(super) fn leave_outline(&self, subgraph: usize) {
        let Some(mut recorder) = self.b.recorder() else {
            return;
        };
        let outputs = self.file.subgraphs[subgraph].outputs.iter();
        let links = outputs.map(|&position| self.link(&mut recorder, subgraph, position));
        let links = links.collect();
        recorder.leave_graph(links);
    }
}
