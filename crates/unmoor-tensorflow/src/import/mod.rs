//! Runs a TensorFlow graph on symbols: first its restore and init ops, as TensorFlow's loader does,
//! and then whatever the outputs need.

mod as_layer;
mod attributes;
mod call;
mod concrete;
mod constants;
mod control;
mod cut;
mod feeds;
mod frame;
mod functions;
mod item;
mod load;
mod outline;
mod rules;
mod state;
mod stateful;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

pub use as_layer::LayerCall;
use item::{Handle, Item, Outputs};
use itertools::Itertools;
pub use rules::supported_ops;
use rustc_hash::FxHashMap;
use unmoor_formats::proto::tensorflow::MetaGraphDef;
use unmoor_graph::Value;
use unmoor_model::{Builder, Code, Finding, Imported, Model, Port};
use unmoor_ops::{Result, SpacedInputs};
use unmoor_options::Request;

use crate::body::Body;
use crate::embedded::embedded_code;
use crate::ends::{Chooser, EXPORT_INSIDE_GRAPH, End, Ends, public_signatures};
use crate::library::Library;
use crate::source::Source;

struct Importer<'g, 'b> {
    b: &'b Builder,
    source: &'g Source,
    request: &'g Request,
    meta_graph: &'g MetaGraphDef,
    library: &'g Library<'g>,
    graph: &'g Body<'g>,
    functions: RefCell<FxHashMap<&'g str, Rc<functions::Function<'g>>>>,
    /// The functions being inlined, outermost first.
    calls: RefCell<Vec<&'g str>>,
    /// How many branches and loops lie around the node in hand.
    nesting: Cell<usize>,
    constants: RefCell<constants::Decoded>,
    /// The variables that each deeply nested loop changed when it was last built.
    changed_in_loops: RefCell<FxHashMap<(String, usize), BTreeSet<Handle>>>,
    feeds: RefCell<feeds::Feeds<'b>>,
    state: RefCell<state::State<'b>>,
    spaced_inputs: SpacedInputs<'b>,
}

/// The ends of an imported model.
#[derive(Default)]
struct Ports {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    defaults: Vec<(Value, Value)>,
    warnings: Vec<Finding>,
    /// What to tell if the model is refused.
    hint: Option<Finding>,
}

impl Source {
    /// Imports the part of the model that the request chooses.
    pub fn import(&self, request: &Request) -> Result<Imported> {
        self.import_part(request)
            .map_err(|finding| finding.at(&self.found.file))
    }

    fn import_part(&self, request: &Request) -> Result<Imported> {
        let meta_graph = self.meta_graph(request)?;
        if meta_graph.graph_def.node.is_empty() {
            let cause = "the graph has no nodes: it was saved before or outside the model";
            return Err(Finding::new(Code::EmptyGraph, cause, EXPORT_INSIDE_GRAPH));
        }
        let graph = Body::new(&meta_graph.graph_def.node, []);
        let library = Library::new(&meta_graph.graph_def);
        let builder = Builder::default();
        builder.allow_for(graph.nodes.len());
        let importer = Importer::new(&builder, self, request, meta_graph, &library, &graph);
        importer.load()?;
        request.recording.start(&builder);
        let ports = if importer.takes_saved_function() {
            importer.import_saved_function()?
        } else {
            importer.import_graph()?
        };

        let at_file = |finding: Finding| finding.at(&self.found.file);
        let mut warnings = Vec::from_iter(self.warning.clone());
        warnings.extend(ports.warnings.into_iter().map(at_file));
        warnings.extend(importer.untrained().map(at_file));
        warnings.extend(embedded_code(self, meta_graph, &library));
        let parameters = importer.parameters();
        drop(importer);
        let model = Model {
            builder,
            inputs: ports.inputs,
            outputs: ports.outputs,
            defaults: ports.defaults,
        };
        warnings.extend(model.take_warnings());
        Ok(Imported {
            metadata: Vec::new(),
            model,
            warnings,
            hint: ports.hint.map(at_file),
            parameters,
        })
    }
}

