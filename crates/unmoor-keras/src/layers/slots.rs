//! Which weights a layer has, and where a `.keras` file keeps them.

use crate::config::Layer;
use crate::version::Version;

/// One weight of a layer.
pub struct Slot {
    /// `kernel`, or `query/kernel` for one of a part that has no config of its own.
    pub name: String,
    /// Where Keras 3 keeps it below its layer: `vars/0`, or `cell/vars/1`.
    pub path: String,
    /// Whether training changes it, unless its layer is frozen.
    pub is_trainable: bool,
}

/// Collects the weights that an entry declares for a layer.
pub struct Slots<'a> {
    pub(super) layer: &'a Layer,
    pub(super) version: Version,
    slots: Vec<Slot>,
    /// What the names and the paths of the next weights start with.
    name_prefix: String,
    path_prefix: String,
    /// How many lie under `path_prefix` so far.
    count: usize,
}

impl Slots<'_> {
    fn push(&mut self, name: &str, is_trainable: bool) {
        self.slots.push(Slot {
            name: format!("{}{name}", self.name_prefix),
            path: format!("{}vars/{}", self.path_prefix, self.count),
            is_trainable,
        });
        self.count += 1;
    }

    /// Declares a trainable weight.
    pub(super) fn add(&mut self, name: &str) {
        self.push(name, true);
    }

    /// Declares a trainable weight that the layer has unless a flag switches it off.
    pub(super) fn add_unless_off(&mut self, flag: &str, name: &str) {
        if self.layer.flag(flag, true) {
            self.add(name);
        }
    }

    /// Declares weights that no optimiser changes.
    pub(super) fn add_fixed(&mut self, names: &[&str]) {
        for name in names {
            self.push(name, false);
        }
    }

    /// The weights that follow belong to the object under this attribute.
    pub(super) fn under_attribute(&mut self, attribute: &str) {
        self.path_prefix = format!("{attribute}/");
        self.count = 0;
    }

    /// The weights that follow are named `part/…`.
    pub(super) fn of_part(&mut self, part: &str) {
        self.name_prefix = format!("{part}/");
    }
}

/// The weights of most layers.
pub(super) fn kernel_and_bias(slots: &mut Slots) {
    slots.add("kernel");
    slots.add_unless_off("use_bias", "bias");
}

impl Layer {
    /// Its own weights, without those of the layers inside it, in Keras's order.
    pub fn slots(&self, version: Version) -> Vec<Slot> {
        let mut slots = Slots {
            layer: self,
            version,
            slots: Vec::new(),
            name_prefix: String::new(),
            path_prefix: String::new(),
            count: 0,
        };
        if let Some(entry) = self.entry() {
            (entry.weights)(&mut slots);
        }
        slots.slots
    }
}
