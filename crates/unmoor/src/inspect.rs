use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use unmoor_model::{Declared, Likely};
use unmoor_options::{Error, Finding, Group, Options, Request, Severity, to_findings};

use crate::analysis::Analysis;
use crate::call::{self, Refusal};
use crate::layers::Layer;
use crate::open_model::OpenModel;
use crate::sources::bundle::Bundle;
use crate::tensor::{Dim, TensorInfo};

/// What a model is. It serialises to the JSON of `unmoor inspect --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of this layout. Fields may be added within one.
    pub schema: u32,
    /// The file that holds the graph.
    pub file: String,
    /// `saved_model`, `graphdef`, `checkpoint`, `h5`, `keras`, `keras_json`, `tflite`,
    /// `tfjs_graph`, `tfjs_layers`, `stable_baselines`, `bundle` or `onnx`; `collection` for
    /// several models of which none is chosen.
    pub format: &'static str,
    /// What wrote it, if the file tells.
    pub producer: Option<String>,
    /// What the author of a TensorFlow Lite model says of it, such as its labels.
    pub metadata: BTreeMap<String, String>,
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
    /// The Lambda layers of a Keras model.
    pub lambdas: Vec<Lambda>,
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
    /// Whether it converts. Without [`Options::check_weights`], damage to the weights may go
    /// unseen.
    pub converts: bool,
    /// Why it does not, or else the warnings.
    pub findings: Vec<Finding>,
}

/// A Lambda layer.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Lambda {
    /// Its name.
    pub name: String,
    /// Its function as a Python expression, or else in a few words.
    pub function: String,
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

/// The weights that the outputs use; if there is no model, all stored float tensors.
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

/// Says what a model is, and whether it converts with these options. Only a file that cannot be
/// read at all is an error.
///
/// ```
/// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_cnn");
/// let report = unmoor::inspect(model, &Default::default())?;
/// assert_eq!((report.format, report.parameters.count), ("saved_model", 359));
/// assert_eq!(report.signatures[1].name, "serving_default");
/// # Ok::<(), unmoor::Error>(())
/// ```
pub fn inspect(model: impl AsRef<Path>, options: &Options) -> Result<Report, Error> {
    let path = model.as_ref();
    call::run(path, options, |request| {
        OpenModel::with(path, request, |model| {
            examine(model, &model.analyse(request), request)
        })
    })
}

impl OpenModel {
    /// Does what [`inspect`] does.
    pub fn inspect(&self, options: &Options) -> Result<Report, Error> {
        self.call(options, |request| {
            examine(self, &self.analyse(request), request)
        })
    }
}

impl Signature {
    fn of(signature: unmoor_model::Signature) -> Self {
        Self {
            name: signature.name,
            tags: signature.tags,
            inputs: declared(signature.inputs),
            outputs: declared(signature.outputs),
        }
    }
}

fn candidates(likely: Vec<Likely>) -> Vec<Candidate> {
    let candidate = |tensor: Likely| Candidate {
        name: tensor.name,
        reason: tensor.reason,
        needs: tensor.needs,
    };
    likely.into_iter().map(candidate).collect()
}

/// The errors and the warnings.
pub(crate) fn findings(
    model: &OpenModel,
    analysis: &Analysis,
    request: &Request,
) -> (Vec<unmoor_model::Finding>, Vec<unmoor_model::Finding>) {
    if model.source.finished_ends().is_some() {
        let unread = request.unread(|option| option.group == Group::Part);
        return (Vec::new(), unread);
    }
    let mut of_import = analysis.outline.warnings.clone();
    if *request.check_weights() {
        of_import.extend(analysis.outline.check_finite());
    }
    let mut errors = Vec::new();
    let mut warnings = Vec::new();
    match (model.source.verify(), &analysis.plan) {
        (Err(damage), _) => errors.push(damage),
        (Ok(()), Err(refusal)) => errors.clone_from(&refusal.0),
        (Ok(()), Ok(plan)) => {
            warnings.clone_from(&plan.warnings);
            // Whether the other options apply depends on what is written.
            warnings.extend(request.unread(|option| option.group == Group::Part));
        }
    }
    of_import.retain(|warning| !warnings.contains(warning));
    warnings.extend(of_import);
    (errors, warnings)
}

pub(crate) fn examine(
    model: &OpenModel,
    analysis: &Analysis,
    request: &Request,
) -> Result<Report, Refusal> {
    let (errors, warnings) = findings(model, analysis, request);
    examine_with(model, analysis, request, &errors, &warnings)
}

pub(crate) fn examine_with(
    model: &OpenModel,
    analysis: &Analysis,
    request: &Request,
    errors: &[unmoor_model::Finding],
    warnings: &[unmoor_model::Finding],
) -> Result<Report, Refusal> {
    let source = &model.source;
    let summary = source.summary(request);
    let finished = source.finished_ends();
    let mut findings = to_findings(Severity::Error, errors.to_vec());
    findings.extend(to_findings(Severity::Warning, warnings.to_vec()));
    model.check_unchanged()?;
    call::check_not_cancelled()?;

    let outline = &analysis.outline;
    let ends = analysis
        .plan
        .as_ref()
        .map_or(&outline.ends, |plan| &plan.ends);
    let ends = finished.as_ref().unwrap_or(ends);
    let (count, bytes) = outline.parameters.unwrap_or(summary.stored);
    let [likely_inputs, likely_outputs] = summary.likely.map(candidates);
    let lambda = |(name, function)| Lambda { name, function };
    let file = source.files().first().map(ToString::to_string);
    Ok(Report {
        schema: 1,
        file: file.unwrap_or_default(),
        format: source.format(),
        producer: summary.producer,
        metadata: summary.metadata.into_iter().collect(),
        signatures: summary.signatures.into_iter().map(Signature::of).collect(),
        inputs: ends.inputs.clone(),
        outputs: ends.outputs.clone(),
        parameters: Parameters { count, bytes },
        layers: Layer::of_outline(&outline.drawn),
        lambdas: summary.lambdas.into_iter().map(lambda).collect(),
        tensors: declared(summary.tensors),
        training: summary.training,
        bundle: source.bundle(),
        likely_inputs,
        likely_outputs,
        ops: summary.op_counts,
        converts: finished.is_none()
            && findings
                .iter()
                .all(|finding| finding.severity != Severity::Error),
        findings,
    })
}
