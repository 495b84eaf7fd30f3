//! The two forms that `model.save()` writes: a zip, and a pickle of `(data, parameters)`.

use itertools::Itertools;
use unmoor_formats::pickle::{Pickle, Value};
use unmoor_formats::{Error, Location, npy};
use unmoor_graph::Tensor;
use unmoor_model::{Code, Finding};

use crate::settings::Settings;

/// The most arrays that an agent may hold.
const MAX_PARAMETERS: usize = 2000;

/// Algorithms that differ only in how they train.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    ActorCritic,
    /// An actor-critic whose value head is never trained.
    Acer,
    Dqn,
    Sac,
    Td3,
    Ddpg,
}

#[derive(Clone, Copy)]
pub(crate) struct Algorithm {
    pub name: &'static str,
    pub family: Family,
}

/// No file names its algorithm. Each has a setting that those after it lack.
const ALGORITHMS: &[(&str, &str, Family)] = &[
    ("prioritized_replay", "DQN", Family::Dqn),
    ("policy_delay", "TD3", Family::Td3),
    ("observation_range", "DDPG", Family::Ddpg),
    ("tau", "SAC", Family::Sac),
    ("replay_ratio", "ACER", Family::Acer),
    ("kfac_clip", "ACKTR", Family::ActorCritic),
    ("max_kl", "TRPO", Family::ActorCritic),
    ("timesteps_per_actorbatch", "PPO1", Family::ActorCritic),
    ("nminibatches", "PPO2", Family::ActorCritic),
    ("vf_coef", "A2C", Family::ActorCritic),
];

/// The weights, in the order in which the policy made them.
pub(crate) enum Parameters {
    Named(Vec<(String, Tensor)>),
    /// As written up to version 2.5.
    Unnamed(Vec<Tensor>),
}

impl Parameters {
    pub fn tensors(&self) -> Vec<Tensor> {
        match self {
            Self::Named(named) => named.iter().map(|(_, tensor)| tensor.clone()).collect(),
            Self::Unnamed(tensors) => tensors.clone(),
        }
    }
}

/// A saved agent.
pub struct Agent {
    pub(crate) file: Location,
    pub(crate) algorithm: Algorithm,
    pub(crate) settings: Settings,
    pub(crate) parameters: Parameters,
}

impl Agent {
    /// Opens a pickle, or the folder that a zip unpacks to. `None` if it is no agent.
    pub fn open(place: &Location) -> Result<Option<Self>, Finding> {
        let saved = if place.is_file() {
            from_pickle(place)?
        } else {
            from_folder(place)?
        };
        let Some((settings, parameters)) = saved else {
            return Ok(None);
        };
        let &(_, name, family) = ALGORITHMS
            .iter()
            .find(|(key, ..)| settings.has(key))
            .ok_or_else(|| {
                let cause = "its settings are those of no algorithm in Stable Baselines 2";
                Finding::new(Code::CustomCode, cause, crate::policy::EXPORT_GRAPH).at(place)
            })?;
        let archive = place.container().filter(|_| place.is_folder()).cloned();
        let file = archive.unwrap_or_else(|| place.clone());
        Ok(Some(Self {
            file,
            algorithm: Algorithm { name, family },
            settings,
            parameters,
        }))
    }

    /// The file that it was read from.
    pub fn file(&self) -> &Location {
        &self.file
    }
}

fn check_count(place: &Location, count: usize) -> Result<(), Finding> {
    let cause = format!("the agent holds over {MAX_PARAMETERS} arrays");
    let finding = Finding::new(Code::TooLarge, cause, crate::policy::EXPORT_GRAPH);
    if count > MAX_PARAMETERS {
        Err(finding.at(place))
    } else {
        Ok(())
    }
}

fn from_folder(folder: &Location) -> Result<Option<(Settings, Parameters)>, Finding> {
    let file = |name| folder.child(name).filter(Location::is_file);
    let Some(data) = file("data") else {
        return Ok(None);
    };
    if file("policy.pth").is_some() {
        let advice = "Export model.policy with torch.onnx.export, as 'Exporting models' in its manual shows.";
        let cause = "this is an agent of Stable Baselines 3, which holds a PyTorch model";
        return Err(Finding::new(Code::NotAModel, cause, advice).at(folder));
    }
    let Some(settings) = Settings::from_json(&data, file("parameter_list").is_some())? else {
        return Ok(None);
    };
    let weights = file("parameters").ok_or_else(|| {
        Finding::new(
            Code::MissingWeights,
            "the agent lacks its 'parameters' file",
            "Save the agent again.",
        )
        .at(folder)
    })?;
    let named = npy::read_member_archive(&weights, &weights.read()?)?;
    check_count(&weights, named.len())?;
    Ok(Some((settings, Parameters::Named(named))))
}

fn from_pickle(file: &Location) -> Result<Option<(Settings, Parameters)>, Finding> {
    let blob = file.read()?;
    let Some(pickle) = Pickle::parse(file, &blob)? else {
        return Ok(None);
    };
    let pair = pickle.root().items().and_then(Itertools::collect_tuple);
    let Some((data, weights)) = pair.filter(|(data, _)| data.get("observation_space").is_some())
    else {
        return Ok(None);
    };
    let entries: Vec<(Option<Value>, Value)> = match (weights.items(), weights.entries()) {
        (Some(items), _) => items.map(|value| (None, value)).collect(),
        (_, Some(entries)) => entries.map(|(key, value)| (Some(key), value)).collect(),
        _ => return Ok(None),
    };
    check_count(file, entries.len())?;
    let (mut tensors, mut bytes) = (Vec::new(), 0);
    for (position, (_, value)) in entries.iter().enumerate() {
        let tensor = value
            .tensor()
            .inspect(|tensor| bytes += tensor.byte_len())
            .filter(|_| bytes <= blob.len());
        tensors.push(tensor.ok_or_else(|| {
            Error::damaged(file, format!("parameter {position} is no array of its own"))
        })?);
    }
    let names: Option<Vec<_>> = entries
        .iter()
        .map(|(key, _)| Some((*key)?.name()?.to_owned()))
        .collect();
    let parameters = match names {
        Some(names) => Parameters::Named(names.into_iter().zip(tensors).collect()),
        None => Parameters::Unnamed(tensors),
    };
    Ok(Some((Settings::from_pickle(file, data)?, parameters)))
}
