use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use unmoor_model::Declared;

use crate::error::{Refusal, guarded};
use crate::{Dim, Error, Finding, Options, Severity, TensorInfo, convert, open};

/// What a model is. It serialises to the JSON of `unmoor inspect --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of this layout. Fields may be added within one.
    pub schema: u32,
    /// The file that holds the graph.
    pub file: String,
    /// `saved_model`, `graphdef` or `checkpoint`.
    pub format: &'static str,
    /// What wrote it, if the file tells.
    pub producer: Option<String>,
    /// The signatures that it declares.
    pub signatures: Vec<Signature>,
    /// The inputs that [`convert`](crate::convert()) would write with the same options.
    pub inputs: Vec<TensorInfo>,
    /// The outputs that it would write.
    pub outputs: Vec<TensorInfo>,
    /// The weights.
    pub parameters: Parameters,
    /// How often each op stands in the graph and its functions.
    pub ops: BTreeMap<String, usize>,
    /// Whether it converts. Only converting checks all weights against their checksums.
    pub converts: bool,
    /// Why it does not, or else the warnings.
    pub findings: Vec<Finding>,
}

/// A signature of a SavedModel.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Signature {
    /// Its key.
    pub name: String,
    /// The tags of its meta graph.
    pub tags: Vec<String>,
    /// Its inputs, as declared.
    pub inputs: Vec<TensorInfo>,
    /// Its outputs, as declared.
    pub outputs: Vec<TensorInfo>,
}

/// The float variables that the outputs use; failing that, all stored float tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Parameters {
    /// The number of elements.
    pub count: u64,
    /// Their size.
    pub bytes: u64,
}

fn declared(tensors: Vec<Declared>) -> Vec<TensorInfo> {
    let info = |Declared { key, dtype, shape }| TensorInfo {
        name: key,
        dtype,
        shape: shape.map(|sizes| sizes.into_iter().map(Dim::of_size).collect()),
    };
    tensors.into_iter().map(info).collect()
}

/// Says what a model is, and whether it converts with these options. Only a file that cannot be read at all is
/// an error.
///
/// ```
/// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_cnn");
/// let report = unmoor::inspect(model, &Default::default())?;
/// assert_eq!((report.format, report.parameters.count), ("saved_model", 359));
/// assert_eq!(report.signatures[0].name, "serving_default");
/// # Ok::<(), unmoor::Error>(())
/// ```
pub fn inspect(model: impl AsRef<Path>, options: &Options) -> Result<Report, Error> {
    let model = model.as_ref();
    guarded(model, || {
        let source = open::open(model, options)?;
        let (summary, imported) = (source.summary(options), source.import(options).map_err(Refusal::from));
        let (count, bytes) =
            imported.as_ref().ok().and_then(|imported| imported.parameters).unwrap_or(summary.stored);
        let planned = imported.and_then(|imported| {
            let (mut model, mut warnings) = convert::prepare(imported, options)?;
            convert::to_onnx(&mut model, options, &mut warnings)?;
            Ok((TensorInfo::of_model(&model), warnings))
        });
        let planned = source.verify().map_err(Refusal::from).and(planned);
        let [inputs, outputs] = planned.as_ref().map(|(ends, _)| ends.clone()).unwrap_or_default();
        let signature = |signature: unmoor_model::Signature| Signature {
            name: signature.name,
            tags: signature.tags,
            inputs: declared(signature.inputs),
            outputs: declared(signature.outputs),
        };
        Ok(Report {
            schema: 1,
            file: source.files().first().map(ToString::to_string).unwrap_or_default(),
            format: source.format(),
            producer: summary.producer,
            signatures: summary.signatures.into_iter().map(signature).collect(),
            inputs,
            outputs,
            parameters: Parameters { count, bytes },
            ops: summary.op_counts,
            converts: planned.is_ok(),
            findings: match planned {
                Ok((_, warnings)) => Finding::all(Severity::Warning, warnings),
                Err(refusal) => Finding::all(Severity::Error, refusal.0),
            },
        })
    })
}
