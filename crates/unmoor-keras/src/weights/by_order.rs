//! The older layout, in which a top-level layer lists all trainable weights inside it, and then the others.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::slots::slots;
use super::{Named, misfit, snake_case, spoil};
use crate::Result;
use crate::config::{Layer, Provider, Unnamed};
use crate::layers::is_supported;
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

fn wanted(layer: &Layer, route: &[usize], version: Version) -> Vec<Wanted> {
    let own = slots(layer, version).into_iter().map(|slot| Wanted {
        route: route.to_vec(),
        shared_id: layer.shared_id,
        layer: layer.name.clone(),
        name: slot.name,
        is_trainable: slot.is_trainable,
    });
    let inner = layer
        .inner
        .iter()
        .enumerate()
        .flat_map(|(at, inner)| wanted(inner, &[route, &[at]].concat(), version));
    let mut all = own.chain(inner).collect_vec();
    if !layer.flag("trainable", true) {
        if !version.is_keras_3() {
            all.sort_by_key(|weight| !weight.is_trainable);
        }
        all.iter_mut()
            .for_each(|weight| weight.is_trainable = false);
    }
    all
}

/// The layer and the weight that a stored name such as `block/dense/kernel:0` speaks of.
fn stated(name: &str) -> (&str, &str) {
    let (scope, weight) = name
        .split(':')
        .next()
        .unwrap_or(name)
        .rsplit_once('/')
        .unwrap_or(("", name));
    (
        scope,
        if weight == "depthwise_kernel" {
            "kernel"
        } else {
            weight
        },
    )
}

/// Where each weight lies by its stored name, if all names tell. They outlast a change of `trainable`, which
/// older configs do not always record.
fn by_name(wanted: &[&Wanted], stored: &Named) -> Option<Vec<usize>> {
    let last = |path: &'_ str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let key = |(scope, weight): (&str, &str)| (last(scope), weight.to_owned());
    let positions = stored
        .iter()
        .enumerate()
        .map(|(at, (name, _))| (key(stated(name)), at))
        .into_group_map();
    let position = |weight: &&Wanted| {
        let candidates =
            positions.get(&key(stated(&format!("{}/{}", weight.layer, weight.name))))?;
        let fits = |&&at: &&usize| {
            candidates.len() == 1 || stated(&stored[at].0).0.ends_with(&weight.layer)
        };
        candidates.iter().filter(fits).exactly_one().ok().copied()
    };
    wanted
        .iter()
        .map(position)
        .collect::<Option<Vec<_>>>()
        .filter(|all| all.iter().all_unique())
}

fn custom_layers(layer: &mut Layer) -> Vec<&mut Layer> {
    match layer.provider {
        Provider::User => vec![layer],
        _ => layer.inner.iter_mut().flat_map(custom_layers).collect(),
    }
}

/// Gives the arrays that no known layer takes to the author's layers, each to the one that its name mentions.
fn hand_out(layer: &mut Layer, rest: Named) {
    let mut owners = custom_layers(layer);
    for named in rest {
        // A config may lack the layer's name, which Keras then makes from its class.
        let means = |part: &str, owner: &Layer| match owner.option("name") {
            None if owner.name == owner.class => {
                part.trim_end_matches(char::is_numeric)
                    .trim_end_matches('_')
                    == snake_case(&owner.class)
            }
            _ => part == owner.name,
        };
        let owner = |part| {
            owners
                .iter()
                .positions(|owner| means(part, owner))
                .exactly_one()
                .ok()
        };
        let at = if owners.len() == 1 {
            Some(0)
        } else {
            named.0.split('/').find_map(owner)
        };
        match at.map(|at| &mut owners[at].unnamed) {
            Some(Unnamed::Listed(list)) => list.push(named),
            _ => {
                let fault = misfit(format!(
                    "the file does not say which layer '{}' belongs to",
                    named.0
                ));
                return owners.into_iter().for_each(|owner| spoil(owner, &fault));
            }
        }
    }
}

