//! Converts or inspects all models under some paths, several at a time.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::thread;

use unmoor_model::{Code, Finding};
use unmoor_options::{Error, Options, Target, meter_of, to_error};

use crate::search::{Listed, every_model};
use crate::{Converted, Report, call};

/// Each conversion writes on all cores already, so more at once would mostly add memory.
const MAX_AT_ONCE: usize = 8;

/// What became of one of several models.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome<T> {
    /// The path by which it can be converted on its own.
    pub model: PathBuf,
    /// Its value for [`Options::select`], if that path is an archive with several models.
    pub select: Option<String>,
    /// The result, or the refusal.
    pub result: Result<T, Error>,
}

/// Converts every model in some folders or files into `folder`, and goes on past refusals.
///
/// Each result has the path that its model has below the folder that was given, with the extension
/// of the target. The call itself fails only if it is cancelled, or its options suit no batch.
///
/// ```
/// # let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
/// # let folder = tempfile::tempdir()?;
/// let outcomes = unmoor::convert_all(&[examples], folder.path(), &Default::default())?;
/// assert!(outcomes.iter().all(|outcome| outcome.result.is_ok()));
/// assert!(folder.path().join("tiny_cnn.onnx").is_file());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn convert_all(
    paths: &[impl AsRef<Path>],
    folder: impl AsRef<Path>,
    options: &Options,
) -> Result<Vec<Outcome<Converted>>, Error> {
    let folder = folder.as_ref();
    if options.frozen_graph.is_some() {
        let cause = "this option names one file, which cannot hold the graphs of several models";
        let finding = Finding::new(Code::InvalidOption, cause, "Leave the option out.");
        return Err(to_error(vec![finding.at("--output_frozen_graph")]));
    }
    let models = list(paths, Some(folder), options)?;
    let outputs = Vec::from_iter(
        output_names(&models, options.target)
            .iter()
            .map(|name| folder.join(name)),
    );
    let sources: HashSet<_> = models
        .iter()
        .filter_map(|model| model.path.canonicalize().ok())
        .collect();
    let parents = outputs.iter().flat_map(|output| output.ancestors().skip(1));
    let new_folders: BTreeSet<&Path> = parents.filter(|parent| !parent.exists()).collect();
    let outcomes = for_each(&models, options, |position, options| {
        let output = &outputs[position];
        prepare_place(output, &sources)
            .map_err(|finding| to_error(vec![finding.at(output.display())]))?;
        crate::convert(&models[position].path, output, options)
    });
    // Those that stayed empty go again, the deepest first.
    for made in new_folders.into_iter().rev() {
        std::fs::remove_dir(made).ok();
    }
    outcomes
}

/// Inspects every model in some folders or files.
pub fn inspect_all(
    paths: &[impl AsRef<Path>],
    options: &Options,
) -> Result<Vec<Outcome<Report>>, Error> {
    let models = list(paths, None, options)?;
    for_each(&models, options, |position, options| {
        crate::inspect(&models[position].path, options)
    })
}

fn list(
    paths: &[impl AsRef<Path>],
    skipped: Option<&Path>,
    options: &Options,
) -> Result<Vec<Listed>, Error> {
    let paths = Vec::from_iter(paths.iter().map(|path| path.as_ref().to_owned()));
    let first = paths.first().cloned().unwrap_or_default();
    call::run(&first, options, |request| {
        every_model(&paths, skipped, request)
    })
}

fn prepare_place(output: &Path, sources: &HashSet<PathBuf>) -> Result<(), Finding> {
    let refuse = |cause: String| {
        Finding::new(
            Code::CannotWrite,
            cause,
            "Choose another folder for the results.",
        )
    };
    if let Ok(replaced) = output.canonicalize()
        && sources.iter().any(|source| source.starts_with(&replaced))
    {
        return Err(refuse(
            "a result would replace one of the models that are being converted".into(),
        ));
    }
    let parent = output.parent().unwrap_or(output);
    std::fs::create_dir_all(parent).map_err(|error| refuse(error.to_string()))
}

/// A name for each result. No two are alike, even where the case of letters does not count.
fn output_names(models: &[Listed], target: Target) -> Vec<PathBuf> {
    let extension = match target {
        Target::Onnx => ".onnx",
        Target::Keras => ".keras",
        _ => "",
    };
    let spell = |model: &Listed, keeps_extension: bool| {
        let is_kept = keeps_extension || model.path.is_dir();
        let mut name = if is_kept {
            model.name.clone()
        } else {
            model.name.with_extension("")
        }
        .into_os_string();
        if let Some(member) = &model.select {
            // The name comes from the archive, so it may not lead anywhere.
            name.push(format!(
                "-{:.100}",
                member.replace(|letter: char| !letter.is_alphanumeric(), "_")
            ));
        }
        name
    };
    let mut counts: HashMap<_, usize> = HashMap::new();
    for model in models {
        *counts
            .entry(spell(model, false).to_ascii_lowercase())
            .or_default() += 1;
    }
    let mut taken = HashSet::new();
    let name_of = |model: &Listed| {
        let is_shared = counts[&spell(model, false).to_ascii_lowercase()] > 1;
        let stem = spell(model, is_shared);
        let mut name = stem.clone();
        for number in 2.. {
            if taken.insert(name.to_string_lossy().to_lowercase()) {
                break;
            }
            name.clone_from(&stem);
            name.push(format!("-{number}"));
        }
        name.push(extension);
        name.into()
    };
    models.iter().map(name_of).collect()
}

/// Does the work for each model, which it is given by its position.
fn for_each<T: Send>(
    models: &[Listed],
    options: &Options,
    work: impl Fn(usize, &Options) -> Result<T, Error> + Sync,
) -> Result<Vec<Outcome<T>>, Error> {
    let meter = options.progress.as_ref().map(meter_of).unwrap_or_default();
    meter.models.fetch_add(models.len() as u64, Relaxed);
    let waiting = Mutex::new(models.iter().enumerate());
    let next = || {
        waiting
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .next()
    };
    let work_on = |(position, model): (usize, &Listed)| {
        let mut options = options.clone();
        options.select = model.select.clone().or(options.select);
        let outcome = Outcome {
            model: model.path.clone(),
            select: model.select.clone(),
            result: work(position, &options),
        };
        meter.models_done.fetch_add(1, Relaxed);
        (position, outcome)
    };
    let take_turns = || Vec::from_iter(std::iter::from_fn(next).map(work_on));
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut outcomes = thread::scope(|scope| {
        let start = |_| thread::Builder::new().spawn_scoped(scope, take_turns).ok();
        let others = Vec::from_iter((1..cores.min(MAX_AT_ONCE)).filter_map(start));
        let mut outcomes = take_turns();
        for other in others {
            outcomes.extend(other.join().expect("each call catches its own faults"));
        }
        outcomes
    });
    if meter.is_cancelled.load(Relaxed) {
        let cause = "the call was cancelled, and only some of the models are done";
        let finding = Finding::new(
            Code::Cancelled,
            cause,
            "Run the batch again to convert all of the models.",
        );
        return Err(to_error(vec![finding.at("the batch")]));
    }
    outcomes.sort_unstable_by_key(|(position, _)| *position);
    Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}
