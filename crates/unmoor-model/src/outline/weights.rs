//! Credits each weight to the first node that applies it to data.

use rustc_hash::FxHashSet;

use super::{Block, Outline, Role, Weight};

fn weight_of(block: &Block) -> Option<&Weight> {
    let is_fed = block.node.outputs.iter().any(|own| own.fed_as.is_some());
    match &block.node.role {
        Role::Stores(weight) if !is_fed => weight.as_ref(),
        _ => None,
    }
}

fn mark_varying(outline: &mut Outline) {
    let is_start = |block: &Block| {
        let node = &block.node;
        let is_fed = node.outputs.iter().any(|own| own.fed_as.is_some());
        is_fed || node.inputs.is_empty() && !matches!(node.role, Role::Stores(_))
    };
    let starts = (0..outline.blocks.len()).filter(|&at| is_start(&outline.blocks[at]));
    let varies = outline.downstream_of(starts);
    for (block, varies) in outline.blocks.iter_mut().zip(varies) {
        block.varies = varies;
    }
}

/// The blocks that do not vary and that a block needs, but for those that were seen before.
fn unseen_constants(blocks: &[Block], user: usize, is_seen: &mut [bool]) -> Vec<usize> {
    let mut found = Vec::new();
    let mut pending = vec![user];
    while let Some(at) = pending.pop() {
        if (at == user || !blocks[at].varies) && !std::mem::replace(&mut is_seen[at], true) {
            found.push(at);
            pending.extend(blocks[at].node.inputs.iter().rev().map(|link| link.node));
        }
    }
    found
}

pub(super) fn credit(outline: &mut Outline) {
    mark_varying(outline);
    let blocks = &mut outline.blocks;
    let mut all_weights = blocks.iter().filter_map(weight_of);
    let has_variables = all_weights.any(|weight| weight.is_variable);
    let mut users = Vec::from_iter((0..blocks.len()).filter(|&at| blocks[at].varies));
    users.extend(outline.outputs.iter().map(|(_, link)| link.node));

    let mut is_seen = vec![false; blocks.len()];
    let mut counted = FxHashSet::default();
    let (mut total_count, mut total_bytes) = (0_u64, 0_u64);
    for user in users {
        for stored in unseen_constants(blocks, user, &mut is_seen) {
            let Some(weight) = weight_of(&blocks[stored]) else {
                continue;
            };
            if weight.is_variable != has_variables || !counted.insert(weight.identity.clone()) {
                continue;
            }
            let Weight { count, bytes, .. } = *weight;
            total_count = total_count.saturating_add(count);
            total_bytes = total_bytes.saturating_add(bytes);
            let user = &mut blocks[user];
            user.weights.push(stored);
            user.parameters = user.parameters.saturating_add(count);
        }
    }
    if !blocks.is_empty() {
        outline.parameters = Some((total_count, total_bytes));
    }
}
