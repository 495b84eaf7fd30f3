//! Archives, compressed files, HDF5, and NumPy's files.
#![no_main]

use unmoor_formats::hdf5::Hdf5;
use unmoor_formats::{Location, npy, unpack};
use unmoor_fuzz::{crash_on_our_panics, touch};
use unmoor_graph::Blob;

fn walk(place: &Location, depth: usize) {
    if depth >= 8 {
        return;
    }
    for entry in place.list().into_iter().flatten() {
        place.child(&entry.name.to_uppercase());
        entry.location.read().ok();
        walk(&entry.location, depth + 1);
    }
}

fn read(input: &[u8]) {
    let place = Location::on_disk("input");
    let file = Blob::from(input.to_vec());
    unpack(&place, &file)
        .into_iter()
        .flatten()
        .for_each(|root| walk(&root, 0));
    npy::read(&place, &file).iter().for_each(touch);
    npy::read_archive(&place, &file)
        .iter()
        .flatten()
        .for_each(|(_, tensor)| touch(tensor));
    if let Ok(Some(hdf5)) = Hdf5::open(&place, file, &[]) {
        hdf5.texts("").ok();
        for path in hdf5.arrays() {
            hdf5.texts(path.rsplit_once('/').unwrap_or_default().0).ok();
            hdf5.array(path).iter().flatten().for_each(touch);
        }
    }
}

libfuzzer_sys::fuzz_target!(init: crash_on_our_panics(), |input: &[u8]| read(input));
