//! Tells the outline of each node that a frame runs.

use itertools::Itertools;
use unmoor_formats::proto::tensorflow::NodeDef;
use unmoor_graph::{Fact, Tensor};
use unmoor_model::outline::{
    Argument, Feeding, Given, Link, Naming, Part, Recorder, Role, SourceNode, Weight,
};

use super::cut::declared_type;
use super::frame::Frame;
use super::{Handle, Importer, Item, Outputs, attributes};
use crate::body::{self, Edge};
use crate::ends::{Ends, result_name};
use crate::plan::LoopVariable;

fn weight(identity: String, tensor: &Tensor, is_variable: bool) -> Option<Weight> {
    let is_weight = tensor.dtype().is_float() && (is_variable || !tensor.shape().is_empty());
    is_weight.then(|| Weight::of(identity, tensor, is_variable))
}

/// The functions of a loop or a branch.
fn parts_of(def: &NodeDef) -> Vec<(String, Part)> {
    let mut parts = Vec::new();
    for attribute in &def.attr {
        let part = match &*attribute.key {
            "cond" => Part::Condition,
            "body" => Part::Body,
            "then_branch" => Part::Then,
            "else_branch" => Part::Else,
            "branches" => {
                let cases = attribute.value.list.iter().flat_map(|list| &list.func);
                let names = cases.map(|function| function.name.clone());
                parts.extend(names.zip((0..).map(Part::Case)));
                continue;
            }
            _ => continue,
        };
        let function = attribute.value.func.as_ref();
        parts.extend(function.map(|function| (function.name.clone(), part)));
    }
    parts
}

impl<'b> Importer<'_, 'b> {
    /// What a variable holds when the model is called. Looking does not count as reading it.
    fn loaded_fact(&self, handle: &Handle) -> Option<Fact> {
        let loaded = self.state.borrow().loaded.get(handle).cloned();
        match loaded.or_else(|| self.saved(&handle.name).map(Item::Saved))? {
            Item::Saved(constant) => Some(Fact::of(constant.tensor)),
            Item::Value(value) => Some((*value.fact()).clone()),
            _ => None,
        }
    }

    fn fact_of(item: &Item<'b>) -> Option<Fact> {
        match item {
            Item::Value(value) => Some((*value.fact()).clone()),
            _ => None,
        }
    }

    /// A variable, under the name by which findings know it.
    fn variable_node(&self, handle: &Handle, node: SourceNode) -> SourceNode {
        let fact = self.loaded_fact(handle);
        let tensor = fact.as_ref().and_then(|fact| fact.constant.as_ref());
        let weight = tensor.and_then(|tensor| weight(handle.name.to_string(), tensor, true));
        SourceNode {
            outputs: vec![Given::new(&*handle.name, fact)],
            role: Role::Stores(weight),
            naming: Naming::Never,
            ..node
        }
    }

    fn outputs_of(&self, name: &str, outputs: &Outputs<'b>) -> Vec<Given> {
        let rest = outputs.rest.filter(|_| outputs.items.is_empty());
        let rest = rest.map(Item::Value);
        let items = outputs.items.iter().chain(&rest).enumerate();
        let given =
            |(index, item)| Given::new(format!("{name:.1000}:{index}"), Self::fact_of(item));
        let mut all = items.map(given).collect_vec();
        let feeds = self.feeds.borrow();
        for &position in feeds.by_node.get(name).into_iter().flatten() {
            let slot = &feeds.slots[position];
            if let Some(Item::Value(value)) = outputs.items.get(slot.end.index)
                && slot.value == Some(*value)
            {
                all[slot.end.index].fed_as = Some(slot.end.name.clone());
            }
        }
        all
    }

    /// Without a signature, naming one input leaves the placeholders above it unfed.
    fn note_feeding(&self, def: &NodeDef, outputs: &mut [Given]) {
        if self.feeds.borrow().has_signature {
            return;
        }
        for (index, given) in outputs.iter_mut().enumerate() {
            let declared = declared_type(def, index).and_then(|declared| declared.plain());
            let computed = given.fact.as_ref().map(|fact| fact.dtype);
            given.feeding = if declared == computed || given.is_refused() {
                Feeding::WithShape
            } else {
                Feeding::Impossible
            };
        }
    }

    fn naming_of(&self, name: &str) -> Naming {
        if self.is_nested() {
            Naming::Never
        } else if self.is_at_top() {
            Naming::Preferred
        } else if self.graph.position(name).is_some() {
            Naming::Never
        } else {
            Naming::IfUnique
        }
    }

    /// Says which nodes of the main graph give the outputs.
    pub fn outline_outputs(&self, ends: &Ends) {
        let Some(mut recorder) = self.b.recorder() else {
            return;
        };
        for end in &ends.outputs {
            if let Some(node) = self.graph.position(&end.node) {
                let link = recorder.link(node, end.index);
                recorder.name_output(end.name.clone(), link);
            }
        }
    }
}

