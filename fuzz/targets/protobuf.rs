//! The text and binary forms of TensorFlow's messages, and the constants in them.
#![no_main]

use unmoor_formats::proto::decode;
use unmoor_formats::proto::tensorflow::{FunctionDef, GraphDef, MetaGraphDef, NodeDef, SavedModel};
use unmoor_graph::Blob;

fn read_constants(nodes: &[NodeDef], file: &Blob) {
    let tensors = nodes
        .iter()
        .flat_map(|node| &node.attr)
        .filter_map(|attr| attr.value.tensor.as_ref());
    for constant in tensors.filter_map(|tensor| tensor.constant(file).ok()) {
        unmoor_fuzz::touch(&constant.tensor);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let file = Blob::from(input.to_vec());
    let saved = decode::<SavedModel>(file.bytes())
        .into_iter()
        .flat_map(|model| model.meta_graphs);
    let graphs = saved
        .chain(decode::<MetaGraphDef>(file.bytes()))
        .map(|meta_graph| meta_graph.graph_def);
    for graph in graphs.chain(decode::<GraphDef>(file.bytes())) {
        read_constants(&graph.node, &file);
        for function in graph
            .library
            .into_iter()
            .flat_map(|library| library.function)
        {
            read_constants(
                &decode::<FunctionDef>(function).unwrap_or_default().node_def,
                &file,
            );
        }
    }
});
