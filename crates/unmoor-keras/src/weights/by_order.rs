//! The older layout, in which a top-level layer lists all trainable weights inside it, and then
//! the others.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{lora, spoil, unnamed};
use crate::Result;
use crate::config::{CustomWeights, Layer, Named, Provider, misfit};
use crate::layers::NORMALIZATION;
use crate::version::Version;

/// A weight somewhere inside a top-level layer.
#[derive(Clone)]
struct Wanted {
    /// The positions that lead to its layer.
    route: Vec<usize>,
    /// The same for all copies of a shared layer.
    shared_id: Option<u64>,
    layer: String,
    name: String,
    is_trainable: bool,
}

impl Wanted {
    /// What is the same for one weight in all copies of a shared layer, and for no other.
    fn identity(&self) -> (Option<u64>, &[usize], &str) {
        match self.shared_id {
            Some(id) => (Some(id), &[], &self.name),
            None => (None, &self.route, &self.name),
        }
    }
}

fn wanted(layer: &Layer, route: &[usize], version: Version) -> Vec<Wanted> {
    let own = lora::listed_slots(layer, version)
        .into_iter()
        .map(|slot| Wanted {
            route: route.to_vec(),
            shared_id: layer.shared_id,
            layer: layer.name.clone(),
            name: slot.name,
            is_trainable: slot.is_trainable,
        });
    let mut all = own.collect_vec();
    for (at, inner) in layer.inner.iter().enumerate() {
        all.extend(wanted(inner, &[route, &[at]].concat(), version));
    }
    if !layer.is_trainable() {
        if !version.is_keras_3() {
            all.sort_by_key(|weight| !weight.is_trainable);
        }
        for weight in &mut all {
            weight.is_trainable = false;
        }
    }
    all
}

/// The layer and the weight that a stored name such as `block/dense/kernel:0` speaks of.
pub(super) fn stated(name: &str) -> (&str, &str) {
    let path = name.split(':').next().unwrap_or(name);
    match path.rsplit_once('/').unwrap_or(("", name)) {
        (scope, "depthwise_kernel") => (scope, "kernel"),
        other => other,
    }
}

/// The last two steps of a stored name.
fn short_key(name: &str) -> (String, String) {
    let (scope, weight) = stated(name);
    let layer = scope.rsplit('/').next().unwrap_or_default();
    (layer.to_owned(), weight.to_owned())
}

/// Where each weight lies by its stored name, if all names tell. They outlast a change of
/// `trainable`, which older configs do not always record.
fn by_name(wanted: &[&Wanted], stored: &Named) -> Option<Vec<usize>> {
    let by_key = (0..stored.len()).into_group_map_by(|&at| short_key(&stored[at].0));
    let position = |weight: &&Wanted| {
        let key = short_key(&format!("{}/{}", weight.layer, weight.name));
        let is_in_layer = |at: &&usize| stated(&stored[**at].0).0.ends_with(&weight.layer);
        match &by_key.get(&key)?[..] {
            [sole] => Some(*sole),
            several => several
                .iter()
                .filter(is_in_layer)
                .exactly_one()
                .ok()
                .copied(),
        }
    };
    let positions: Vec<_> = wanted.iter().map(position).collect::<Option<_>>()?;
    positions.iter().all_unique().then_some(positions)
}

/// Where each weight of a top-level layer lies among its arrays.
fn positions(layer: &Layer, wanted: &[&Wanted], stored: &Named) -> Result<Vec<usize>> {
    let is_known = layer.descendants().into_iter().all(Layer::is_supported);
    let is_complete = wanted.len() == stored.len();
    match by_name(wanted, stored) {
        Some(positions) if is_complete || !is_known => Ok(positions),
        _ if is_complete => Ok((0..stored.len()).collect()),
        _ if !is_known => Err(misfit(
            "unmoor cannot tell this layer's weights from those of the layers that cannot be \
                converted",
        )),
        _ => Err(misfit(format!(
            "this layer takes {} arrays of weights, and the file has {}",
            wanted.len(),
            stored.len()
        ))),
    }
}

/// The weights of a batch norm have one shape, so nothing else would notice a mix-up.
fn check_name(weight: &Wanted, stored_name: &str) -> Result<()> {
    let (_, name) = stated(stored_name);
    if matches!(name, "gamma" | "beta" | "moving_mean" | "moving_variance") && name != weight.name {
        let cause = format!("the file has '{stored_name}' where {} belongs", weight.name);
        return Err(misfit(cause));
    }
    Ok(())
}