impl<'s, 'b> Importer<'s, 'b> {
    fn new(
        b: &'b Builder,
        source: &'s Source,
        request: &'s Request,
        meta_graph: &'s MetaGraphDef,
        library: &'s Library<'s>,
        graph: &'s Body<'s>,
    ) -> Self {
        Self {
            b,
            source,
            request,
            meta_graph,
            library,
            graph,
            functions: Default::default(),
            calls: Default::default(),
            nesting: Default::default(),
            constants: Default::default(),
            changed_in_loops: Default::default(),
            feeds: Default::default(),
            state: Default::default(),
            spaced_inputs: Default::default(),
        }
    }

    /// Whether to convert a function of the saved object. Without a signature, the graph of
    /// TensorFlow 2 only saves and restores.
    fn takes_saved_function(&self) -> bool {
        let has_objects = !self.meta_graph.object_graph_def.is_empty();
        let is_unsigned = has_objects && public_signatures(self.meta_graph).is_empty();
        self.request.concrete_function().is_some()
            || (is_unsigned && self.request.outputs().is_empty())
    }

    fn import_graph(&self) -> Result<Ports> {
        let chooser = Chooser::new(self.meta_graph, self.graph, self.library, self.request)?;
        let ends = chooser.choose()?;
        self.open_feeds(&ends);
        let mut ports = self.with_state(&|| self.build_outputs(&ends))?;
        self.outline_outputs(&ends);
        let inputs = self.close_feeds(&mut ports)?;
        ports.warnings.extend(ends.warnings);
        ports.warnings.extend(chooser.training_switches(&inputs));
        ports.hint = ends.hint;
        Ok(ports)
    }

    fn build_outputs(&self, ends: &Ends) -> Result<Vec<Port>> {
        let position = |end: &End| self.graph.position(&end.node);
        let all_ends = ends.inputs.iter().chain(&ends.outputs).chain(&ends.callers);
        let results = self.run_graph(&all_ends.filter_map(position).collect_vec())?;
        let mut ports = Vec::new();
        for end in &ends.outputs {
            let (op, outputs) = match position(end) {
                Some(node) => (self.graph.op(node), results[node].clone()),
                None => ("", self.tapped(&end.node)),
            };
            let outputs = outputs.unwrap_or_default();
            if end.is_optional && end.index >= outputs.items.len() {
                continue;
            }
            let Some(item) = outputs.get(None, end.index) else {
                let cause = format!(
                    "'{}' has no output number {} that can be converted",
                    end.node, end.index
                );
                let advice = "Name another tensor with --outputs.";
                return Err(Finding::new(Code::UnknownName, cause, advice).at(&end.name));
            };
            self.b.enter(&end.node, op);
            ports.push(self.output(&end.name, item));
        }
        Ok(ports)
    }

    fn output(&self, name: &str, item: Item<'b>) -> Port {
        let (cause, advice) = match self.dereferenced(item) {
            Item::Value(value) if !value.is_list() => return Port::new(name, value),
            Item::Complex(..) => (
                "the output is complex, and ONNX runtimes have no complex tensors",
                "Export its real and imaginary parts as two outputs.",
            ),
            _ => (
                "the output is a list, or a handle to a variable or table, not a tensor",
                "Name a tensor with --outputs.",
            ),
        };
        let finding = Finding::new(Code::UnsupportedOp, cause, advice).at(name);
        Port::new(name, self.b.refuse(finding))
    }

    /// Whether the node in hand is one of the graph, not of a function.
    fn is_at_top(&self) -> bool {
        self.calls.borrow().is_empty()
    }

    /// Whether the node in hand lies in a branch or a loop.
    fn is_nested(&self) -> bool {
        self.nesting.get() > 0
    }
}
