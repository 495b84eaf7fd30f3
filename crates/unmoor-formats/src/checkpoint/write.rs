//! Writes a V2 checkpoint of one shard.

use std::collections::BTreeMap;

use prost::Message;
use unmoor_graph::Tensor;

use super::table;
use crate::proto::tensorflow::{BundleEntryProto, BundleHeaderProto, TensorProto};
use crate::{Piece, Result, StagedFolder};

/// Writes numeric tensors by name. `prefix` is a path in the folder.
pub fn write(
    folder: &mut StagedFolder,
    prefix: &str,
    variables: &BTreeMap<String, Tensor>,
) -> Result<()> {
    let data: Vec<_> = variables.values().cloned().map(Piece::Tensor).collect();
    let checksums = folder.write_with_checksums(&format!("{prefix}.data-00000-of-00001"), &data)?;
    let header = BundleHeaderProto {
        num_shards: 1,
        endianness: 0,
    };
    let mut rows = vec![(&b""[..], header.encode_to_vec())];
    let mut offset = 0;
    for ((name, tensor), checksum) in variables.iter().zip(checksums) {
        let TensorProto {
            dtype,
            tensor_shape: shape,
            ..
        } = TensorProto::outline(tensor);
        let size = tensor.byte_len() as i64;
        let crc32c = table::mask(checksum);
        let entry = BundleEntryProto {
            dtype,
            shape,
            offset,
            size,
            crc32c,
            ..BundleEntryProto::default()
        };
        rows.push((name.as_bytes(), entry.encode_to_vec()));
        offset += size;
    }
    folder.write(
        &format!("{prefix}.index"),
        &[Piece::Bytes(table::encode(&rows))],
    )
}

#[cfg(test)]
mod tests {
    use unmoor_graph::DType;

    use super::*;

    #[test]
    fn the_index_holds_the_checksum_of_each_tensor_however_it_was_written() {
        let large = Tensor::from_ints(DType::I32, 0..3_000_000)
            .reshape(&[3000, 1000])
            .permute(&[1, 0]);
        let small = Tensor::from_floats(DType::F32, &[1.0, 2.0]);
        let variables = BTreeMap::from([
            ("a".into(), small.clone()),
            ("b".into(), large),
            ("c".into(), small),
        ]);
        let scratch = tempfile::tempdir().unwrap();
        let mut folder = StagedFolder::new(&scratch.path().join("out")).unwrap();
        write(&mut folder, "weights", &variables).unwrap();
        folder.commit().unwrap();

        let read = |name: &str| std::fs::read(scratch.path().join("out").join(name)).unwrap();
        let rows = table::rows(&read("weights.index").into()).unwrap();
        let data = read("weights.data-00000-of-00001");
        assert_eq!(rows.len(), 4);
        for ((key, row), (name, tensor)) in rows[1..].iter().zip(&variables) {
            let entry = BundleEntryProto::decode(row.clone()).unwrap();
            let stored = &data[entry.offset as usize..][..entry.size as usize];
            assert!(key == name.as_bytes() && stored == tensor.to_bytes());
            assert_eq!(table::unmask(entry.crc32c), crc32c::crc32c(stored));
        }
    }
}
