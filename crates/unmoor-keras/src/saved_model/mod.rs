//! Reads a SavedModel of Keras 2 as Keras does: from the configs of its layers and from its checkpoint, and not
//! from the traced graph. The result is laid out as a `.keras` file would be.

mod objects;

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use objects::{Id, Objects, ROOT};
use serde_json::{Value, json};
use unmoor_formats::Location;
use unmoor_formats::checkpoint::Checkpoint;
use unmoor_formats::proto::tensorflow::ObjectReference;
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Code, Finding};

use crate::weights::{Named, Store, same_path, snake_case};
use crate::{Format, Result, Source};

/// How deep layers and lists may nest.
const MAX_DEPTH: usize = 60;

/// The attributes under which Keras lists what it holds elsewhere.
const LISTS: [&str; 8] = [
    "keras_api",
    "variables",
    "trainable_variables",
    "non_trainable_variables",
    "regularization_losses",
    "metrics",
    "optimizer",
    "signatures",
];

struct Reader<'a> {
    objects: &'a Objects,
    arrays: Named,
    /// The layers and the variables whose values have a path already.
    placed: HashSet<Id>,
    described: usize,
}

fn too_large() -> Finding {
    let cause =
        format!("the model nests over {MAX_DEPTH} deep, or its models hold each other too often");
    Finding::new(
        Code::TooLarge,
        cause,
        "Convert it to ONNX, or save a part of it.",
    )
}

impl<'a> Reader<'a> {
    /// The layers of a Sequential or functional model.
    fn layers(&self, id: Id) -> Vec<Id> {
        let numbered = self.objects.children(id).iter().filter_map(|child| {
            Some((
                child
                    .local_name
                    .strip_prefix("layer-")?
                    .parse::<usize>()
                    .ok()?,
                child.node_id,
            ))
        });
        numbered.sorted().map(|(_, id)| id).collect()
    }

    /// What an object holds under names of its own.
    fn attributes(&self, id: Id) -> impl Iterator<Item = &'a ObjectReference> + use<'a> {
        let is_own = |name: &str| {
            !LISTS.contains(&name)
                && !name.starts_with("layer-")
                && !name.starts_with("layer_with_weights-")
        };
        self.objects
            .children(id)
            .iter()
            .filter(move |child| is_own(&child.local_name))
    }

    /// A layer's own variables in Keras's order, and perhaps those of the layers inside it.
    fn variables(&self, id: Id) -> Vec<Id> {
        let objects = self.objects;
        if objects.child(id, "variables").is_some() {
            return objects.list(id, "variables").collect();
        }
        // With `save_traces=False`, only the attributes tell.
        let items = |id| {
            objects
                .children(id)
                .iter()
                .filter(move |_| objects.is_container(id))
                .map(|item| item.node_id)
        };
        let held = self
            .attributes(id)
            .flat_map(|child| [child.node_id].into_iter().chain(items(child.node_id)));
        let variables =
            held.filter_map(|id| Some((id, objects.get(id)?.variable.as_ref()?.is_trainable)));
        variables
            .sorted_by_key(|&(_, is_trainable)| !is_trainable)
            .map(|(id, _)| id)
            .collect()
    }

    /// The position of each variable when the model lists its weights.
    fn positions(&self) -> HashMap<Id, usize> {
        let (mut order, mut pending, mut met) = (Vec::new(), vec![ROOT], HashSet::new());
        while let Some(id) = pending.pop() {
            if (self.objects.layer(id).is_some() || self.objects.is_container(id)) && met.insert(id)
            {
                order.extend(self.variables(id));
                let inner = self
                    .layers(id)
                    .into_iter()
                    .chain(self.attributes(id).map(|child| child.node_id));
                pending.extend(inner.collect_vec().into_iter().rev());
            }
        }
        order.into_iter().unique().zip(0..).collect()
    }

    /// The layer that holds the table of this one.
    fn lookup(&self, id: Id) -> Id {
        ["_lookup_layer", "_index_lookup_layer"]
            .iter()
            .find_map(|name| self.objects.child(id, name))
            .unwrap_or(id)
    }

