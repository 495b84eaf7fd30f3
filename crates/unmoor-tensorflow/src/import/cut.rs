//! Puts the model's inputs in place of the tensors that are fed. What lies above a cut is still
//! run, for the type and shape that it tells. Nothing needs it afterwards, so its refusals do no
//! harm.

use itertools::Itertools;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::NodeDef;
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Code, Expr, Finding};

use super::feeds::Slot;
use super::rules::{decoded_names, decoded_outputs};
use super::{Importer, Item, Outputs, Result};
use crate::ends::End;

/// The most outputs that a refused node is taken to have.
const MAX_OUTPUTS: usize = 1 << 16;
/// Up to this version, graphs wrote a placeholder's unknown shape as that of a scalar.
const LAST_VERSION_WITHOUT_SCALARS: i32 = 21;
/// The ops that give the result of a branch or of `tf.map_fn`.
const CONSTRUCT_ENDS: [&str; 5] = [
    "TensorListStack",
    "TensorArrayGatherV3",
    "If",
    "StatelessIf",
    "Merge",
];

/// The type that a node's attributes give one of its outputs.
pub fn declared_type(node: &NodeDef, index: usize) -> Option<DataType> {
    if let Some(decoded) = decoded_outputs(node)
        && let Some(&(data_type, _)) = decoded.get(index)
    {
        return Some(data_type);
    }
    let listed = |name| node.attr(name)?.list.as_ref()?.r#type.get(index).copied();
    let single = |name| node.attr(name)?.r#type;
    let listed = ["output_types", "component_types", "Tout", "T"]
        .into_iter()
        .find_map(listed);
    let single = ["out_type", "DstT", "dtype", "element_dtype", "T"]
        .into_iter()
        .find_map(single);
    listed.or(single).map(DataType)
}

/// A value as it was typed, as a scalar of this type.
fn parse_scalar(text: &str, dtype: DType) -> Option<Tensor> {
    let (least, greatest) = dtype.bounds();
    let vector = match (dtype, &*text.to_lowercase()) {
        (DType::Str, _) => Tensor::from_strings(vec![text.to_owned().into()]),
        (DType::Bool, "true" | "1") => Tensor::from_floats(dtype, &[1.0]),
        (DType::Bool, "false" | "0") => Tensor::from_floats(dtype, &[0.0]),
        (DType::Bool, _) => return None,
        _ if dtype.is_float() => Tensor::from_floats(dtype, &[text.parse().ok()?]),
        _ => {
            let number: i64 = text.parse().ok()?;
            if !(least..=greatest).contains(&(number as f64)) {
                return None;
            }
            Tensor::from_ints(dtype, [number])
        }
    };
    Some(vector.reshape(&[]))
}

