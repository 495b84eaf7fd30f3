//! Finds the model files inside a pickle by their content, since the function that would load them
//! may be stored as bytecode.

use std::collections::{HashMap, HashSet, VecDeque};

use unmoor_graph::Blob;

use super::{Id, Node, Pickle, Value, text};
use crate::{archive, carried, magic};

/// A path names at most so many keys, the innermost.
const MAX_KEYS: usize = 32;
/// Enough to tell a format by.
const HEAD: usize = 512;

/// A model file inside a pickle.
pub struct Payload {
    /// The keys, attributes and positions that lead to it, joined by dots. No two are alike.
    pub path: String,
    pieces: Vec<Blob>,
}

impl Payload {
    /// A zip, a tar, an HDF5 file or a container of unmoor's own.
    pub fn blob(&self) -> Blob {
        match &self.pieces[..] {
            [whole] => whole.clone(),
            pieces => pieces
                .iter()
                .map(|piece| &piece[..])
                .collect::<Vec<_>>()
                .concat()
                .into(),
        }
    }
}

/// The last key on the way to an object, and the step before it.
struct Step {
    before: Option<usize>,
    key: Key,
}

enum Key {
    Position(usize),
    Entry(Id),
}

impl Pickle {
    /// The model files that it holds, the outermost first.
    pub fn payloads(&self) -> Vec<Payload> {
        let mut found = Vec::new();
        let mut steps = Vec::new();
        let mut seen = vec![false; self.nodes.len()];
        let mut decoded = HashMap::new();
        // The tuples that carry arguments and state are plumbing: their positions mean nothing to a
        // user.
        let mut queue = VecDeque::from([(self.root, None, false)]);
        while let Some((id, before, is_plumbing)) = queue.pop_front() {
            let mut visit = |id: Id, key: Option<Key>| {
                let is_leaf = matches!(self.nodes[id as usize], Node::Int(_) | Node::Float(_));
                if !is_leaf && !std::mem::replace(&mut seen[id as usize], true) {
                    let is_plumbing = key.is_none();
                    let mut last_step = before;
                    if let Some(key) = key {
                        last_step = Some(steps.len());
                        steps.push(Step { before, key });
                    }
                    queue.push_back((id, last_step, is_plumbing));
                }
            };
            if let Some(pieces) = self.root().at(id).container_pieces(&mut decoded) {
                if carried::holds_a_model(&pieces[0]) {
                    found.push((before, pieces));
                }
                continue;
            }
            let (items, entries): (&[Id], &[Id]) = match &self.nodes[id as usize] {
                Node::Tuple(ids) if is_plumbing => {
                    ids.iter().for_each(|&id| visit(id, None));
                    continue;
                }
                Node::Tuple(ids) | Node::List(ids) => (ids, &[]),
                Node::Dict(ids) => (&[], ids),
                Node::Object(object) => {
                    let parts = [Some(object.arguments), object.state, object.raw];
                    parts.into_iter().flatten().for_each(|id| visit(id, None));
                    (&object.items, &object.entries)
                }
                leaf => {
                    found.extend(model_file(leaf).map(|blob| (before, vec![blob])));
                    continue;
                }
            };
            for (position, &id) in items.iter().enumerate() {
                visit(id, Some(Key::Position(position)));
            }
            for pair in entries.chunks_exact(2) {
                visit(pair[1], Some(Key::Entry(pair[0])));
            }
        }
        let mut uses = HashMap::new();
        let name = |(step, pieces)| {
            let mut path = self.root().path(&steps, step);
            let count = uses.entry(path.clone()).or_insert(0);
            *count += 1;
            if *count > 1 {
                path += &format!("#{count}");
            }
            Payload { path, pieces }
        };
        found.into_iter().map(name).collect()
    }
}

impl Value<'_> {
    /// The pieces of one of unmoor's containers, if this is the list of them. Models can share a
    /// piece.
    fn container_pieces(self, decoded: &mut HashMap<Id, Option<Blob>>) -> Option<Vec<Blob>> {
        let items = &self.object()?.items;
        let leaf = |&id: &Id| self.at(id).argument(0).unwrap_or(self.at(id));
        let is_start = |first: Self| match first.node() {
            Node::Bytes(bytes) => bytes.starts_with(carried::MAGIC),
            Node::Text(text) => text.starts_with(carried::MAGIC_AS_TEXT),
            _ => false,
        };
        if !is_start(leaf(items.first()?)) {
            return None;
        }
        let decode = |piece: Self| match piece.node() {
            Node::Bytes(bytes) => Some((**bytes).clone()),
            Node::Text(text) => text::latin1(text).map(Blob::from),
            _ => None,
        };
        // No piece comes twice in a container, so none is larger than its pickle. One that lacks a
        // piece is kept, so that its damage is told.
        let mut seen = HashSet::new();
        let distinct = items.iter().map(leaf).filter(|piece| seen.insert(piece.id));
        let blob = |piece: Self| {
            decoded
                .entry(piece.id)
                .or_insert_with(|| decode(piece))
                .clone()
        };
        Some(distinct.map(blob).map(Option::unwrap_or_default).collect())
    }

    fn path(self, steps: &[Step], last: Option<usize>) -> String {
        let label = |step: usize| match steps[step].key {
            Key::Position(position) => position.to_string(),
            Key::Entry(key) => match (self.at(key).name(), self.at(key).node()) {
                (Some(name), _) => name.replace(|c: char| c.is_control() || c == '#', "_"),
                (_, Node::Int(int)) => int.to_string(),
                _ => "_".into(),
            },
        };
        let mut labels: Vec<_> = std::iter::successors(last, |&step| steps[step].before)
            .take(MAX_KEYS)
            .map(label)
            .collect();
        labels.reverse();
        if labels.is_empty() {
            "model".into()
        } else {
            labels.join(".")
        }
    }
}

fn model_file(node: &Node) -> Option<Blob> {
    let is_hdf5 = |bytes: &[u8]| bytes.starts_with(magic::HDF5);
    let is_container =
        |bytes: &[u8]| is_hdf5(bytes) || magic::is_zip(bytes) || magic::is_tar(bytes);
    let blob = match node {
        Node::Bytes(bytes) if is_container(bytes) => (**bytes).clone(),
        // Before protocol 3, bytes are spelt as Latin-1 text.
        Node::Text(text) if text.len() >= HEAD => {
            let bytes =
                std::iter::successors(text::latin1_byte(text), |(_, rest)| text::latin1_byte(rest));
            let head: Vec<u8> = bytes.take(HEAD).map(|(byte, _)| byte).collect();
            if !is_container(&head) {
                return None;
            }
            text::latin1(text)?.into()
        }
        _ => return None,
    };
    let is_model = |name: &String| {
        ["config.json", "saved_model.pb"]
            .iter()
            .any(|file| name.ends_with(file))
    };
    // An archive that cannot be listed is kept, so that its damage is told.
    (is_hdf5(&blob) || archive::member_names(&blob).is_none_or(|names| names.iter().any(is_model)))
        .then_some(blob)
}