impl<'g, 'b> Frame<'_, 'g, 'b> {
    fn link(&self, recorder: &mut Recorder, edge: Edge) -> Link {
        let outputs = self.outputs[edge.node].as_ref();
        let position = outputs.and_then(|outputs| outputs.position(edge.group, edge.index));
        recorder.link(edge.node, position.unwrap_or(edge.index))
    }

    /// An Enter runs before its loop, and a Switch before its branch, but each is drawn inside.
    fn adopt_entries(&self, recorder: &mut Recorder, node: usize) {
        let is_entry = |node: usize| self.body.role(node) == body::Role::Enter;
        for edge in self.body.inputs[node].data.iter().flatten() {
            if is_entry(edge.node) && !is_entry(node) {
                recorder.move_into("loop", edge.node);
            } else if self.body.enters_side(*edge) {
                recorder.move_into("branch", edge.node);
            }
        }
    }

    /// A node without its outputs.
    fn described(&self, recorder: &mut Recorder, node: usize) -> SourceNode {
        let def = &self.body.nodes[node];
        let inputs = self.body.inputs[node].data.iter();
        let inputs = inputs.map(|edge| edge.map_or(Link::NONE, |edge| self.link(recorder, edge)));
        let inputs = inputs.collect();
        self.adopt_entries(recorder, node);
        let name = self.name_of(def);
        let role = match self.body.op(node) {
            "Identity" | "ReadVariableOp" | "Enter" => Role::Passes,
            _ => Role::Computes,
        };
        let mut described = SourceNode {
            naming: self.importer.naming_of(&name),
            name,
            op: def.op.clone(),
            inputs,
            role,
            ..SourceNode::default()
        };
        if recorder.keeps_attributes() {
            described.attributes = attributes::spelt(def);
        }
        described
    }

    /// Records the Switch and LoopCond nodes before a node, which the plan does not run.
    fn outline_skipped(&self, recorder: &mut Recorder, node: usize) {
        use body::Role::{Exit, Identity, LoopCond, Switch};
        if !matches!(self.body.role(node), Switch | Exit) {
            return;
        }
        let mut pending = vec![node];
        while let Some(reader) = pending.pop() {
            for edge in self.body.inputs[reader].data.iter().flatten() {
                let is_skipped = matches!(self.body.role(edge.node), Switch | LoopCond | Identity);
                if is_skipped && !recorder.knows(edge.node) {
                    let mut skipped = self.described(recorder, edge.node);
                    skipped.naming = Naming::Never;
                    recorder.add(edge.node, skipped);
                    pending.push(edge.node);
                }
            }
        }
    }

    /// Called before a node is run.
    pub fn begin_outline(&self, node: usize) {
        let Some(mut recorder) = self.importer.b.recorder() else {
            return;
        };
        self.outline_skipped(&mut recorder, node);
        let described = self.described(&mut recorder, node);
        recorder.begin(node, described, parts_of(&self.body.nodes[node]));
    }

    /// Called once it has its outputs.
    pub fn end_outline(&self, node: usize) {
        let importer = self.importer;
        let (Some(mut recorder), Some(outputs)) = (importer.b.recorder(), &self.outputs[node])
        else {
            return;
        };
        let def = &self.body.nodes[node];
        let mut given = importer.outputs_of(&self.name_of(def), outputs);
        importer.note_feeding(def, &mut given);
        match (&*def.op, &outputs.items[..]) {
            ("Const" | "HostConst", _) => {
                let first = given.first().and_then(|first| first.fact.as_ref());
                let tensor = first.and_then(|fact| fact.constant.as_ref());
                // A function that is called twice has its constants only once.
                let weight = tensor.and_then(|tensor| weight(format!("{def:p}"), tensor, false));
                recorder.end(Vec::new());
                let constant = SourceNode {
                    outputs: given,
                    role: Role::Stores(weight),
                    ..self.described(&mut recorder, node)
                };
                recorder.add(node, constant);
            }
            ("Variable" | "VariableV2" | "VarHandleOp", [Item::Handle(handle)]) => {
                recorder.end(Vec::new());
                let described = self.described(&mut recorder, node);
                recorder.add(node, importer.variable_node(handle, described));
            }
            (op, items) => {
                recorder.end(given);
                if let [Item::Handle(handle)] = items
                    && (op.contains("Assign") || op.contains("Scatter"))
                {
                    let link = recorder.link(node, 0);
                    recorder.name_output(format!("{}/updated", handle.name), link);
                }
            }
        }
    }

    /// Records the Merge node of a loop's variable, once it holds the value of a round.
    pub fn outline_variable(&self, variable: &LoopVariable) {
        let importer = self.importer;
        let outputs = &self.outputs[variable.merge];
        let (Some(mut recorder), Some(outputs)) = (importer.b.recorder(), outputs) else {
            return;
        };
        let mut merge = self.described(&mut recorder, variable.merge);
        let edges = [variable.initial, variable.next];
        merge.inputs = edges.map(|edge| self.link(&mut recorder, edge)).into();
        merge.outputs = importer.outputs_of(&merge.name, outputs);
        merge.role = Role::Carries;
        recorder.add(variable.merge, merge);
    }

    /// Runs a loop or a branch as a region. It is named after the scope of the node that ends it.
    pub fn in_region(&mut self, kind: &'static str, end: usize, run: impl FnOnce(&mut Self)) {
        let b = self.importer.b;
        let outer = b.recorder().map(|mut recorder| {
            let name = self.name_of(&self.body.nodes[end]);
            let scope = name.rsplit_once('/').map_or(kind, |(scope, _)| scope);
            recorder.open_region(end, kind, scope)
        });
        run(self);
        if let (Some(mut recorder), Some(outer)) = (b.recorder(), outer) {
            recorder.close_region(outer);
        }
    }

    /// Called before the nodes of a function are run.
    pub fn enter_outline(&self, function: &str) {
        let importer = self.importer;
        let Some(mut recorder) = importer.b.recorder() else {
            return;
        };
        let Ok(def) = importer.library.get(function) else {
            return;
        };
        let mut arguments = Vec::new();
        for (position, declared) in (self.body.nodes.len()..).zip(&def.signature.input_arg) {
            let item = self.item(Edge::first_of(position));
            if !recorder.is_in_node() {
                recorder.add(position, self.outermost_argument(&item));
            }
            let given = Given::new(&declared.name, Importer::fact_of(&item));
            arguments.push(Argument { position, given });
        }
        if !recorder.is_in_node() {
            // With `--inputs` or `--outputs`, the main graph would be converted in its place.
            recorder.forbid_names();
        }
        recorder.enter_graph(function, arguments);
    }

    /// An argument of a saved function that is converted in place of the main graph.
    fn outermost_argument(&self, item: &Item<'b>) -> SourceNode {
        let mut node = SourceNode {
            op: "argument".into(),
            ..SourceNode::default()
        };
        match item {
            Item::Handle(handle) => {
                node.name = handle.name.to_string();
                return self.importer.variable_node(handle, node);
            }
            Item::Value(value) if value.constant().is_none() => {
                node.name.clone_from(&value.origin().name);
            }
            _ => {
                node.name = "constant".into();
                node.role = Role::Stores(None);
            }
        }
        let is_input = matches!(node.role, Role::Computes);
        node.outputs.push(Given {
            fed_as: is_input.then(|| node.name.clone()),
            ..Given::new(&node.name, Importer::fact_of(item))
        });
        node
    }

    /// Called after the nodes of a function are run.
    pub fn leave_outline(&self, results: &[Edge]) {
        let Some(mut recorder) = self.importer.b.recorder() else {
            return;
        };
        let links = results.iter().map(|&edge| self.link(&mut recorder, edge));
        let links = links.collect_vec();
        if !recorder.is_in_node() {
            for (position, &link) in links.iter().enumerate() {
                recorder.name_output(result_name(position), link);
            }
        }
        recorder.leave_graph(links);
    }
}
