use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use unmoor_model::{Block, Declared, Likely};

use crate::error::{Refusal, guarded};
use crate::sources::Source;
use crate::{Bundle, Dim, Error, Finding, Layer, Options, Severity, TensorInfo, convert, open};

/// What a model is. It serialises to the JSON of `unmoor inspect --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of this layout. Fields may be added within one.
    pub schema: u32,
    /// The file that holds the graph.
    pub file: String,
    /// `saved_model`, `graphdef`, `checkpoint`, `h5`, `keras`, `keras_json`, `stable_baselines` or `bundle`;
    /// `collection` for several models of which none is chosen.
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
    /// The layers that the outputs need; in a graph, its top-level scopes.
    pub layers: Vec<Layer>,
    /// Every stored tensor, if the files hold weights and no model.
    pub tensors: Vec<TensorInfo>,
    /// What the files keep for training, in words.
    pub training: Option<String>,
    /// The `fit` call, if this is a bundle of `unmoor.remote`.
    pub bundle: Option<Bundle>,
    /// In a training graph with no signature, the likeliest inputs, best first.
    pub likely_inputs: Vec<Candidate>,
    /// The likeliest outputs of such a graph, best first.
    pub likely_outputs: Vec<Candidate>,
    /// How often each op stands in the graph and its functions.
    pub ops: BTreeMap<String, usize>,
    /// Whether it converts. Without [`Options::check_weights`], damage to the weights may go unseen.
    pub converts: bool,
    /// Why it does not, or else the warnings.
    pub findings: Vec<Finding>,
}

/// A tensor that may be an input or an output.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// Its name.
    pub name: String,
    /// Why it may be one.
    pub reason: String,
    /// For an output, the inputs that it needs.
    pub needs: Vec<String>,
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
/// assert_eq!(report.signatures[1].name, "serving_default");
/// # Ok::<(), unmoor::Error>(())
/// ```
pub fn inspect(model: impl AsRef<Path>, options: &Options) -> Result<Report, Error> {
    let model = model.as_ref();
    guarded(model, || {
        Ok(examine(&*open::open(model, options)?, options).0)
    })
}

/// The report, and the blocks of the model if it could be imported at all.
pub(crate) fn examine(source: &dyn Source, options: &Options) -> (Report, Vec<Block>) {
    let (summary, imported) = (
        source.summary(options),
        source.import(options).map_err(Refusal::from),
    );
    let (count, bytes) = imported
        .as_ref()
        .ok()
        .and_then(|imported| imported.parameters)
        .unwrap_or(summary.stored);
    let blocks = imported
        .as_ref()
        .map(|imported| imported.model.blocks())
        .unwrap_or_default();
    let (mut ends, mut known_warnings) = (Default::default(), Vec::new());
    let planned = imported.and_then(|imported| {
        ends = TensorInfo::of_model(&imported.model);
        known_warnings.clone_from(&imported.warnings);
        known_warnings.extend(
            options
                .check_weights
                .then(|| imported.model.weights().check_finite())
                .into_iter()
                .flatten(),
        );
        let (mut model, mut warnings) = convert::prepare(imported, options)?;
        convert::to_onnx(&mut model, options, &mut warnings)?;
        ends = TensorInfo::of_model(&model);
        Ok(warnings)
    });
    let (errors, mut warnings) = match source.verify().map_err(Refusal::from).and(planned) {
        Ok(warnings) => (Vec::new(), warnings),
        Err(refusal) => (refusal.0, Vec::new()),
    };
    known_warnings.retain(|warning| !warnings.contains(warning));
    warnings.append(&mut known_warnings);

    let signature = |unmoor_model::Signature {
                         name,
                         tags,
                         inputs,
                         outputs,
                     }| Signature {
        name,
        tags,
        inputs: declared(inputs),
        outputs: declared(outputs),
    };
    let candidates = |likely: Vec<Likely>| {
        likely
            .into_iter()
            .map(
                |Likely {
                     name,
                     reason,
                     needs,
                 }| Candidate {
                    name,
                    reason,
                    needs,
                },
            )
            .collect()
    };
    let ([inputs, outputs], [likely_inputs, likely_outputs]) =
        (ends, summary.likely.map(candidates));
    let report = Report {
        schema: 1,
        file: source
            .files()
            .first()
            .map(ToString::to_string)
            .unwrap_or_default(),
        format: source.format(),
        producer: summary.producer,
        signatures: summary.signatures.into_iter().map(signature).collect(),
        inputs,
        outputs,
        parameters: Parameters { count, bytes },
        layers: Layer::of_blocks(&blocks),
        tensors: declared(summary.tensors),
        training: summary.training,
        bundle: source.bundle(),
        likely_inputs,
        likely_outputs,
        ops: summary.op_counts,
        converts: errors.is_empty(),
        findings: [
            Finding::all(Severity::Error, errors),
            Finding::all(Severity::Warning, warnings),
        ]
        .concat(),
    };
    (report, blocks)
}