    /// The tokens of a lookup that was adapted, without the special ones.
    fn vocabulary(&self, id: Id, config: &Value) -> Option<Value> {
        let objects = self.objects;
        let lookup = self.lookup(id);
        let table = ["lookup_table", "_table"]
            .iter()
            .find_map(|name| objects.child(lookup, name))?;
        let stored = || {
            Some(vec![
                objects.value(table, "-keys")?,
                objects.value(table, "-values")?,
            ])
        };
        let [mut tokens, mut indices]: [Tensor; 2] = stored()
            .or_else(|| objects.captured(objects.child(table, "_initialize")?))?
            .try_into()
            .ok()?;
        if config["invert"] == true {
            (tokens, indices) = (indices, tokens);
        }
        let tokens: Vec<Value> = match tokens.dtype() {
            DType::Str => tokens
                .strings()
                .iter()
                .map(|token| Some(std::str::from_utf8(token).ok()?.into()))
                .collect::<Option<_>>()?,
            _ => tokens.ints().into_iter().map(Value::from).collect(),
        };
        let indices = Some(indices)
            .filter(|indices| indices.dtype().is_integer())?
            .ints();
        let is_special = |token: &Value| {
            *token == config["mask_token"] || config.get("standardize").is_some() && token == ""
        };
        Some(
            indices
                .into_iter()
                .zip(tokens)
                .sorted_by_key(|&(at, _)| at)
                .map(|(_, token)| token)
                .filter(|token| !is_special(token))
                .collect(),
        )
    }

    /// Completes the config of a layer with what only its own object tells.
    fn complete(&mut self, id: Id, json: &mut Value, depth: usize) -> Result<()> {
        self.described += 1;
        if depth > MAX_DEPTH || self.described > 10_000 + 16 * self.objects.count() {
            return Err(too_large());
        }
        let Some(own) = self.objects.layer(id).filter(|_| json.is_object()) else {
            return Ok(());
        };
        json["shared_object_id"] = id.into();
        json["build_config"] = own
            .get("build_input_shape")
            .map_or(Value::Null, |shape| json!({"input_shape": shape}));
        if !json["config"].is_object() {
            json["config"] = own
                .get("config")
                .filter(|config| config.is_object())
                .cloned()
                .unwrap_or(json!({}));
        }
        let config = &mut json["config"];
        if own["trainable"] == false {
            config["trainable"] = false.into();
        }
        if !config["vocabulary"].is_array()
            && let Some(tokens) = self.vocabulary(id, config)
        {
            config["vocabulary"] = tokens;
        }
        let name = |json: &Value| {
            json["name"]
                .as_str()
                .or(json["config"]["name"].as_str())
                .map(str::to_owned)
        };
        let by_name: HashMap<_, _> = self
            .layers(id)
            .into_iter()
            .filter_map(|id| Some((name(self.objects.layer(id)?)?, id)))
            .collect();
        for inner in config
            .get_mut("layers")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            if let Some(&id) = name(inner).and_then(|name| by_name.get(&name)) {
                self.complete(id, inner, depth + 1)?;
            }
        }
        if own["class_name"] == "TimeDistributed"
            && let (Some(id), Some(inner)) =
                (self.objects.child(id, "layer"), config.get_mut("layer"))
        {
            self.complete(id, inner, depth + 1)?;
        }
        Ok(())
    }

    /// Places the layers in a list, which are named after their classes.
    fn place_all(&mut self, items: Vec<Id>, prefix: &str, depth: usize) -> Result<()> {
        let mut counts = HashMap::new();
        for item in items {
            let class = self
                .objects
                .layer(item)
                .and_then(|layer| layer["class_name"].as_str());
            let Some(class) = class
                .or(self.objects.is_container(item).then_some("Container"))
                .filter(|_| !self.placed.contains(&item))
            else {
                continue;
            };
            let name = snake_case(if class == "Model" {
                "Functional"
            } else {
                class.trim_end_matches("V1")
            });
            let count = *counts
                .entry(name.clone())
                .and_modify(|count| *count += 1)
                .or_insert(0);
            self.place(
                item,
                &if count == 0 {
                    format!("{prefix}{name}/")
                } else {
                    format!("{prefix}{name}_{count}/")
                },
                depth + 1,
            )?;
        }
        Ok(())
    }

    /// Gives the variables below an object their paths.
    fn place(&mut self, id: Id, prefix: &str, depth: usize) -> Result<()> {
        let objects = self.objects;
        if depth > MAX_DEPTH {
            return Err(too_large());
        } else if objects.layer(id).is_none() && !objects.is_container(id)
            || !self.placed.insert(id)
        {
            return Ok(());
        } else if objects.is_container(id) {
            return self.place_all(
                objects
                    .children(id)
                    .iter()
                    .map(|item| item.node_id)
                    .collect(),
                prefix,
                depth,
            );
        }
        self.place_all(self.layers(id), &format!("{prefix}layers/"), depth)?;
        let lookup = self.lookup(id);
        if objects.child(lookup, "lookup_table").is_some() {
            // Its other variables only served `adapt`.
            let idf = objects
                .child(lookup, "idf_weights")
                .and_then(|idf| objects.value(idf, ""));
            self.arrays
                .extend(idf.map(|idf| (format!("{prefix}vars/idf_weights"), idf)));
            return Ok(());
        }
        // Keras takes attributes in alphabetical order.
        for child in self.attributes(id).sorted_by_key(|child| &child.local_name) {
            self.place(
                child.node_id,
                &format!("{prefix}{}/", child.local_name),
                depth + 1,
            )?;
        }
        let own = self
            .variables(id)
            .into_iter()
            .filter(|&variable| self.placed.insert(variable))
            .collect_vec();
        let values = own
            .into_iter()
            .filter_map(|variable| objects.value(variable, ""));
        self.arrays.extend(
            values
                .enumerate()
                .map(|(at, value)| (format!("{prefix}vars/{at}"), value)),
        );
        Ok(())
    }

    /// The optimiser's variables, in the order in which an HDF5 file would list them.
    fn optimiser(&self) -> Option<Named> {
        let objects = self.objects;
        let outer = objects.child(ROOT, "optimizer")?;
        let id = ["base_optimizer", "_optimizer"]
            .iter()
            .find_map(|name| objects.child(outer, name))
            .unwrap_or(outer);
        let mut variables = objects.list(id, "_variables").collect_vec();
        if variables.is_empty() {
            let position = self.positions();
            // Ftrl keeps the slots of each weight together.
            let rank = |name: &str| {
                [
                    "m",
                    "v",
                    "vhat",
                    "rms",
                    "momentum",
                    "mg",
                    "accum_grad",
                    "accum_var",
                ]
                .iter()
                .position(|&known| known == name)
            };
            let slots = objects
                .get(id)?
                .slots
                .iter()
                .filter(|slot| position.contains_key(&slot.weight));
            let slots =
                slots.sorted_by_key(|slot| (rank(&slot.name), position[&slot.weight], &slot.name));
            variables = objects
                .child(id, "iter")
                .into_iter()
                .chain(slots.map(|slot| slot.variable))
                .collect();
        }
        variables
            .into_iter()
            .map(|id| Some((String::new(), objects.value(id, "")?)))
            .collect()
    }
}

