use std::path::{Path, PathBuf};

use unmoor_formats::{Piece, Staged};
use unmoor_model::{Code, Imported, Model};
use unmoor_onnx::Onnx;

use crate::error::{Refusal, guarded};
use crate::sources::Source;
use crate::{
    Error, Finding, Options, Severity, Target, TensorInfo, graph_output, keras_output, open, ports,
};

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
    pub warnings: Vec<Finding>,
}

/// Converts a model to ONNX, or to the [`Target`] in the options.
///
/// `model` is a SavedModel, a frozen graph, a checkpoint, a Keras file, a pickle that holds a Keras model, or a
/// Stable Baselines agent: the folder, any one of its files,
/// a checkpoint's prefix, a folder of numbered versions, or a zip or tar archive of any of those. On an error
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
    let (model, output) = (model.as_ref(), output.as_ref());
    guarded(model, || {
        if options.target == Target::Keras {
            keras_output::check_options(options)?;
        }
        options.onnx_settings()?;
        let source = open::open(model, options)?;
        let data =
            (options.target == Target::Onnx).then(|| output.with_file_name(data_name(output)));
        for path in [
            Some(output),
            data.as_deref(),
            options.frozen_graph.as_deref(),
        ]
        .into_iter()
        .flatten()
        {
            check_is_no_input(path, model, &*source)?;
        }
        if options.target == Target::Keras {
            return keras_output::write(source, output, options);
        }
        write(&*source, output, options).map_err(|refusal| blame_damage(&*source, refusal))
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
    guarded(path, || {
        let source = open::open(path, options)?;
        serialise(&*source, options).map_err(|refusal| blame_damage(&*source, refusal))
    })
}

/// Damaged weights can make a sound graph look wrong.
fn blame_damage(source: &dyn Source, refusal: Refusal) -> Refusal {
    source.verify().map_or_else(Refusal::from, |()| refusal)
}

fn serialise(source: &dyn Source, options: &Options) -> Result<(Vec<u8>, Converted), Refusal> {
    let imported = source.import(options)?;
    let weights = imported.model.weights();
    let (mut model, mut warnings) = prepare(imported, options)?;
    let onnx = to_onnx(&mut model, options, &mut warnings)?;
    let too_large = || {
        unmoor_model::Finding::new(
            Code::TooLarge,
            "the model is over 2 GB",
            "Convert it to a file.",
        )
        .at(&source.files()[0])
    };
    let bytes = Piece::join(&onnx.single_file().ok_or_else(too_large)?);
    warnings.extend(weights.check_finite());
    source.verify()?;
    Ok((
        bytes,
        Converted::of(&model, onnx.opset().try_into().ok(), Vec::new(), warnings),
    ))
}

impl Converted {
    fn of(
        model: &Model,
        opset: Option<u32>,
        files: Vec<PathBuf>,
        warnings: Vec<unmoor_model::Finding>,
    ) -> Self {
        let [inputs, outputs] = TensorInfo::of_model(model);
        Self {
            inputs,
            outputs,
            opset,
            files,
            warnings: Finding::all(Severity::Warning, warnings),
        }
    }
}

fn write(source: &dyn Source, output: &Path, options: &Options) -> Result<Converted, Refusal> {
    let imported = source.import(options)?;
    let weights = imported.model.weights();
    let (mut model, mut warnings) = prepare(imported, options)?;
    let (mut graphs, mut staged, mut files, mut opset) =
        (Vec::new(), Vec::new(), vec![output.to_owned()], None);
    graphs.extend(
        options
            .frozen_graph
            .as_ref()
            .map(|path| graph_output::frozen_graph(&mut model, path))
            .transpose()?,
    );
    if options.target == Target::SavedModel {
        graphs.push(graph_output::saved_model(&mut model, output)?);
    } else {
        let onnx = to_onnx(&mut model, options, &mut warnings)?;
        staged = stage(&onnx, output, options, &mut warnings)?;
        (files, opset) = (
            staged.iter().map(|(path, _)| path.clone()).collect(),
            onnx.opset().try_into().ok(),
        );
    }
    warnings.extend(weights.check_finite());
    source.verify()?;
    // The weights first, so that the model never names a file that is not there.
    staged
        .into_iter()
        .rev()
        .try_for_each(|(_, file)| file.commit())
        .map_err(cannot_write)?;
    for mut graph in graphs {
        warnings.append(&mut graph.warnings);
        graph.commit()?;
    }
    files.extend(options.frozen_graph.clone());
    Ok(Converted::of(&model, opset, files, warnings))
}

/// The model as every writer takes it, with the warnings so far.
pub(crate) fn prepare(
    imported: Imported,
    options: &Options,
) -> Result<(Model, Vec<unmoor_model::Finding>), Refusal> {
    let Imported {
        mut model,
        mut warnings,
        hint,
        ..
    } = imported;
    let refusals = model.refusals();
    if !refusals.is_empty() {
        return Err(Refusal(refusals.into_iter().chain(hint).collect()));
    }
    warnings.extend(model.diagnose());
    warnings.extend(ports::adjust(&mut model, options)?);
    unmoor_model::simplify::simplify(&mut model);
    match model.refusals() {
        refusals if refusals.is_empty() => Ok((model, warnings)),
        refusals => Err(Refusal(refusals)),
    }
}

pub(crate) fn to_onnx(
    model: &mut Model,
    options: &Options,
    warnings: &mut Vec<unmoor_model::Finding>,
) -> Result<Onnx, Refusal> {
    let onnx = unmoor_onnx::export(model, &options.onnx_settings()?).map_err(Refusal)?;
    warnings.extend(model.take_warnings());
    Ok(onnx)
}

pub(crate) fn cannot_write(error: unmoor_formats::Error) -> unmoor_model::Finding {
    let advice = "Choose an output path in a folder that you may write to, on a disk with room.";
    unmoor_model::Finding::new(Code::CannotWrite, &error, advice).at(error.place())
}

pub(crate) fn check_is_no_input(
    output: &Path,
    given: &Path,
    source: &dyn Source,
) -> Result<(), unmoor_model::Finding> {
    let Ok(target) = output.canonicalize() else {
        return Ok(());
    };
    let files = source.files();
    let mut inputs = files
        .iter()
        .filter_map(|file| file.disk_path())
        .chain([given]);
    if inputs.any(|input| {
        input
            .canonicalize()
            .is_ok_and(|input| input.starts_with(&target))
    }) {
        return Err(unmoor_model::Finding::new(
            Code::CannotWrite,
            "this would replace the model itself",
            "Choose another output path.",
        )
        .at(output.display()));
    }
    Ok(())
}

/// The name of the second file, for weights that do not go into the model's own.
fn data_name(output: &Path) -> String {
    format!(
        "{}.data",
        output.file_name().unwrap_or_default().to_string_lossy()
    )
}

/// Writes the files beside their places, the model first.
fn stage(
    onnx: &Onnx,
    output: &Path,
    options: &Options,
    warnings: &mut Vec<unmoor_model::Finding>,
) -> Result<Vec<(PathBuf, Staged)>, Refusal> {
    let write = |path: &Path, pieces: &[_]| {
        Staged::write(path, pieces)
            .map(|staged| (path.to_owned(), staged))
            .map_err(cannot_write)
    };
    if let Some(pieces) = onnx.single_file().filter(|_| !options.external_data) {
        return Ok(vec![write(output, &pieces)?]);
    }
    if options.external_data
        && output
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("zip"))
    {
        // Scripts written for tf2onnx look for this name.
        let (model, data) = onnx.with_external_data("weights.data");
        let archive = Staged::write_zip(
            output,
            &[("__MODEL_PROTO.onnx", &model), ("weights.data", &data)],
        );
        return Ok(vec![(output.to_owned(), archive.map_err(cannot_write)?)]);
    }
    let name = data_name(output);
    let (model, data) = onnx.with_external_data(&name);
    let cause = format!("the weights are in a second file, {name}");
    warnings.push(
        unmoor_model::Finding::new(
            Code::ExternalData,
            cause,
            "Keep it beside the model, under that name.",
        )
        .at(output.display()),
    );
    Ok(vec![
        write(output, &model)?,
        write(&output.with_file_name(name), &data)?,
    ])
}
