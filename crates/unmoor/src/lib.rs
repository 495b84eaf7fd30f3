//! Inspects TensorFlow, Keras and Stable Baselines models and converts them to ONNX, SavedModel or
//! Keras 3, without TensorFlow and without running code from the file.
//!
//! ```
//! # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_cnn");
//! # let folder = tempfile::tempdir()?;
//! # let output = folder.path().join("model.onnx");
//! let mut options = unmoor::Options::default();
//! options.inputs = unmoor::Input::parse_list("image[1,12,12,1]")?;
//! options.opset = Some(15);
//!
//! let converted = unmoor::convert(model, &output, &options)?;
//! assert_eq!(converted.inputs[0].to_string(), "image: float32 [1, 12, 12, 1]");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A conversion is exact, or it is refused with [`Finding`]s that name the place, the cause and
//! the way out.
//!
//! ```
//! let error = unmoor::inspect("no/such/model", &Default::default()).unwrap_err();
//! assert_eq!(error.findings()[0].code, "cannot-read");
//! ```
//!
//! To do several things with one model, or to read it from memory, use an [`OpenModel`]. Calls
//! share no state, and [`Options::progress`] lets another thread watch or cancel one:
//!
//! ```
//! # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_cnn");
//! # let folder = tempfile::tempdir()?;
//! # let output = folder.path().join("model.onnx");
//! let progress = unmoor::Progress::default();
//! let mut options = unmoor::Options::default();
//! options.progress = Some(progress.clone());
//!
//! unmoor::convert(model, &output, &options)?;
//! assert_eq!(progress.written(), output.metadata()?.len());
//!
//! progress.cancel();
//! let error = unmoor::convert(model, &output, &options).unwrap_err();
//! assert_eq!(error.findings()[0].code, "cancelled");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod analysis;
mod batch;
mod call;
mod convert;
mod destination;
mod input_shapes;
mod inspect;
mod keras_parts;
mod layers;
mod open_model;
mod packed_files;
mod page;
mod plan;
mod ports;
mod search;
mod sources;
mod tensor;

pub use batch::{Outcome, convert_all, inspect_all};
pub use convert::{Converted, convert, to_onnx_bytes};
pub use inspect::{Candidate, Lambda, Parameters, Report, Signature, inspect};
#[doc(hidden)]
pub use keras_parts::{KerasParts, keras_parts};
pub use layers::Layer;
pub use open_model::OpenModel;
pub use page::write_html;
pub use sources::bundle::Bundle;
pub use tensor::{Dim, TensorInfo};
#[doc(inline)]
pub use unmoor_options::{Error, Finding, Input, Options, Progress, Severity, Target};

/// The TensorFlow ops that convert, sorted, under the name of each family of them.
///
/// ```
/// assert!(unmoor::supported_ops().iter().any(|(_, ops)| ops.contains(&"Conv2D")));
/// ```
pub fn supported_ops() -> Vec<(&'static str, Vec<&'static str>)> {
    unmoor_tensorflow::supported_ops()
}
