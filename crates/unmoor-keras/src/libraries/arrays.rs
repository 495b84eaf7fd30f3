//! The arrays that a file holds for one layer, which its library's class takes one by one.

use itertools::Itertools;
use unmoor_graph::Tensor;

use crate::config::{CustomWeights, Layer, Named, Weights, same_path};
use crate::layers::Attribute;
use crate::version::Version;
use crate::weights::Store;

pub struct Arrays {
    pub version: Version,
    /// HDF5 lists them with their names. A `.keras` file has their paths below the layer.
    pub are_listed: bool,
    remaining: Named,
}

/// The last step of a stored name.
fn own_name(stored: &str) -> &str {
    let name = stored.trim_end_matches(":0");
    name.rsplit('/').next().unwrap_or(name)
}

impl Arrays {
    pub fn of(layer: &Layer, store: Option<&Store>, version: Version) -> Self {
        let (are_listed, remaining) = match (&layer.custom_weights, store) {
            (CustomWeights::Below(prefix), Some(Store::Paths(paths))) => {
                let later = paths.arrays.range(prefix.clone()..);
                let below = later.map_while(|(path, array)| {
                    Some((path.strip_prefix(prefix)?.to_owned(), array.clone()))
                });
                (false, below.collect())
            }
            (CustomWeights::Listed(list), _) => (true, list.clone()),
            _ => (true, Named::new()),
        };
        Self {
            version,
            are_listed,
            remaining,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.remaining.is_empty()
    }

    fn take_first(&mut self, is_it: impl Fn(&str) -> bool) -> Option<Tensor> {
        let at = self
            .remaining
            .iter()
            .position(|(stored, _)| is_it(stored))?;
        Some(self.remaining.remove(at).1)
    }

    /// The first array of this name, or the one at this path. A name that starts with `_` may
    /// follow any other.
    pub fn take(&mut self, name: &str, path: &str) -> Option<Tensor> {
        if !self.are_listed {
            let path = same_path(path);
            return self.take_first(|stored| stored == path);
        }
        self.take_first(|stored| match own_name(stored) {
            own if name.starts_with('_') => own.ends_with(name),
            "depthwise_kernel" if name == "kernel" => true,
            own => own == name,
        })
    }

    /// The positions of the layer's own variables that a `.keras` file still has, in order.
    fn own_positions(&self) -> Vec<usize> {
        let position = |(path, _): &(String, Tensor)| path.strip_prefix("vars/")?.parse().ok();
        self.remaining
            .iter()
            .filter_map(position)
            .sorted()
            .collect()
    }

    /// The next of the layer's own variables.
    pub fn next(&mut self, name: &str) -> Option<Tensor> {
        let position = self.own_positions().first().copied().unwrap_or_default();
        self.take(name, &format!("vars/{position}"))
    }

    /// The last of them.
    pub fn last(&mut self, name: &str) -> Option<Tensor> {
        let position = self.own_positions().last().copied().unwrap_or_default();
        self.take(name, &format!("vars/{position}"))
    }

    /// All of them, whatever their names.
    pub fn all(&mut self) -> Vec<Tensor> {
        if self.are_listed {
            return self.remaining.drain(..).map(|(_, array)| array).collect();
        }
        std::iter::from_fn(|| self.next("")).collect()
    }

    /// Drops the copies that a `.keras` file has below a path.
    pub fn drop_below(&mut self, prefix: &str) {
        if !self.are_listed {
            self.remaining.retain(|(path, _)| !path.starts_with(prefix));
        }
    }

    /// Gives a layer its weights, which a `.keras` file has below one of these prefixes.
    pub fn fill(&mut self, layer: &mut Layer, prefixes: &[String]) -> Option<()> {
        self.fill_around(layer, prefixes, Weights::new())
    }

    /// The same for a layer from which a wrapper has taken some weights. The others close ranks.
    pub fn fill_around(
        &mut self,
        layer: &mut Layer,
        prefixes: &[String],
        mut weights: Weights,
    ) -> Option<()> {
        let mut slots = layer.slots(self.version);
        slots.retain(|slot| !weights.contains_key(&slot.name));
        let mut groups = Vec::new();
        for slot in slots {
            let (group, _) = slot.path.rsplit_once('/')?;
            let position = groups.iter().filter(|&earlier| earlier == group).count();
            groups.push(group.to_owned());
            let mut paths = prefixes
                .iter()
                .map(|prefix| format!("{prefix}{group}/{position}"));
            let array = paths.find_map(|path| self.take(own_name(&slot.name), &path))?;
            weights.insert(slot.name, array);
        }
        layer.weights = Ok(weights);
        let holds = layer.holds();
        for (at, inner) in layer.inner.iter_mut().enumerate() {
            let Attribute::Own(attribute) = holds.attribute(at) else {
                return None;
            };
            let below = prefixes
                .iter()
                .map(|prefix| format!("{prefix}{attribute}/"));
            self.fill(inner, &below.collect_vec())?;
        }
        Some(())
    }

    /// A layer with the weights that lie under one of its holder's attributes.
    pub fn filled(&mut self, mut layer: Layer, attribute: &str) -> Option<Layer> {
        let prefix = match attribute {
            "" => String::new(),
            _ => format!("{attribute}/"),
        };
        self.fill(&mut layer, &[prefix])?;
        Some(layer)
    }
}
