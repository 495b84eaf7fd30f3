//! How Keras spells types, classes and the paths of weights.

use std::collections::HashMap;

use itertools::Itertools;
use unmoor_graph::DType;

/// The type that Keras or TensorFlow calls by this name.
pub fn dtype_named(name: &str) -> Option<DType> {
    use DType::*;
    const ALL: [DType; 14] = [
        Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, Str,
    ];
    match &*name.trim_start_matches("DT_").to_lowercase() {
        "float" => Some(F32),
        "double" => Some(F64),
        "half" => Some(F16),
        name => ALL.into_iter().find(|dtype| dtype.to_string() == name),
    }
}

/// A name without the package under which it was registered.
pub fn short_name(name: &str) -> &str {
    name.rsplit('>').next().unwrap_or(name)
}

/// A class's name as Keras spells it in paths: `Conv2DTranspose` is `conv2d_transpose`, and
/// `PReLU` is `p_re_lu`.
pub fn snake_case(class: &str) -> String {
    let letters = short_name(class).chars().collect_vec();
    let is_lower = |at: usize| letters.get(at).is_some_and(char::is_ascii_lowercase);
    let mut name = String::new();
    for (at, letter) in letters.iter().enumerate() {
        if at > 0 && letter.is_ascii_uppercase() && (is_lower(at - 1) || is_lower(at + 1)) {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// A stored path as all releases would spell it. They differ in which attributes are private, and
/// in the attribute by which they reach the layers of a model.
pub fn same_path(path: &str) -> String {
    path.replace(Numbering::OLD_LAYERS, "layers")
        .split('/')
        .map(|part| part.trim_start_matches('_'))
        .join("/")
}

/// Names the items of a list as a `.keras` file does, by their classes: `dense`, `dense_1`, ….
#[derive(Default)]
pub struct Numbering(HashMap<String, usize>);

impl Numbering {
    /// Keras 2.12 and 2.13 reach the layers of a model by this attribute.
    pub const OLD_LAYERS: &str = "_layer_checkpoint_dependencies";

    /// The name that the next item of this class gets.
    pub fn peek(&self, class: &str) -> String {
        let name = snake_case(class);
        match self.0.get(&name) {
            Some(count) => format!("{name}_{count}"),
            None => name,
        }
    }

    /// The same, and counts that item.
    pub fn take(&mut self, class: &str) -> String {
        let name = self.peek(class);
        *self.0.entry(snake_case(class)).or_default() += 1;
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_are_spelt_as_keras_does() {
        for (class, path) in [
            ("Conv2DTranspose", "conv2d_transpose"),
            ("PReLU", "p_re_lu"),
            ("LSTMCell", "lstm_cell"),
            ("ConvLSTM2D", "conv_lstm2d"),
            ("RMSNormalization", "rms_normalization"),
        ] {
            assert_eq!(snake_case(class), path);
        }
    }

    #[test]
    fn each_class_is_numbered_apart() {
        let mut numbering = Numbering::default();
        let names = ["Dense", "LSTM", "Dense"].map(|class| numbering.take(class));
        assert_eq!(names, ["dense", "lstm", "dense_1"]);
    }
}
