//! What the fuzz targets share.

pub mod bundle;
mod mutate;

use std::path::Path;

pub use mutate::mutate;
use unmoor::{Options, Target};
use unmoor_graph::Tensor;

const KERAS_METADATA: &str = "keras_metadata.pb";

/// Makes every panic a crash, but for those of the HDF5 decoder, which unmoor reports as a damaged
/// file.
pub fn crash_on_our_panics() {
    let crash = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic
            .location()
            .is_some_and(|place| place.file().contains("hdf5-reader"))
        {
            crash(panic);
        }
    }));
}

/// Reads the first elements, as a writer would.
pub fn touch(tensor: &Tensor) {
    if tensor.len() <= 1 << 16 {
        std::hint::black_box(tensor.to_bytes());
    }
}

/// A pickle of unmoor's own container, with the lengths and the checksum that its header and data
/// need.
fn carried(header: &[u8], data: &[u8]) -> Vec<u8> {
    let lengths = [header, data].map(|part| (part.len() as u64).to_le_bytes());
    let checked = [lengths.as_flattened(), header, data].concat();
    let container = [
        b"\x89UNMOOR\n\x01\0\0\0",
        &crc32c::crc32c(&checked).to_le_bytes()[..],
        &checked,
    ]
    .concat();
    [
        b"\x80\x04B",
        &(container.len() as u32).to_le_bytes()[..],
        &container,
        b".",
    ]
    .concat()
}

/// Inspects or converts a file or a bundle. Its length chooses among the options.
pub fn convert(input: &[u8]) {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let model = folder.path().join("model");
    let mut options = Options::default();
    let write =
        |path: &Path, bytes: &[u8]| std::fs::write(path, bytes).expect("the folder is writable");
    let files = bundle::split(input);
    let first = files.first().map_or("", |(name, _)| name);
    match &files[..] {
        [] => write(&model, input),
        [(_, header), (_, data)] if first == "carried.json" => {
            write(&model, &carried(header, data))
        }
        [(_, architecture), (_, weights)] if first == "m.json" => {
            write(&model, architecture);
            write(
                options.weights.insert(folder.path().join("weights")),
                weights,
            );
        }
        _ => write(&model, &bundle::tar(&files)),
    }
    let is_graph = [".pb", ".pbtxt", ".meta"]
        .iter()
        .any(|end| first.ends_with(end))
        && first != KERAS_METADATA;
    match input.len() % 8 {
        _ if first == KERAS_METADATA => options.target = Target::Keras,
        0 => options.target = Target::SavedModel,
        1 => {
            options.opset = Some(13);
            options.float16 = true;
        }
        2 => return drop(unmoor::inspect(&model, &options)),
        3..=5 if !is_graph => options.target = Target::Keras,
        _ => {}
    }
    unmoor::convert(&model, folder.path().join("output"), &options).ok();
}