impl Source {
    /// Opens the Keras model in a `saved_model.pb`. The checkpoint is there to be verified once it has been read.
    pub fn in_saved_model(file: &Location) -> Result<(Self, Checkpoint)> {
        let objects = Objects::open(file)?;
        let mut reader = Reader {
            objects: &objects,
            arrays: Vec::new(),
            placed: HashSet::new(),
            described: 0,
        };
        let root = objects.layer(ROOT).unwrap_or(&Value::Null);
        let mut architecture = json!({"class_name": root["class_name"], "config": root["config"], "name": root["name"]});
        reader
            .complete(ROOT, &mut architecture, 0)
            .and_then(|()| reader.place(ROOT, "", 0))
            .map_err(|fault| fault.at(file))?;
        let is_graph = ["Functional", "Model", "Sequential"]
            .iter()
            .any(|class| root["class_name"] == *class);
        if is_graph && !architecture["config"]["layers"].is_array() {
            let cause =
                "the model was saved without its architecture, because a layer has no get_config";
            let advice =
                "Convert it to ONNX, or call it in Keras 3 through keras.layers.TFSMLayer.";
            return Err(Finding::new(Code::MissingGraph, cause, advice).at(file));
        }
        let arrays = reader
            .arrays
            .iter()
            .map(|(path, array)| (same_path(path), array.clone()))
            .collect();
        let source = Self {
            architecture: Some(architecture),
            store: Some(Store::Paths {
                arrays,
                assets: None,
            }),
            version: Some(
                root["keras_version"]
                    .as_str()
                    .unwrap_or(objects.release())
                    .to_owned(),
            ),
            compiled: root.get("training_config").cloned(),
            optimiser: reader.optimiser().unwrap_or_default(),
            as_stored: reader.arrays,
            ..Self::new(Format::Json, &file.parent())
        };
        Ok((source, objects.checkpoint))
    }
}
