//! Ragged inputs. One comes in as its values and its row splits, and is held as a padded tensor
//! with a mask. Only the layers for which that gives the same result may take it.

use std::cell::RefCell;
use std::collections::HashMap;

use unmoor_graph::{DType, Dim, Fact, Value};
use unmoor_model::ops::Reduction;
use unmoor_model::{Code, Expr, Finding, Port};

use crate::Result;
use crate::config::{Layer, Node};
use crate::layers::{
    ACTIVATION, BIDIRECTIONAL, DENSE, DROPOUT, EMBEDDING, Flow, GLOBAL_AVERAGE_1D,
};

/// The padded tensors that stand for ragged ones, each with its mask.
#[derive(Default)]
pub struct Ragged<'b>(RefCell<HashMap<Value, Expr<'b>>>);

fn unsupported(cause: &str) -> Finding {
    let advice = "Export a SavedModel, or give the model a padded input and a mask.";
    Finding::new(Code::UnsupportedLayer, cause, advice)
}

/// Whether a layer reads each row to its end, and gives one result for it.
fn sums_rows_up(layer: &Layer) -> bool {
    let is_recurrent = layer.is_recurrent() || layer.is(&BIDIRECTIONAL);
    layer.is(&GLOBAL_AVERAGE_1D) || is_recurrent && !layer.has_flag_within("return_sequences")
}

/// Whether it gives a result for each step, in the order of the steps.
fn keeps_steps(layer: &Layer) -> bool {
    let works_on_each = [&ACTIVATION, &DENSE, &DROPOUT, &EMBEDDING]
        .iter()
        .any(|entry| layer.is(entry));
    let runs_forward = layer.is_recurrent() && !layer.flag("go_backwards", false);
    works_on_each && !layer.flag("mask_zero", false) || runs_forward || layer.is(&BIDIRECTIONAL)
}

impl<'b> Ragged<'b> {
    /// The two inputs that stand for one whose second axis is ragged, and the padded tensor.
    pub fn declare(&self, name: &str, declared: Expr<'b>) -> Result<([Port; 2], Expr<'b>)> {
        let b = declared.builder();
        let dims = declared.dims().unwrap_or_default();
        let is_known = |dim: &Dim| dim.known().is_some();
        let Some(([_, steps], features)) = dims.split_first_chunk() else {
            return Err(unsupported("this ragged input has too few axes"));
        };
        if is_known(steps) || !features.iter().all(is_known) || declared.dtype() == DType::Str {
            return Err(unsupported(
                "this ragged input holds strings, or is ragged in an axis after the second; \
                    unmoor converts neither",
            ));
        }
        b.forget_input(declared.id());
        let shape = [&[b.symbols().fresh()], features].concat();
        let values = b.input_like(Fact::new(declared.dtype(), shape));
        let splits = b.input_like(Fact::new(DType::I64, vec![b.symbols().fresh()]));

        let starts = splits.slice(0, 0, -1).unsqueeze(&[1]);
        let ends = splits.slice(0, 1, i64::MAX).unsqueeze(&[1]);
        let longest = (ends - starts).reduce(Reduction::Max, &[0, 1], false);
        let positions = starts + longest.range();
        let mask = positions.less(ends);
        let padded = values.gather(mask.select(positions, 0), 0);
        self.0.borrow_mut().insert(padded.id(), mask);
        let ports = [
            Port::new(name, values),
            Port::new(format!("{name}_1"), splits),
        ];
        Ok((ports, padded))
    }

    /// The mask of a call's ragged input, if it has one that the layer can take.
    pub fn mask_for(&self, layer: &Layer, node: &Node<Flow<'b>>) -> Result<Option<Expr<'b>>> {
        let masks = self.0.borrow();
        let inputs = node.tensors();
        let mask = inputs.iter().find_map(|flow| masks.get(&flow.value.id()));
        if mask.is_none() || layer.network.is_some() {
            return Ok(None);
        }
        if inputs.len() > 1 || !sums_rows_up(layer) && !keeps_steps(layer) {
            return Err(unsupported(
                "unmoor does not convert this layer on a ragged tensor",
            ));
        }
        Ok(mask.copied())
    }

    /// Makes a call on a ragged input with this mask. The layers inside it see only a masked
    /// tensor.
    pub fn call(
        &self,
        layer: &Layer,
        mask: Expr<'b>,
        apply: impl FnOnce() -> Result<Vec<Flow<'b>>>,
    ) -> Result<Vec<Flow<'b>>> {
        let masks = self.0.take();
        let outputs = apply();
        self.0.replace(masks);
        let mut outputs = outputs?;
        if let [first, ..] = &mut outputs[..]
            && !sums_rows_up(layer)
        {
            first.mask = None;
            self.0.borrow_mut().insert(first.value.id(), mask);
        }
        Ok(outputs)
    }

    pub fn check_outputs(&self, outputs: &[Port]) -> Result<()> {
        match outputs
            .iter()
            .find(|port| self.0.borrow().contains_key(&port.value))
        {
            Some(port) => Err(
                unsupported("this output is ragged, and ONNX has no ragged tensors").at(&port.name),
            ),
            None => Ok(()),
        }
    }
}
