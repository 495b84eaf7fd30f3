mod graph;
mod keras;
mod onnx;

use std::path::{Path, PathBuf};

use unmoor_formats::Piece;
use unmoor_model::{Code, Finding};
use unmoor_options::{Error, Group, Options, Request, Severity, Situation, Target, to_findings};

use crate::call::{self, Refusal};
use crate::destination::Destination;
use crate::open_model::OpenModel;
use crate::plan::{OnnxPlan, Prepared, check_opset};
use crate::tensor::{Ends, TensorInfo};

/// What [`convert`] wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Converted {
    /// The inputs of the written model, in order.
    pub inputs: Vec<TensorInfo>,
    /// Its outputs, in order.
    pub outputs: Vec<TensorInfo>,
    /// Its opset, if it is ONNX.
    pub opset: Option<u32>,
    /// The files that were written, the model first.
    pub files: Vec<PathBuf>,
    /// What you should know of the result.
    pub warnings: Vec<unmoor_options::Finding>,
}

/// Converts a model to ONNX, or to the [`Target`] in the options.
///
/// `model` is a SavedModel, a frozen graph, a checkpoint, a Keras file, a pickle that holds a Keras
/// model, a TensorFlow Lite or TensorFlow.js model, or a Stable Baselines agent.
///
/// Pass the folder, any one of its files, a checkpoint's
/// prefix, a folder of numbered versions, or a zip or tar archive of any of those. On an error
/// nothing is written, and an existing `output` stays as it was.
///
/// ```
/// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_cnn");
/// # let folder = tempfile::tempdir()?;
/// let mut options = unmoor::Options::default();
/// options.inputs_as_nchw = vec!["image".into()];
/// let converted = unmoor::convert(model, folder.path().join("model.onnx"), &options)?;
/// assert_eq!(converted.inputs[0].to_string(), "image: float32 [batch, 1, 12, 12]");
/// for warning in &converted.warnings {
///     eprintln!("{warning}");
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn convert(
    model: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &Options,
) -> Result<Converted, Error> {
    let path = model.as_ref();
    let output = output.as_ref();
    call::run(path, options, |request| {
        check_options(request)?;
        OpenModel::with(path, request, |model| write(model, output, request))
    })
}

/// Converts a model to the bytes of an ONNX file, which hold at most 2 GB. It writes nothing.
///
/// ```
/// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_cnn");
/// let (bytes, converted) = unmoor::to_onnx_bytes(model, &Default::default())?;
/// assert!(bytes.len() > 1000 && converted.files.is_empty());
/// # Ok::<(), unmoor::Error>(())
/// ```
pub fn to_onnx_bytes(
    model: impl AsRef<Path>,
    options: &Options,
) -> Result<(Vec<u8>, Converted), Error> {
    let path = model.as_ref();
    call::run(path, options, |request| {
        OpenModel::with(path, request, |model| serialise(model, request))
    })
}

impl OpenModel {
    /// Does what [`convert`] does.
    pub fn convert(&self, output: impl AsRef<Path>, options: &Options) -> Result<Converted, Error> {
        let output = output.as_ref();
        self.call(options, |request| {
            check_options(request)?;
            write(self, output, request)
        })
    }

    /// Does what [`to_onnx_bytes`] does.
    pub fn to_onnx_bytes(&self, options: &Options) -> Result<(Vec<u8>, Converted), Error> {
        self.call(options, |request| serialise(self, request))
    }
}

/// What a writer has done.
struct Written {
    ends: Ends,
    opset: Option<u32>,
    files: Vec<PathBuf>,
    warnings: Vec<Finding>,
}

impl Written {
    fn of_plan(plan: &OnnxPlan) -> Self {
        Self {
            ends: plan.ends.clone(),
            opset: plan.onnx.opset().try_into().ok(),
            files: Vec::new(),
            warnings: plan.warnings.clone(),
        }
    }

    /// The last step before the files take their places. It completes the warnings.
    fn check_warnings(&mut self, request: &Request) -> Result<(), Refusal> {
        let are_denied = *request.deny_warnings();
        // Converting does all that the options of an inspection can ask for.
        let unread = request.unread(|option| option.group != Group::Inspection);
        self.warnings.extend(unread);
        if !are_denied || self.warnings.is_empty() {
            return Ok(());
        }
        let cause = "the conversion gave warnings, and --deny-warnings allows none";
        let advice = "Follow the advice of each warning, or leave --deny-warnings out.";
        let denial = Finding::new(Code::DeniedWarnings, cause, advice).at("--deny-warnings");
        Err(Refusal([&self.warnings[..], &[denial]].concat()))
    }

    fn report(self) -> Converted {
        Converted {
            inputs: self.ends.inputs,
            outputs: self.ends.outputs,
            opset: self.opset,
            files: self.files,
            warnings: to_findings(Severity::Warning, self.warnings),
        }
    }
}

