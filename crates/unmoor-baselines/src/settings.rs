//! The `data` of an agent. A zip holds JSON with pickles inside, and a pickle a dict; both become
//! JSON here.

use base64::Engine;
use serde_json::{Map, Value as Json, json};
use unmoor_formats::json::replace_specials;
use unmoor_formats::pickle::{Pickle, Value};
use unmoor_formats::{Error, Location};
use unmoor_model::Finding;

use crate::space::Space;

/// The settings whose values matter, apart from the spaces.
const READ: [&str; 5] = [
    "policy",
    "policy_kwargs",
    "observation_range",
    "normalize_observations",
    "param_noise",
];
const SPACES: [&str; 2] = ["observation_space", "action_space"];
/// The key of an object that stands for a class or function, by its dotted name.
const GLOBAL: &str = ":global:";
/// How much of a setting is looked at. What lies beyond counts as code.
const MAX_DEPTH: usize = 8;
const MAX_VALUES: usize = 10_000;

pub(crate) struct Settings {
    values: Map<String, Json>,
    pub observations: Space,
    pub actions: Space,
}

impl Settings {
    /// `None` if the file is something else named `data`, unless it must be an agent's.
    pub fn from_json(file: &Location, is_certain: bool) -> Result<Option<Self>, Finding> {
        let blob = file.read()?;
        if !is_certain && !blob.starts_with(b"{") {
            return Ok(None);
        }
        let text = replace_specials(&blob, ["null", "1e308", "-1e308"]);
        let mut values: Map<String, Json> = match serde_json::from_slice(&text) {
            Ok(values) => values,
            Err(error) if is_certain => {
                return Err(Error::damaged(
                    file,
                    format!("the agent's JSON is malformed: {error}"),
                )
                .into());
            }
            Err(_) => return Ok(None),
        };
        if !is_certain && !values.contains_key(SPACES[0]) {
            return Ok(None);
        }
        let pickled = |key: &str, value: &Json| {
            let place = format!("{file} ({key})");
            let bytes = value[":serialized:"]
                .as_str()
                .map(|text| base64::prelude::BASE64_STANDARD.decode(text));
            let pickle = bytes
                .and_then(Result::ok)
                .map(|bytes| Pickle::parse(&place, &bytes.into()));
            pickle
                .transpose()?
                .flatten()
                .ok_or_else(|| Error::damaged(place, "this setting is not a base64-encoded pickle"))
        };
        // The readable copy of a space is cut short where it is long.
        let [observations, actions] = SPACES.map(|key| {
            Space::of(
                file,
                key,
                Some(pickled(key, values.get(key).unwrap_or(&Json::Null))?.root()),
            )
        });
        for key in READ {
            if let Some(value) = values
                .get_mut(key)
                .filter(|value| value.get(":serialized:").is_some())
            {
                *value = to_json(pickled(key, value)?.root(), 0, &mut 0);
            }
        }
        Ok(Some(Self {
            values,
            observations: observations?,
            actions: actions?,
        }))
    }

    pub fn from_pickle(file: &Location, data: Value) -> Result<Self, Finding> {
        let keys = data
            .entries()
            .into_iter()
            .flatten()
            .filter_map(|(key, _)| key.name());
        let mut values: Map<_, _> = keys.map(|key| (key.to_owned(), Json::Null)).collect();
        values.extend(
            READ.iter()
                .filter_map(|&key| Some((key.to_owned(), to_json(data.get(key)?, 0, &mut 0)))),
        );
        let [observations, actions] = SPACES.map(|key| Space::of(file, key, data.get(key)));
        Ok(Self {
            values,
            observations: observations?,
            actions: actions?,
        })
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// One of the settings in [`READ`]; null if it is not there.
    pub fn get(&self, key: &str) -> &Json {
        self.values.get(key).unwrap_or(&Json::Null)
    }

    /// Whether Python takes one of them as true.
    pub fn is_on(&self, key: &str) -> bool {
        !matches!(self.get(key), Json::Null | Json::Bool(false))
            && self.get(key).as_f64() != Some(0.0)
    }
}

/// The dotted name of a class or function that was pickled by name.
pub(crate) fn global(setting: &Json) -> Option<&str> {
    setting[GLOBAL].as_str()
}

fn to_json(value: Value, depth: usize, count: &mut usize) -> Json {
    let size = value
        .items()
        .map(|items| items.len())
        .or(value.entries().map(|entries| entries.len()));
    *count += size.unwrap_or(0);
    let code = json!({ GLOBAL: null });
    if value.is_none() {
        Json::Null
    } else if depth > MAX_DEPTH || *count > MAX_VALUES {
        code
    } else if let Some(number) = value.number() {
        number.clamp(f64::MIN, f64::MAX).into()
    } else if let Some(text) = value.name() {
        text.into()
    } else if let Some(name) = value.global() {
        json!({ GLOBAL: name })
    } else if let Some(items) = value.items() {
        items.map(|item| to_json(item, depth + 1, count)).collect()
    } else if let Some(entries) = value.entries()
        && value.class_name().is_none_or(|name| name == "OrderedDict")
    {
        entries
            .map(|(key, value)| {
                (
                    key.name().unwrap_or(GLOBAL),
                    to_json(value, depth + 1, count),
                )
            })
            .collect()
    } else if value.class_name().as_deref() == Some("OrderedDict") {
        json!({})
    } else {
        code
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_holds_itself_ends() {
        let pickle = Pickle::parse(
            "m",
            &b"\x80\x04]\x94(h\x00h\x00h\x00h\x00h\x00e.".to_vec().into(),
        )
        .unwrap()
        .unwrap();
        assert!(to_json(pickle.root(), 0, &mut 0).to_string().len() < 20 * MAX_VALUES);
    }
}
