//! Gives the variables and tables their content, as TensorFlow's loader does.

use std::cell::LazyCell;

use itertools::Itertools;
use prost::Message;
use unmoor_formats::proto::tensorflow::{AssetFileDef, CollectionDef};

use super::{Handle, Importer, Result};
use crate::body::{Role, split_tensor_name};
use crate::objects::{Capture, Objects};

impl<'g> Importer<'g, '_> {
    pub(super) fn load(&self) -> Result<()> {
        for asset in self.assets() {
            let (node, _) = split_tensor_name(&asset.tensor_info.name);
            self.feed_constant(node, self.b.text(asset.filename));
        }
        if self.source.checkpoint.is_some()
            && let Some(saver) = &self.meta_graph.saver_def
        {
            self.run_graph(self.node_of(&saver.restore_op_name).as_slice())?;
            self.restore_captures();
        }
        let mut init_ops = self.init_ops();
        if init_ops.is_empty() {
            let nodes = 0..self.graph.nodes.len();
            init_ops.extend(nodes.filter(|&node| self.fills_fixed_table(node)));
        }
        self.run_graph(&init_ops)?;
        self.settle_state();
        Ok(())
    }

    fn node_of(&self, tensor: &str) -> Option<usize> {
        let (node, _) = split_tensor_name(tensor);
        self.graph.position(node)
    }

    fn collection(&self, key: &str) -> Option<&'g CollectionDef> {
        let entry = self
            .meta_graph
            .collection_def
            .iter()
            .find(|entry| entry.key == key)?;
        Some(&entry.value)
    }

    /// TensorFlow 1 lists them in a collection, and TensorFlow 2 in the meta graph itself.
    fn assets(&self) -> Vec<AssetFileDef> {
        let mut assets = self.meta_graph.asset_file_def.clone();
        if let Some(collection) = self.collection("saved_model_assets")
            && let Some(list) = &collection.any_list
        {
            for packed in &list.value {
                assets.extend(AssetFileDef::decode(packed.value.clone()).ok());
            }
        }
        assets
    }

    /// The nodes that the file asks to have run after restoring.
    fn init_ops(&self) -> Vec<usize> {
        let mut names = Vec::new();
        for signature in &self.meta_graph.signature_def {
            if signature.key == "__saved_model_init_op" {
                names.extend(
                    signature
                        .value
                        .outputs
                        .iter()
                        .map(|output| &output.value.name),
                );
            }
        }
        for key in ["saved_model_main_op", "legacy_init_op"] {
            if let Some(collection) = self.collection(key)
                && let Some(list) = &collection.node_list
            {
                names.extend(&list.value);
            }
        }
        names
            .into_iter()
            .filter_map(|name| self.node_of(name))
            .collect()
    }

    /// Whether a node fills a table with something else than the checkpoint holds.
    fn fills_fixed_table(&self, node: usize) -> bool {
        let graph = self.graph;
        let op = graph.op(node);
        if !op.starts_with("InitializeTable") && !op.starts_with("LookupTableImport") {
            return false;
        }
        graph.input(node, 1).is_some_and(|keys| {
            let source = graph.behind(keys, &[Role::Identity]);
            !graph.op(source.node).starts_with("Restore")
        })
    }

    /// Fills the variables that a signature's function captures and that the restore op missed.
    ///
    /// When `tf.saved_model.save` writes a Keras 3 model, the restore op fills copies of the
    /// variables. TensorFlow's Python loader never notices, since it goes by the saved objects.
    fn restore_captures(&self) {
        let objects =
            LazyCell::new(|| Objects::read(self.meta_graph, self.source.checkpoint.as_ref()));
        for (node, def) in self.graph.nodes.iter().enumerate() {
            let Some(function) = def.attr("f").and_then(|value| value.func.as_ref()) else {
                continue;
            };
            let inputs = 0..self.graph.inputs[node].data.len();
            let empty_variables = inputs
                .map(|position| self.empty_variable(node, position))
                .collect_vec();
            if empty_variables.iter().all(Option::is_none) {
                continue;
            }
            // The captures are the last inputs.
            let captures = objects.captures(&function.name);
            for (variable, capture) in empty_variables.iter().rev().zip(captures.iter().rev()) {
                if let (Some(handle), Capture::Variable { key, .. }) = (variable, capture)
                    && let Some(saved) = self.saved(key)
                {
                    self.write(handle, self.restored(handle, saved));
                }
            }
        }
    }

    /// The variable at an input of a node, if nothing has been written to it.
    fn empty_variable(&self, node: usize, position: usize) -> Option<Handle> {
        let source = &self.graph.nodes[self.graph.input(node, position)?.node];
        if source.op != "VarHandleOp" {
            return None;
        }
        let handle = Handle::made_by(source);
        (!self.was_written(&handle)).then_some(handle)
    }
}
