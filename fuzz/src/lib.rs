//! What the fuzz targets share.

pub mod bundle;
mod mutate;

pub use mutate::mutate;
use unmoor::{Options, Target};
use unmoor_graph::Tensor;

/// Makes every panic a crash, but for those of the HDF5 decoder, which unmoor reports as a damaged file.
pub fn crash_on_our_panics() {
    let crash = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| place.file().contains("hdf5-reader")) {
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

/// Inspects and converts a file or a bundle. Its length chooses among the options.
pub fn convert(input: &[u8]) {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let (model, mut options, mut files) =
        (folder.path().join("model"), Options::default(), bundle::split(input));
    if let Some(position) = files.iter().position(|(name, _)| name == "weights.h5") {
        let path = options.weights.insert(folder.path().join("weights.h5"));
        std::fs::write(path, files.remove(position).1).expect("the folder is writable");
    }
    let bytes = if files.is_empty() { input.to_vec() } else { bundle::tar(&files) };
    std::fs::write(&model, bytes).expect("the folder is writable");
    match input.len() % 8 {
        0 => options.target = Target::SavedModel,
        1 => (options.opset, options.float16) = (Some(13), true),
        2 => return drop(unmoor::inspect(&model, &options)),
        _ => {}
    }
    unmoor::convert(&model, folder.path().join("output"), &options).ok();
}
