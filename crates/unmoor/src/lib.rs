//! Inspects TensorFlow, Keras and Stable Baselines models and converts them to ONNX, SavedModel or Keras 3,
//! without TensorFlow and without running code from the file.
//!
//! ```
//! # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_cnn");
//! # let folder = tempfile::tempdir()?;
//! # let output = folder.path().join("model.onnx");
//! let options = unmoor::Options::default();
//! let report = unmoor::inspect(model, &options)?;
//! assert!(report.converts);
//!
//! let converted = unmoor::convert(model, &output, &options)?;
//! assert_eq!(converted.inputs[0].to_string(), "image: float32 [batch, 12, 12, 1]");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A conversion is exact, or it is refused with [`Finding`]s that name the place, the cause and the way out.

mod convert;
mod error;
mod graph_output;
mod inspect;
mod keras_output;
mod layers;
mod open;
mod options;
mod page;
mod ports;
mod sources;
mod tensor;

pub use convert::{Converted, convert, to_onnx_bytes};
pub use error::{Error, Finding, Severity};
pub use inspect::{Candidate, Parameters, Report, Signature, inspect};
#[doc(hidden)]
pub use keras_output::{KerasParts, keras_parts};
pub use layers::Layer;
pub use options::{Input, Options, Target};
pub use page::write_html;
pub use sources::bundle::Bundle;
pub use tensor::{Dim, TensorInfo};

/// The TensorFlow ops that convert, sorted, under the name of each family of them.
///
/// ```
/// assert!(unmoor::supported_ops().iter().any(|(_, ops)| ops.contains(&"Conv2D")));
/// ```
pub fn supported_ops() -> Vec<(&'static str, Vec<&'static str>)> {
    unmoor_tensorflow::supported_ops()
}
