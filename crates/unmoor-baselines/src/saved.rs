//! The two forms that `model.save()` writes: a zip, and a pickle of `(data, parameters)`.

use itertools::Itertools;
use unmoor_formats::pickle::{Pickle, Value};
use unmoor_formats::{Error, Location, npy};
use unmoor_graph::Tensor;
use unmoor_model::{Code, Finding};

use crate::advice::EXPORT_GRAPH;
use crate::algorithm::Algorithm;
use crate::settings::Settings;

/// The most arrays that an agent may hold.
const MAX_PARAMETERS: usize = 2000;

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
        let Some(algorithm) = Algorithm::of(&settings) else {
            let cause = "the agent's settings match no algorithm in Stable Baselines 2";
            return Err(Finding::new(Code::CustomCode, cause, EXPORT_GRAPH).at(place));
        };
        let file = match place.container() {
            Some(archive) if place.is_folder() => archive.clone(),
            _ => place.clone(),
        };
        Ok(Some(Self {
            file,
            algorithm,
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
    if count > MAX_PARAMETERS {
        let cause = format!("the agent holds over {MAX_PARAMETERS} arrays");
        return Err(Finding::new(Code::TooLarge, cause, EXPORT_GRAPH).at(place));
    }
    Ok(())
}

fn from_folder(folder: &Location) -> Result<Option<(Settings, Parameters)>, Finding> {
    let file = |name| folder.child(name).filter(Location::is_file);
    let Some(data) = file("data") else {
        return Ok(None);
    };
    if file("policy.pth").is_some() {
        let advice = "Export model.policy with torch.onnx.export, as 'Exporting models' in \
                      its manual shows.";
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
    let mut tensors = Vec::new();
    let mut bytes = 0;
    for (position, (_, value)) in entries.iter().enumerate() {
        let tensor = value.tensor();
        // Arrays that share their bytes could make a small file stand for any amount.
        bytes += tensor.as_ref().map_or(0, Tensor::byte_len);
        match tensor {
            Some(tensor) if bytes <= blob.len() => tensors.push(tensor),
            _ => {
                let cause = format!(
                    "parameter {position} is not an array, or shares its data with another"
                );
                return Err(Error::damaged(file, cause).into());
            }
        }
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