fn bind_layer(layer: &mut Layer, stored: &Named, version: Version) -> Result<()> {
    let all = wanted(layer, &[], version)
        .into_iter()
        .sorted_by_key(|weight| !weight.is_trainable)
        .collect_vec();
    let identity = |weight: &Wanted| {
        (
            weight.shared_id.ok_or(weight.route.clone()),
            weight.name.clone(),
        )
    };
    let mut distinct = all
        .iter()
        .unique_by(|weight| identity(weight))
        .collect_vec();
    // Before TensorFlow 2.1, Normalization did not count.
    if distinct.len() != stored.len() && layer.class == "Normalization" {
        distinct.pop();
    }
    let is_known = layer.descendants().into_iter().all(is_supported);
    let positions = match by_name(&distinct, stored) {
        Some(positions) if distinct.len() == stored.len() || !is_known => positions,
        _ if distinct.len() == stored.len() => (0..stored.len()).collect(),
        _ if !is_known => {
            return Err(misfit(
                "its weights cannot be told from those of the layers that cannot be converted",
            ));
        }
        _ => {
            return Err(misfit(format!(
                "it takes {} arrays, and the file has {}",
                distinct.len(),
                stored.len()
            )));
        }
    };
    // These have one shape, so nothing else would notice a mix-up.
    let alike = ["gamma", "beta", "moving_mean", "moving_variance"];
    for (weight, &at) in distinct.iter().zip(&positions) {
        let name = stated(&stored[at].0).1;
        if alike.contains(&name) && name != weight.name {
            return Err(misfit(format!(
                "the file has '{}' where {} belongs",
                stored[at].0, weight.name
            )));
        }
    }
    let taken: HashSet<_> = positions.iter().copied().collect();
    let rest = stored
        .iter()
        .enumerate()
        .filter(|(at, _)| !taken.contains(at))
        .map(|(_, named)| named.clone());
    hand_out(layer, rest.collect());
    let found: HashMap<_, _> = distinct
        .iter()
        .map(|weight| identity(weight))
        .zip(positions)
        .collect();
    for weight in &all {
        let owner = weight
            .route
            .iter()
            .fold(&mut *layer, |layer, &at| &mut layer.inner[at]);
        if let (Ok(weights), Some(&at)) = (&mut owner.weights, found.get(&identity(weight))) {
            weights.insert(weight.name.clone(), stored[at].1.clone());
        }
    }
    Ok(())
}

/// Pairs the layers that have weights with the file's lists in order, as Keras does.
pub fn bind(model: &mut Layer, lists: &[(String, Named)], version: Version) -> Result<()> {
    let listed: HashSet<&str> = lists.iter().map(|(name, _)| &**name).collect();
    let names: HashSet<String> = model.inner.iter().map(|layer| layer.name.clone()).collect();
    let is_by_name = listed.iter().all(|&name| names.contains(name));
    let has_weights = |layer: &&mut Layer| {
        is_by_name && listed.contains(&*layer.name) || !wanted(layer, &[], version).is_empty()
    };
    let layers = model.inner.iter_mut().filter(has_weights).collect_vec();
    if layers.len() != lists.len() {
        let lacking = layers
            .iter()
            .find(|layer| is_by_name && !listed.contains(&*layer.name));
        let fault = misfit(format!(
            "{} layers take weights, and the file has them for {}",
            layers.len(),
            lists.len()
        ));
        return Err(lacking
            .into_iter()
            .fold(fault, |fault, layer| fault.at(&layer.name)));
    }
    for (layer, (_, stored)) in layers.into_iter().zip(lists) {
        if let Err(fault) = bind_layer(layer, stored, version) {
            spoil(
                layer,
                &fault.at(format_args!("{} ({})", layer.name, layer.class)),
            );
        }
    }
    Ok(())
}
