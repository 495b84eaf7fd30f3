//! The statistics of `VecNormalize`, which are saved apart from the agent.

use unmoor_formats::pickle::{self, Pickle, Value};
use unmoor_formats::{Entry, Error, Location, unpack};
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Code, Expr, Finding, list_names};

use crate::space::Space;

/// `VecNormalize`'s defaults, for the older form that does not store them.
const CLIP: f64 = 10.0;
const EPSILON: f64 = 1e-8;
/// How many files of a folder are looked at.
const MAX_FILES: usize = 2000;

const ADVICE: &str =
    "Pass the file that VecNormalize.save() wrote, or the folder of save_running_average().";

pub(crate) struct Normalisation {
    file: Location,
    /// `None` if only rewards were normalised.
    statistics: Option<Statistics>,
}

struct Statistics {
    mean: Tensor,
    variance: Tensor,
    clip: f64,
    epsilon: f64,
}

impl Statistics {
    fn of(moments: Value, clip: f64, epsilon: f64) -> Option<Self> {
        let array = |name| {
            moments
                .get(name)?
                .tensor()
                .filter(|array| array.dtype().is_float())
        };
        let mean = array("mean")?;
        let variance = array("var")?;
        (mean.shape() == variance.shape()).then_some(Self {
            mean,
            variance,
            clip,
            epsilon,
        })
    }
}

impl Normalisation {
    pub fn open(place: &Location) -> Result<Self, Finding> {
        let invalid = |cause: String, advice: &str| {
            Finding::new(Code::InvalidOption, cause, advice).at(place)
        };
        let archive = if place.is_folder() {
            Some(place.clone())
        } else {
            unpack(place, &place.read()?)?
        };
        let file = match archive.as_ref().map(saved_in).as_deref() {
            None => place.clone(),
            Some([only]) => only.clone(),
            Some([]) => {
                return Err(invalid(
                    "this folder or archive holds no saved VecNormalize".into(),
                    ADVICE,
                ));
            }
            Some(several) => {
                let names = list_names(several);
                let advice = match several[0].container() {
                    Some(_) => format!("Unpack the archive, and pass one of these files: {names}."),
                    None => format!("Pass one of: {names}."),
                };
                return Err(invalid(
                    "this folder or archive holds several normalisations".into(),
                    &advice,
                ));
            }
        };
        let pickle = Pickle::parse(&file, &file.read()?)?
            .ok_or_else(|| invalid("this file is not a pickle".into(), ADVICE))?;
        let root = pickle.root();
        let number = |name| root.get(name)?.number();
        if number("norm_obs") == Some(0.0) {
            return Ok(Self {
                file,
                statistics: None,
            });
        }
        let statistics = match root.get("obs_rms") {
            Some(moments) => number("clip_obs")
                .zip(number("epsilon"))
                .and_then(|(clip, epsilon)| Statistics::of(moments, clip, epsilon)),
            None if root.get("mean").is_some() => Statistics::of(root, CLIP, EPSILON),
            None => {
                return Err(invalid(
                    format!("this is {}, not a VecNormalize", root.describe()),
                    ADVICE,
                ));
            }
        };
        let statistics = Some(statistics.ok_or_else(|| {
            Error::damaged(&file, "the statistics of this VecNormalize are malformed")
        })?);
        Ok(Self { file, statistics })
    }

    /// What the agent would be given for these raw observations.
    pub fn apply<'b>(&self, obs: Expr<'b>, space: &Space) -> Result<Expr<'b>, Finding> {
        let Some(Statistics {
            mean,
            variance,
            clip,
            epsilon,
        }) = &self.statistics
        else {
            return Ok(obs);
        };
        let b = obs.builder();
        let (dtype, shape) = space.sample();
        if mean.shape() != shape {
            let cause = format!(
                "the saved statistics have the shape {:?}, but the agent's observations have \
                 {shape:?}",
                mean.shape()
            );
            let advice = "Pass the VecNormalize that was saved with this agent. If frames were \
                stacked after they were normalised, normalise them yourself.";
            return Err(Finding::new(Code::WeightsDoNotFit, cause, advice).at(&self.file));
        }
        if !matches!(space, Space::Box { .. }) || dtype.is_unsigned() || dtype == DType::Bool {
            let cause = format!(
                "the agent takes {dtype} observations, which cannot hold normalised values"
            );
            let advice = "Leave --vec-normalize out, and prepare the observations as in training.";
            return Err(Finding::new(Code::UnsupportedOption, cause, advice).at(&self.file));
        }
        b.enter("vec_normalize", "VecNormalize");
        let std: Vec<_> = variance
            .floats()
            .iter()
            .map(|variance| (variance + epsilon).sqrt())
            .collect();
        let std = b.constant(Tensor::from_floats(DType::F64, &std).reshape(&shape));
        // In float32, the rounding of the mean would swamp a feature that hardly varies.
        let normalised = (obs.cast(DType::F64) - b.constant(mean.cast(DType::F64))) / std;
        Ok(match dtype {
            DType::F32 => normalised.cast(dtype).clamp(-clip, *clip),
            _ => normalised.clamp(-clip, *clip).cast(dtype),
        })
    }
}

/// The saved normalisations of observations in a folder.
fn saved_in(folder: &Location) -> Vec<Location> {
    let is_saved = |entry: &Entry| {
        let Ok(blob) = entry.location.read() else {
            return false;
        };
        let names = |class: &[u8]| {
            blob[..blob.len().min(200)]
                .windows(class.len())
                .any(|window| window == class)
        };
        // The statistics of returns differ from those of observations only in their file's name.
        let is_of_returns = entry.name.to_lowercase().contains("ret_rms");
        pickle::has_header(&blob)
            && (names(b"VecNormalize") || names(b"RunningMeanStd") && !is_of_returns)
    };
    let entries = folder
        .list()
        .unwrap_or_default()
        .into_iter()
        .take(MAX_FILES);
    entries
        .filter(is_saved)
        .map(|entry| entry.location)
        .collect()
}

/// The warning for a normalisation beside the agent, or in the folder of its name where the RL Zoo
/// puts it.
pub(crate) fn unused_beside(agent: &Location) -> Option<Finding> {
    let folder = agent.parent();
    let name = agent.name();
    let namesake = name
        .rsplit_once('.')
        .and_then(|(stem, _)| folder.child(stem))
        .filter(Location::is_folder);
    let matters =
        |file: &Location| Normalisation::open(file).is_ok_and(|opened| opened.statistics.is_some());
    let file = namesake
        .iter()
        .chain([&folder])
        .flat_map(saved_in)
        .find(matters)?;
    // The option takes only a path on the disk.
    let step = match file.container() {
        Some(archive) => format!("unpack {archive} and pass this file with --vec-normalize"),
        None => format!("pass --vec-normalize {file}"),
    };
    let advice = format!(
        "If the agent was trained with this normalisation, {step}; otherwise its actions will be \
         wrong."
    );
    Some(
        Finding::new(
            Code::UnusedNormalisation,
            "a saved VecNormalize lies beside the agent, but was not applied",
            advice,
        )
        .at(file),
    )
}
