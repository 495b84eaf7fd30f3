//! Runs a TensorFlow graph on symbols: first its restore and init ops, as TensorFlow's loader does, and then
//! whatever the outputs need.

mod call;
mod concrete;
mod constants;
mod control;
mod feeds;
mod item;
mod library;
mod rules;
mod run;
mod state;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

pub use item::{Handle, Item, Outputs};
use itertools::Itertools;
pub use library::Library;
use prost::Message;
pub use rules::supported_ops;
use rustc_hash::FxHashMap;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{
    ArgDef, AssetFileDef, CollectionDef, MetaGraphDef, NodeDef, OpList,
};
use unmoor_model::{Builder, Code, Finding, Imported, Model, Port};
use unmoor_ops::{Result, SpacedInputs};

use crate::body::{Body, Role, split_tensor_name};
use crate::ends::{End, Ends};
use crate::{Request, Source, ends, guess, likely};

pub struct Importer<'g, 'b> {
    pub b: &'b Builder,
    pub source: &'g Source,
    pub request: &'g Request,
    pub library: &'g Library<'g>,
    graph: &'g Body<'g>,
    /// The version of the graph format.
    pub producer: i32,
    functions: RefCell<FxHashMap<&'g str, Rc<run::Function<'g>>>>,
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

impl Source {
    /// Imports the part of the model that the request chooses.
    pub fn import(&self, request: &Request) -> Result<Imported> {
        self.import_part(request)
            .map_err(|finding| finding.at(&self.found.file))
    }

    fn import_part(&self, request: &Request) -> Result<Imported> {
        let meta_graph = self.meta_graph(request)?;
        if meta_graph.graph_def.node.is_empty() {
            return Err(Finding::new(
                Code::EmptyGraph,
                "the graph has no nodes: it was saved before or outside the model",
                guess::EXPORT_INSIDE_GRAPH,
            ));
        }
        let (graph, library) = (
            Body::new(&meta_graph.graph_def.node, []),
            Library::new(&meta_graph.graph_def),
        );
        let builder = Builder::default();
        builder.allow_for(graph.nodes.len());
        let importer = Importer {
            b: &builder,
            source: self,
            request,
            library: &library,
            graph: &graph,
            producer: meta_graph
                .graph_def
                .versions
                .as_ref()
                .map_or(0, |versions| versions.producer),
            functions: Default::default(),
            calls: Default::default(),
            nesting: Default::default(),
            constants: Default::default(),
            changed_in_loops: Default::default(),
            feeds: Default::default(),
            state: Default::default(),
            spaced_inputs: Default::default(),
        };
        importer.load(meta_graph)?;
        let (ports, hint) = match *request.concrete_function() {
            Some(position) => (importer.import_concrete(meta_graph, position)?, None),
            None => {
                let ends = ends::choose(meta_graph, &graph, &library, request)?;
                let mut ports = importer.import_ends(&ends)?;
                let hint = guess_hint(&ends, &graph).map(|hint| hint.at(&self.found.file));
                ports.warnings.extend(ends.warnings);
                (ports, hint)
            }
        };
        let state::Ports {
            inputs,
            outputs,
            defaults,
            mut warnings,
        } = ports;
        warnings.extend(
            importer
                .untrained()
                .map(|finding| finding.at(&self.found.file)),
        );
        warnings.extend(self.embedded_code(meta_graph, &library));
        let parameters = importer.parameters();
        drop(importer);
        let model = Model {
            builder,
            inputs,
            outputs,
            defaults,
        };
        warnings.extend(model.take_warnings());
        Ok(Imported {
            model,
            warnings,
            hint,
            parameters,
        })
    }
}

fn guess_hint(ends: &Ends, graph: &Body) -> Option<Finding> {
    let advice = || {
        format!(
            "Pass --outputs with those that you need. Likely ones are: {}.",
            likely::output_names(graph)
        )
    };
    let is_choice = ends.is_guess && ends.outputs.iter().filter(|end| !end.is_optional).count() > 1;
    is_choice.then(|| {
        Finding::new(
            Code::SeveralChoices,
            "no outputs were named, so every unconsumed tensor was taken for one",
            advice(),
        )
    })
}

fn collection<'g>(meta_graph: &'g MetaGraphDef, key: &str) -> Option<&'g CollectionDef> {
    meta_graph
        .collection_def
        .iter()
        .find(|entry| entry.key == key)
        .map(|entry| &entry.value)
}