/// Refuses the options that are wrong whatever the model is.
fn check_options(request: &Request) -> Result<(), Finding> {
    if request.peek().target == Target::Keras {
        request.refuse_for(Situation::KerasOutput)?;
    }
    check_opset(request.peek().opset)
}

fn write(model: &OpenModel, output: &Path, request: &Request) -> Result<Converted, Refusal> {
    let output = Destination::new(output, model, request)?;
    let written = match request.target() {
        Target::Keras => keras::write(model, &output, request),
        Target::SavedModel => write_saved_model(model, &output, request),
        _ => write_onnx(model, &output, request),
    };
    let written = written.map_err(|refusal| blame_damage(model, refusal))?;
    Ok(written.report())
}

/// Damaged weights can make a sound graph look wrong.
fn blame_damage(model: &OpenModel, refusal: Refusal) -> Refusal {
    match model.check_result_holds() {
        Ok(()) => refusal,
        Err(damage) => damage.into(),
    }
}

/// Checks the weights for NaN and infinity, and gives the warnings. That is cheap once they have
/// been written.
type CheckFinite<'a> = &'a dyn Fn() -> Vec<Finding>;

/// Lends the planned ONNX file, which an open model may have from an earlier call.
fn with_plan<T>(
    model: &OpenModel,
    request: &Request,
    work: impl FnOnce(&OnnxPlan, CheckFinite) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    if model.is_single_use {
        let imported = model.source.import(request)?;
        let weights = imported.model.weights();
        let plan = Prepared::new(imported, request)?.into_onnx(request)?;
        return work(&plan, &|| weights.check_finite());
    }
    let analysis = model.analyse(request);
    let plan = analysis.plan.as_ref().map_err(Clone::clone)?;
    work(plan, &|| analysis.outline.check_finite())
}

fn serialise(model: &OpenModel, request: &Request) -> Result<(Vec<u8>, Converted), Refusal> {
    let serialised = with_plan(model, request, |plan, check_finite| {
        let Some(pieces) = plan.onnx.single_file() else {
            let cause = "the model is over 2 GB, which is more than ONNX can hold in one piece";
            let too_large = Finding::new(
                Code::TooLarge,
                cause,
                "Convert it to a file on disk, so that the weights can go into a second file.",
            );
            return Err(too_large.at(&model.source.files()[0]).into());
        };
        let bytes = Piece::join(&pieces);
        let mut written = Written::of_plan(plan);
        written.warnings.extend(check_finite());
        written.check_warnings(request)?;
        model.check_result_holds()?;
        Ok((bytes, written.report()))
    });
    serialised.map_err(|refusal| blame_damage(model, refusal))
}

fn write_onnx(
    model: &OpenModel,
    output: &Destination,
    request: &Request,
) -> Result<Written, Refusal> {
    let weights_file = Destination::new(&onnx::weights_path(output.path()), model, request)?;
    let stage_and_commit = |plan: &OnnxPlan, check_finite: CheckFinite| {
        let mut written = Written::of_plan(plan);
        let staged = onnx::stage(&plan.onnx, output, &weights_file, request, &mut written)?;
        written.warnings.extend(check_finite());
        written.check_warnings(request)?;
        model.check_result_holds()?;
        staged.commit()?;
        Ok(written)
    };
    let Some(frozen_file) = graph::frozen_destination(model, output, request)? else {
        return with_plan(model, request, stage_and_commit);
    };
    let imported = model.source.import(request)?;
    let weights = imported.model.weights();
    let mut prepared = Prepared::new(imported, request)?;
    let frozen = graph::Frozen::stage(&mut prepared.model, frozen_file)?;
    let plan = prepared.into_onnx(request)?;
    let mut written = stage_and_commit(&plan, &|| weights.check_finite())?;
    frozen.commit(&mut written)?;
    Ok(written)
}

fn write_saved_model(
    model: &OpenModel,
    output: &Destination,
    request: &Request,
) -> Result<Written, Refusal> {
    let frozen_file = graph::frozen_destination(model, output, request)?;
    let imported = model.source.import(request)?;
    let weights = imported.model.weights();
    let mut prepared = Prepared::new(imported, request)?;
    let frozen = frozen_file
        .map(|file| graph::Frozen::stage(&mut prepared.model, file))
        .transpose()?;
    let saved_model = graph::SavedModel::stage(&mut prepared.model, output)?;
    let mut written = Written {
        ends: Ends::of(&prepared.model),
        opset: None,
        files: vec![output.path().to_owned()],
        warnings: prepared.warnings,
    };
    written.warnings.extend(weights.check_finite());
    written.check_warnings(request)?;
    model.check_result_holds()?;
    saved_model.commit(&mut written)?;
    // This comes last, because it may lie inside the folder that was just replaced.
    if let Some(frozen) = frozen {
        frozen.commit(&mut written)?;
    }
    Ok(written)
}