fn custom_layers(layer: &mut Layer) -> Vec<&mut Layer> {
    match layer.provider {
        Provider::User => vec![layer],
        _ => layer.inner.iter_mut().flat_map(custom_layers).collect(),
    }
}

/// Which of the author's layers a stored name belongs to.
fn owner_of(name: &str, owners: &[&mut Layer]) -> Option<usize> {
    if owners.len() == 1 {
        return Some(0);
    }
    name.split('/').find_map(|step| {
        let meant = owners.iter().positions(|owner| owner.name == step);
        meant.exactly_one().ok()
    })
}

/// Gives the arrays that no known layer takes to the author's layers, each to the one that its
/// name mentions.
fn hand_out(layer: &mut Layer, rest: Named) {
    // The arrays of frozen layers come last.
    let mut in_order = custom_layers(layer);
    in_order.sort_by_key(|owner| !owner.is_trainable());
    unnamed::name(in_order, rest.iter().flat_map(|(name, _)| name.split('/')));
    let mut owners = custom_layers(layer);
    for (name, array) in rest {
        let Some(at) = owner_of(&name, &owners) else {
            let cause = format!("the file does not say which layer '{name}' belongs to");
            for owner in owners {
                spoil(owner, &misfit(&cause));
            }
            return;
        };
        if let CustomWeights::Listed(list) = &mut owners[at].custom_weights {
            list.push((name, array));
        }
    }
}

/// The names of the weights inside a layer, in the order in which they are listed.
pub(super) fn listed_names(layer: &Layer, version: Version) -> Vec<String> {
    let mut all = wanted(layer, &[], version);
    all.sort_by_key(|weight| !weight.is_trainable);
    all.into_iter().map(|weight| weight.name).collect()
}

pub(super) fn bind_layer(layer: &mut Layer, stored: &Named, version: Version) -> Result<()> {
    let mut all = wanted(layer, &[], version);
    all.sort_by_key(|weight| !weight.is_trainable);
    let distinct = all.iter().unique_by(|&weight| weight.identity());
    let mut distinct = distinct.collect_vec();
    // Before TensorFlow 2.1, Normalization did not count.
    if distinct.len() != stored.len() && layer.is(&NORMALIZATION) {
        distinct.pop();
    }
    let positions = positions(layer, &distinct, stored)?;
    let mut found = HashMap::new();
    for (weight, &at) in distinct.iter().zip(&positions) {
        let (name, array) = &stored[at];
        check_name(weight, name)?;
        found.insert(weight.identity(), array);
    }
    let taken: HashSet<_> = positions.into_iter().collect();
    let rest = (0..stored.len()).filter(|at| !taken.contains(at));
    hand_out(layer, rest.map(|at| stored[at].clone()).collect());
    for weight in &all {
        let mut owner = &mut *layer;
        for &at in &weight.route {
            owner = &mut owner.inner[at];
        }
        if let (Ok(weights), Some(&array)) = (&mut owner.weights, found.get(&weight.identity())) {
            weights.insert(weight.name.clone(), array.clone());
        }
    }
    Ok(())
}

/// Pairs the layers that have weights with the file's lists in order, as Keras does.
pub fn bind(model: &mut Layer, lists: &[(String, Named)], version: Version) -> Result<()> {
    let layers = model.inner.iter_mut().collect();
    unnamed::name(layers, lists.iter().map(|(name, _)| &**name));
    let listed: HashSet<&str> = lists.iter().map(|(name, _)| &**name).collect();
    // No op has weights, so this is a layer of the model's author with the class name of one.
    for layer in &mut model.inner {
        if layer.provider == Provider::KerasOps && listed.contains(&*layer.name) {
            layer.provider = Provider::User;
        }
    }
    let names: HashSet<&str> = model.inner.iter().map(|layer| &*layer.name).collect();
    let names_agree = listed.is_subset(&names);
    let has_weights = |layer: &&mut Layer| {
        names_agree && listed.contains(&*layer.name) || !wanted(layer, &[], version).is_empty()
    };
    let layers = model.inner.iter_mut().filter(has_weights).collect_vec();
    if layers.len() != lists.len() {
        let fault = misfit(format!(
            "{} layers take weights, and the file has them for {}",
            layers.len(),
            lists.len()
        ));
        return match layers.iter().find(|layer| !listed.contains(&*layer.name)) {
            Some(lacking) if names_agree => Err(fault.at(&lacking.name)),
            _ => Err(fault),
        };
    }
    for (layer, (_, stored)) in layers.into_iter().zip(lists) {
        if let Err(fault) = bind_layer(layer, stored, version) {
            spoil(layer, &fault.at(layer.place()));
        }
        layer.for_each(&mut lora::merge);
    }
    Ok(())
}