impl<'g, 'b> Importer<'g, 'b> {
    /// Gives the variables and tables their content.
    fn load(&self, meta_graph: &'g MetaGraphDef) -> Result<()> {
        let packed = collection(meta_graph, "saved_model_assets")
            .and_then(|assets| assets.any_list.as_ref());
        let packed = packed
            .iter()
            .flat_map(|list| &list.value)
            .filter_map(|any| AssetFileDef::decode(any.value.clone()).ok());
        for asset in meta_graph.asset_file_def.iter().cloned().chain(packed) {
            self.feed_constant(
                split_tensor_name(&asset.tensor_info.name).0,
                self.b.text(asset.filename),
            );
        }
        let position = |name: &str| self.graph.position(split_tensor_name(name).0);
        let restore = meta_graph
            .saver_def
            .as_ref()
            .filter(|_| self.source.checkpoint.is_some())
            .and_then(|saver| position(&saver.restore_op_name));
        let signed = meta_graph
            .signature_def
            .iter()
            .filter(|entry| entry.key == "__saved_model_init_op")
            .flat_map(|entry| &entry.value.outputs);
        let listed = ["saved_model_main_op", "legacy_init_op"]
            .into_iter()
            .filter_map(|key| collection(meta_graph, key)?.node_list.as_ref());
        let mut init = signed
            .map(|entry| &entry.value.name)
            .chain(listed.flat_map(|list| &list.value))
            .filter_map(|name| position(name))
            .collect_vec();
        if init.is_empty() {
            let is_fixed = |node: usize| {
                self.graph.input(node, 1).is_some_and(|keys| {
                    !self
                        .graph
                        .op(self.graph.behind(keys, &[Role::Identity]).node)
                        .starts_with("Restore")
                })
            };
            let fills_table = |&node: &usize| {
                ["InitializeTable", "LookupTableImport"]
                    .iter()
                    .any(|op| self.graph.op(node).starts_with(op))
                    && is_fixed(node)
            };
            init.extend((0..self.graph.nodes.len()).filter(fills_table));
        }
        self.run_graph(restore.as_slice())?;
        self.run_graph(&init)?;
        self.settle_state();
        Ok(())
    }

    fn import_ends(&self, ends: &Ends) -> Result<state::Ports> {
        self.open_feeds(ends);
        let in_graph = |end: &End| self.graph.position(&end.node);
        let roots = ends
            .inputs
            .iter()
            .chain(&ends.outputs)
            .chain(&ends.callers)
            .filter_map(in_graph)
            .collect_vec();
        let mut ports = self.with_state(|| {
            let results = self.run_graph(&roots)?;
            let output = |end: &End| {
                self.b.enter(
                    &end.node,
                    in_graph(end).map_or("", |node| self.graph.op(node)),
                );
                let outputs = in_graph(end)
                    .map_or_else(|| self.tapped(&end.node), |node| results[node].clone());
                match outputs
                    .filter(|outputs| !end.is_optional || end.index < outputs.items.len())
                    .and_then(|outputs| outputs.get(None, end.index))
                {
                    Some(item) => Some(Ok(self.output(&end.name, item))),
                    None if end.is_optional => None,
                    None => Some(Err(Finding::new(
                        Code::UnknownName,
                        format!(
                            "'{}' gives no tensor number {} that can be converted",
                            end.node, end.index
                        ),
                        "Name another with --outputs.",
                    )
                    .at(&end.name))),
                }
            };
            ends.outputs.iter().filter_map(output).collect()
        })?;
        self.close_feeds(&mut ports)?;
        Ok(ports)
    }

    fn import_concrete(&self, meta_graph: &MetaGraphDef, position: usize) -> Result<state::Ports> {
        let concrete = self.concrete_function(meta_graph, position)?;
        let mut ports = self.with_state(|| {
            let results = self.call(&concrete.name, concrete.arguments.clone())?;

            Ok(results
                .into_iter()
                .enumerate()
                .map(|(at, item)| self.output(&ends::result_name(at), item))
                .collect())
        })?;
        ports.inputs.splice(..0, concrete.inputs);
        Ok(ports)
    }

    fn output(&self, name: &str, item: Item<'b>) -> Port {
        let refuse = |cause: &str, advice: &str| {
            self.b
                .refuse(Finding::new(Code::UnsupportedOp, cause, advice).at(name))
        };
        let value = match self.dereferenced(item) {
            Item::Value(value) if !value.is_list() => value,
            Item::Complex(..) => refuse(
                "the output is complex, and ONNX runtimes have no complex tensors",
                "Export its real and imaginary parts as two outputs.",
            ),
            _ => refuse(
                "the output is a list or a handle, not a tensor",
                "Name a tensor with --outputs.",
            ),
        };
        Port::new(name, value)
    }

    /// Whether the node in hand is one of the graph, not of a function.
    pub fn is_at_top(&self) -> bool {
        self.calls.borrow().is_empty()
    }

    /// The types of a node's outputs, if the file describes its op.
    pub fn output_types(&self, node: &NodeDef) -> Option<Vec<DataType>> {
        let lists = self
            .source
            .meta_graphs
            .iter()
            .flat_map(|graph| &graph.meta_info_def.stripped_op_list);
        let op = lists
            .filter_map(|bytes| OpList::decode(bytes.clone()).ok())
            .flat_map(|list| list.op)
            .find(|op| op.name == node.op)?;
        let data_type = |argument: &ArgDef| {
            node.attr(&argument.type_attr)
                .map_or(Some(argument.r#type), |value| value.r#type)
        };
        op.output_arg
            .iter()
            .map(|argument| {
                data_type(argument)
                    .filter(|_| argument.number_attr.is_empty())
                    .map(DataType)
            })
            .collect()
    }

    /// The value of a Const node of the graph.
    pub fn constant_node(&self, name: &str) -> Option<Item<'b>> {
        let node = self.graph.position(name)?;
        self.run_graph(&[node]).ok()?[node].as_ref()?.get(None, 0)
    }
}
