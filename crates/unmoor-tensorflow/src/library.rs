//! A graph's functions, each decoded when it is first called.

use std::cell::OnceCell;

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashMap;
use unmoor_formats::proto::tensorflow::{
    FunctionDef, FunctionHead, FunctionOps, GraphDef, NodeDef,
};
use unmoor_model::Finding;

pub struct Library<'g> {
    functions: Vec<(&'g Bytes, OnceCell<Option<FunctionDef>>)>,
    positions: OnceCell<FxHashMap<String, usize>>,
}

impl<'g> Library<'g> {
    pub fn new(graph: &'g GraphDef) -> Self {
        let encoded = graph.library.iter().flat_map(|library| &library.function);
        Self {
            functions: encoded.map(|bytes| (bytes, OnceCell::new())).collect(),
            positions: OnceCell::new(),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        let positions = self.positions.get_or_init(|| {
            let mut positions = FxHashMap::default();
            for (position, &(bytes, _)) in self.functions.iter().enumerate() {
                let head = FunctionHead::decode(bytes.clone()).unwrap_or_default();
                positions.insert(head.signature.name, position);
            }
            positions
        });
        positions.get(name).copied()
    }

    fn decoded(&self, position: usize) -> Option<&FunctionDef> {
        let (bytes, function) = &self.functions[position];
        function
            .get_or_init(|| FunctionDef::decode(Bytes::clone(bytes)).ok())
            .as_ref()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    pub fn get(&self, name: &str) -> Result<&FunctionDef, Finding> {
        let function = self
            .position(name)
            .and_then(|position| self.decoded(position));
        function
            .ok_or_else(|| Finding::invalid(format!("the function '{name}' is missing or corrupt")))
    }

    pub fn functions(&self) -> impl Iterator<Item = &FunctionDef> {
        (0..self.functions.len()).filter_map(|position| self.decoded(position))
    }

    /// The op of every node, which is much quicker to decode than the nodes.
    pub fn ops(&self) -> impl Iterator<Item = String> {
        let nodes = self
            .functions
            .iter()
            .flat_map(|(bytes, _)| FunctionOps::decode(&bytes[..]).unwrap_or_default().node_def);
        nodes.map(|node| node.op)
    }

    /// Whether any function has a node with this op. It decodes none.
    pub fn has_op(&self, op: &str) -> bool {
        let encoded = NodeDef {
            op: op.into(),
            ..NodeDef::default()
        }
        .encode_to_vec();
        let finder = memchr::memmem::Finder::new(&encoded);
        self.functions
            .iter()
            .any(|(bytes, _)| finder.find(bytes).is_some())
    }

    /// Whether a function has a node of this name, which may have its caller's scope before it.
    pub fn has_node(&self, name: &str) -> bool {
        self.functions().any(|function| {
            function.node_def.iter().any(|node| {
                name.strip_suffix(&node.name)
                    .is_some_and(|scope| scope.is_empty() || scope.ends_with('/'))
            })
        })
    }
}
