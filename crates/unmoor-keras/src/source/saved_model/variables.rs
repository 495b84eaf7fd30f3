//! The variables of a SavedModel, under the paths that a `.keras` file would give them.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::messages::Slot;
use super::objects::{Id, Objects, ROOT};
use super::{MAX_DEPTH, too_large};
use crate::Result;
use crate::config::{Named, Numbering};
use crate::layers::FUNCTIONAL;

/// The order in which an HDF5 file lists an optimiser's slots. Ftrl's are not among them, since it
/// keeps the slots of each weight together.
const SLOT_ORDER: [&str; 8] = [
    "m",
    "v",
    "vhat",
    "rms",
    "momentum",
    "mg",
    "accum_grad",
    "accum_var",
];

/// A layer's own variables in Keras's order, and perhaps those of the layers inside it.
fn variables(objects: &Objects, layer: Id) -> Vec<Id> {
    if let Some(list) = objects.child(layer, "variables") {
        return objects.items(list);
    }
    // With `save_traces=False`, only the attributes tell.
    let mut held = Vec::new();
    for child in objects.attributes(layer) {
        held.push(child.node_id);
        if objects.is_container(child.node_id) {
            held.extend(objects.items(child.node_id));
        }
    }
    let is_trainable = |id| Some(objects.get(id)?.variable.as_ref()?.is_trainable);
    held.retain(|&id| is_trainable(id).is_some());
    held.sort_by_key(|&id| is_trainable(id) == Some(false));
    held
}

struct Placer<'a> {
    objects: &'a Objects,
    arrays: Named,
    /// The layers and the variables whose values have a path already.
    placed: HashSet<Id>,
}

impl<'a> Placer<'a> {
    /// The class by which an item of a list is named.
    fn class_of(&self, item: Id) -> Option<&'a str> {
        let layer = self.objects.layer(item);
        match layer.and_then(|layer| layer["class_name"].as_str()) {
            Some(class) if FUNCTIONAL.is_named(class) => Some(FUNCTIONAL.class()),
            Some(class) => Some(class.trim_end_matches("V1")),
            None => self.objects.is_container(item).then_some("Container"),
        }
    }

    fn place_list(&mut self, items: Vec<Id>, prefix: &str, depth: usize) -> Result<()> {
        let mut numbering = Numbering::default();
        for item in items {
            if let Some(class) = self.class_of(item)
                && !self.placed.contains(&item)
            {
                let name = numbering.take(class);
                self.place(item, &format!("{prefix}{name}/"), depth + 1)?;
            }
        }
        Ok(())
    }

    /// Gives the variables below an object their paths.
    fn place(&mut self, id: Id, prefix: &str, depth: usize) -> Result<()> {
        let objects = self.objects;
        if depth > MAX_DEPTH {
            return Err(too_large());
        }
        if !objects.can_hold_weights(id) || !self.placed.insert(id) {
            return Ok(());
        }
        if objects.is_container(id) {
            return self.place_list(objects.items(id), prefix, depth);
        }
        self.place_list(objects.layers(id), &format!("{prefix}layers/"), depth)?;
        let lookup = objects.lookup(id);
        if objects.child(lookup, "lookup_table").is_some() {
            // Its other variables only served `adapt`.
            let variable = objects.child(lookup, "idf_weights");
            if let Some(idf) = variable.and_then(|idf| objects.value(idf, "")) {
                self.arrays.push((format!("{prefix}vars/idf_weights"), idf));
            }
            return Ok(());
        }
        // Keras takes attributes in alphabetical order.
        let attributes = objects.attributes(id);
        for child in attributes.sorted_by_key(|child| &child.local_name) {
            let prefix = format!("{prefix}{}/", child.local_name);
            self.place(child.node_id, &prefix, depth + 1)?;
        }
        let mut own = variables(objects, id);
        own.retain(|&variable| self.placed.insert(variable));
        let values = own.into_iter().filter_map(|id| objects.value(id, ""));
        for (at, value) in values.enumerate() {
            self.arrays.push((format!("{prefix}vars/{at}"), value));
        }
        Ok(())
    }
}

/// The model's weights with their paths.
pub fn by_path(objects: &Objects) -> Result<Named> {
    let mut placer = Placer {
        objects,
        arrays: Named::new(),
        placed: HashSet::new(),
    };
    placer.place(ROOT, "", 0)?;
    Ok(placer.arrays)
}

/// The position of each variable when the model lists its weights.
fn positions(objects: &Objects) -> HashMap<Id, usize> {
    let mut order = Vec::new();
    let mut met = HashSet::new();
    let mut pending = vec![ROOT];
    while let Some(id) = pending.pop() {
        if objects.can_hold_weights(id) && met.insert(id) {
            order.extend(variables(objects, id));
            let mut inner = objects.layers(id);
            inner.extend(objects.attributes(id).map(|child| child.node_id));
            pending.extend(inner.into_iter().rev());
        }
    }
    order.into_iter().unique().zip(0..).collect()
}

/// The count of steps and the slots of an optimiser that does not list its variables.
fn legacy_variables(objects: &Objects, optimiser: Id) -> Option<Vec<Id>> {
    let position = positions(objects);
    let rank = |slot: &Slot| SLOT_ORDER.iter().position(|&known| known == slot.name);
    let slots = objects.get(optimiser)?.slots.iter();
    let slots = slots
        .filter(|slot| position.contains_key(&slot.weight))
        .sorted_by_key(|slot| (rank(slot), position[&slot.weight], &slot.name));
    let steps = objects.child(optimiser, "iter").into_iter();
    Some(steps.chain(slots.map(|slot| slot.variable)).collect())
}

/// The optimiser's variables, in the order in which an HDF5 file would list them.
pub fn of_optimiser(objects: &Objects) -> Option<Named> {
    let outer = objects.child(ROOT, "optimizer")?;
    let inner = objects.any_child(outer, &["base_optimizer", "_optimizer"]);
    let optimiser = inner.unwrap_or(outer);
    let list = objects.child(optimiser, "_variables");
    let mut variables = list.map(|list| objects.items(list)).unwrap_or_default();
    if variables.is_empty() {
        variables = legacy_variables(objects, optimiser)?;
    }
    let value = |id| Some((String::new(), objects.value(id, "")?));
    variables.into_iter().map(value).collect()
}