impl<'b> Importer<'_, 'b> {
    /// Replaces those outputs of a node that are fed.
    pub fn cut(&self, node: &NodeDef, outputs: &mut Outputs<'b>) {
        self.blame_decoder(node, outputs);
        let feeds = &mut *self.feeds.borrow_mut();
        if self.is_at_top()
            && let Some(&constant) = feeds.constants.get(&node.name)
        {
            *outputs = constant.into();
        }
        // Inside a function, this is the name with the caller's scope.
        let name = &self.b.origin().name;
        if !self.is_nested()
            && let Some(tapped) = feeds.taps.get_mut(name)
        {
            *tapped = Some(outputs.clone());
        }
        let Some(positions) = feeds.by_node.get(name) else {
            return;
        };
        if !self.is_at_top() && self.graph.position(name).is_some() {
            return;
        }
        for &position in positions {
            if let Err(finding) = self.feed(node, &mut feeds.slots[position], outputs) {
                feeds.unfit_value = Some(finding);
            }
            outputs.name_as(decoded_names(node));
        }
    }

    /// The refusal of a node that decodes a file, with the `--inputs` that cut after it.
    pub fn undecodable(&self, node: &NodeDef, decoder: &str) -> Finding {
        if self.is_nested() {
            self.feeds.borrow_mut().decoder_inside = Some(decoder.to_owned());
        }
        let count = decoded_outputs(node).map_or(1, |outputs| outputs.len());
        let name = &self.b.origin().name;
        let tensors = (0..count).map(|index| format!("{name}:{index}")).join(",");
        let cause = format!("the model decodes its input with {decoder}, which ONNX cannot do");
        let advice = format!(
            "Decode the data yourself, and start the model after this step with --inputs {tensors}"
        );
        Finding::new(Code::EncodedInput, cause, advice)
    }

    /// Moves the refusal of a decoder in a branch or loop to the node where that ends.
    fn blame_decoder(&self, node: &NodeDef, outputs: &mut Outputs<'b>) {
        if self.is_nested() || !CONSTRUCT_ENDS.contains(&&*node.op) {
            return;
        }
        if outputs
            .get(None, 0)
            .and_then(|item| item.refusal())
            .is_none()
        {
            return;
        }
        let decoder = self.feeds.borrow_mut().decoder_inside.take();
        if let Some(decoder) = decoder {
            *outputs = Outputs::refused(self.b.refuse(self.undecodable(node, &decoder)));
        }
    }

    /// Puts what is fed in place of one output. It fails if that is a value which does not fit.
    fn feed(&self, node: &NodeDef, slot: &mut Slot<'b>, outputs: &mut Outputs<'b>) -> Result<()> {
        let end = &slot.end;
        let computed = match outputs
            .get(None, end.index)
            .map(|item| self.dereferenced(item))
        {
            Some(Item::Value(value)) if !value.is_refused() => Some(value),
            _ => None,
        };
        if node.op == "PlaceholderWithDefault" && !self.ignores_default(end) {
            slot.default = computed.filter(|value| value.constant().is_some());
        }
        let value = if self.is_nested() {
            let cause = "a tensor inside a branch or loop cannot be an input";
            self.b.refuse(Finding::unsupported(cause))
        } else if let Some(value) = slot.value {
            value
        } else {
            *slot.value.insert(self.stand_in(node, end, computed)?)
        };
        // A refused node has as many outputs as are asked of it.
        if let Some(refusal) = outputs.rest
            && (outputs.items.len()..MAX_OUTPUTS).contains(&end.index)
        {
            outputs.items.resize(end.index + 1, refusal.into());
        }
        match outputs.items.get_mut(end.index) {
            Some(item) => *item = value.into(),
            None => slot.value = None,
        }
        Ok(())
    }

    fn ignores_default(&self, end: &End) -> bool {
        let means_end = |name: &String| End::tensor(name).node == end.node || *name == end.name;
        self.request.ignore_default().iter().any(means_end)
    }

    /// The shape that a node's attributes give one of its outputs.
    fn declared_shape(&self, node: &NodeDef, index: usize) -> Option<Vec<i64>> {
        if node.op.starts_with("Placeholder")
            && let Some(sizes) = node
                .attr("shape")
                .and_then(|value| value.shape.as_ref()?.sizes())
        {
            let versions = self.meta_graph.graph_def.versions.as_ref();
            let is_old =
                versions.is_none_or(|versions| versions.producer <= LAST_VERSION_WITHOUT_SCALARS);
            if !(sizes.is_empty() && is_old && node.op == "Placeholder") {
                return Some(sizes);
            }
        }
        let listed = |name| node.attr(name)?.list.as_ref()?.shape.get(index)?.sizes();
        let recorded = ["output_shapes", "_output_shapes"]
            .into_iter()
            .find_map(listed);
        recorded.or_else(|| decoded_outputs(node)?.into_iter().nth(index)?.1)
    }

    /// What stands for a tensor that is fed. `computed` is what the graph would give there.
    fn stand_in(&self, node: &NodeDef, end: &End, computed: Option<Expr<'b>>) -> Result<Expr<'b>> {
        // A signature can disagree with its tensor, and it is the tensor that TensorFlow goes by.
        let (signed_type, signed_shape) = end.declared.clone().unzip();
        let signed_shape = signed_shape.flatten().filter(|sizes| !sizes.is_empty());
        let mut shape = self.declared_shape(node, end.index).or(signed_shape);
        // A default has just one of the shapes that its placeholder allows.
        if node.op != "PlaceholderWithDefault"
            && let Some(dims) = computed.and_then(Expr::dims)
        {
            shape = Some(dims.iter().map(|dim| dim.known().unwrap_or(-1)).collect());
        }
        let computed_type = computed.map(|value| value.dtype().into());
        let Some(data_type) = computed_type
            .or(declared_type(node, end.index))
            .or(signed_type)
        else {
            let cause = "the file does not give this tensor's type, so it cannot be an input";
            let finding = Finding::new(
                Code::InvalidOption,
                cause,
                "Name a later tensor with --inputs.",
            );
            return Ok(self.b.refuse(finding));
        };
        self.value_for(end, data_type, shape.as_deref())
    }

    /// A new input for a tensor of this type and shape, or the constant that the user gave for it.
    pub fn value_for(
        &self,
        end: &End,
        data_type: DataType,
        shape: Option<&[i64]>,
    ) -> Result<Expr<'b>> {
        let refuse = |finding| Ok(self.b.refuse(finding));
        if let (Some(given), Some(own)) = (&end.given_shape, shape)
            && given.len() != own.len()
            && !own.is_empty()
        {
            let cause = format!(
                "the shape given has {} axes, but the tensor has {}",
                given.len(),
                own.len()
            );
            let advice = "Give a size for each axis, or -1 to leave one open.";
            return refuse(Finding::new(Code::InvalidOption, cause, advice).at(&end.name));
        }
        let Some(dtype) = data_type.plain() else {
            let cause = format!("ONNX runtimes take no {data_type} inputs");
            let advice = "Export the model with plain tensors as its inputs, or name later tensors \
                with --inputs.";
            return refuse(Finding::new(Code::UnsupportedOp, cause, advice));
        };
        let shape = end.given_shape.as_deref().or(shape);
        match &end.given_value {
            Some(text) => self.fixed_value(end, text, dtype, shape.unwrap_or_default()),
            None => Ok(self.b.input(dtype, shape)),
        }
    }

    /// The constant that `--set` gives: one value, for every element of the tensor.
    fn fixed_value(&self, end: &End, text: &str, dtype: DType, shape: &[i64]) -> Result<Expr<'b>> {
        let name = &end.name;
        let unfit =
            |cause, advice| Err(Finding::new(Code::InvalidOption, cause, advice).at("--set"));
        let Some(scalar) = parse_scalar(text, dtype) else {
            let cause = format!("'{name}' takes {dtype}, and '{text}' is not a value of that type");
            return unfit(cause, "Give one number, or true or false.".to_owned());
        };
        if shape.iter().any(|&size| size < 0) {
            let cause = format!(
                "'{name}' has the shape {shape:?}, which is not fixed, so it cannot become a \
                 constant"
            );
            return unfit(
                cause,
                "Give its sizes with --inputs, or leave it an input.".to_owned(),
            );
        }
        Ok(self.b.constant(scalar).broadcast(self.b.ints(shape)))
    }
}
