//! Extra nodes that change no value, and keep a runtime or ONNX's own inference from going wrong.

use super::{Attributes, Lowering};

impl Lowering<'_> {
    /// The same tensor, but ONNX cannot infer its sizes, nor its rank if `hides_rank`. It would
    /// take the empty placeholders of a list for the shape of all later elements.
    pub(super) fn with_hidden_shape(
        &mut self,
        name: &str,
        tensor: String,
        hides_rank: bool,
    ) -> String {
        let mut shape = self.plain_node("Shape", name, vec![tensor.clone()]);
        if hides_rank {
            // ONNX takes the rank from the length of the shape, which a computed slice hides.
            let start = self.name(self.b.ints(&[0]));
            let end = self.plain_node("Shape", name, vec![shape.clone()]);
            shape = self.plain_node("Slice", name, vec![shape, start, end]);
        }
        self.plain_node("Reshape", name, vec![tensor, shape])
    }

    /// Adds a node without attributes, and gives the name of its one output.
    fn plain_node(&mut self, op_type: &str, name: &str, inputs: Vec<String>) -> String {
        let output = self.names.unique(name);
        self.push(op_type, name, inputs, vec![output.clone()], Vec::new());
        output
    }

    /// A name for a sequence that no other recurrent op reads. If two share one, OpenVINO takes the
    /// batch for the time in the first. So a later one gets a slice of the whole, each with another
    /// end.
    pub(super) fn own_sequence(&mut self, name: &str, sequence: String) -> String {
        let readers = self.sequence_readers.entry(sequence.clone()).or_default();
        *readers += 1;
        let end = i64::MAX - *readers;
        if *readers == 1 {
            return sequence;
        }
        let [start, end] = [0, end].map(|bound| self.name(self.b.ints(&[bound])));
        self.plain_node("Slice", name, vec![sequence, start, end])
    }

    /// onnxruntime computes most float16 ops in float32, and drops a cast that stands just before
    /// one, with its rounding. A Reshape that changes nothing keeps the two apart.
    pub(super) fn round_to_half(
        &mut self,
        name: &str,
        input: Vec<String>,
        output: Vec<String>,
        attributes: Attributes,
    ) {
        let rounded = self.names.unique(name);
        let shape = self.names.unique(name);
        self.push(
            "Shape",
            name,
            input.clone(),
            vec![shape.clone()],
            Vec::new(),
        );
        self.push("Cast", name, input, vec![rounded.clone()], attributes);
        self.push("Reshape", name, vec![rounded, shape], output, Vec::new());
    }
}
