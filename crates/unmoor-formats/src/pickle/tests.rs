use super::*;

const HDF5: &[u8] = b"C\x09\x89HDF\r\n\x1a\n.";

fn parse(parts: &[&[u8]]) -> Result<Option<Pickle>> {
    Pickle::parse("m.pkl", &parts.concat().into())
}

fn paths(parts: &[&[u8]]) -> Vec<String> {
    parse(parts)
        .unwrap()
        .unwrap()
        .payloads()
        .into_iter()
        .map(|payload| payload.path)
        .collect()
}

#[test]
fn protocol_0_is_read() {
    let pickle = parse(&[b"(dp0\nVk\\u00e9y\np1\n(lp2\nL-7L\naF1.5\naI01\naS'a\\x41\\n'\nas."])
        .unwrap()
        .unwrap();
    let items: Vec<_> = pickle.root().get("kéy").unwrap().items().unwrap().collect();
    assert_eq!(
        items
            .iter()
            .filter_map(|item| item.number())
            .collect::<Vec<_>>(),
        [-7.0, 1.5, 1.0]
    );
    assert_eq!(items[3].name(), Some("aA\n"));
}

#[test]
fn text_that_starts_like_protocol_0_is_no_pickle() {
    assert!(
        parse(&[b"checkpoint\nnotes\n. And more."])
            .unwrap()
            .is_none()
    );
}

#[test]
fn long_integers_keep_their_sign() {
    for (bytes, number) in [
        (&b"\x02\x00\xff"[..], -256.0),
        (b"\x02\xff\x00", 255.0),
        (b"\x00", 0.0),
    ] {
        assert_eq!(
            parse(&[b"\x80\x02\x8a", bytes, b"."])
                .unwrap()
                .unwrap()
                .root()
                .number(),
            Some(number)
        );
    }
}

#[test]
fn a_list_may_hold_itself() {
    assert_eq!(paths(&[b"\x80\x04]\x94h\x00a", HDF5, b"a."]), ["1"]);
}

#[test]
fn deep_nesting_needs_no_stack() {
    assert_eq!(
        paths(&[b"\x80\x04", HDF5, &[0x85; 300_000], b"."]),
        [["0"; 32].join(".")]
    );
}

#[test]
fn a_shared_object_is_visited_once() {
    assert_eq!(
        paths(&[b"\x80\x04", HDF5, &b"2\x86".repeat(200), b"."]).len(),
        1
    );
}

#[test]
fn pickles_in_a_row_are_one_list() {
    assert_eq!(paths(&[b"\x80\x04N.\x80\x04", HDF5, b"."]), ["1"]);
}

#[test]
fn models_under_one_key_get_distinct_paths() {
    assert_eq!(
        paths(&[b"\x80\x04cm\nPair\n", HDF5, HDF5, b"\x86R."]),
        ["model", "model#2"]
    );
}

#[test]
fn a_length_past_the_end_is_damage_at_its_byte() {
    let error = parse(&[b"\x80\x04N\x8e", &[0xff; 8], b"."]).err().unwrap();
    assert_eq!(
        error.to_string(),
        "the pickle breaks at byte 3: the file ends too soon"
    );
}

#[test]
fn marks_count_towards_the_limit() {
    assert!(matches!(
        parse(&[b"\x80\x04", &vec![b'('; MAX_OBJECTS + 1]]),
        Err(Error::TooLarge { .. })
    ));
}

#[test]
fn no_changed_byte_causes_a_panic() {
    let sound = b"\x80\x02cnumpy.core.multiarray\n_reconstruct\nq\x00)R(K\x01K\x02\x85\
        cnumpy\ndtype\nU\x02i2\x85R\
        (K\x03U\x01>tb\x89U\x04\x00\x01\x01\x00tb.";
    assert_eq!(
        parse(&[sound])
            .unwrap()
            .unwrap()
            .root()
            .tensor()
            .unwrap()
            .ints(),
        [1, 256]
    );
    for (position, byte) in
        (0..sound.len()).flat_map(|position| (0..=255).map(move |byte| (position, byte)))
    {
        if let Ok(Some(pickle)) = parse(&[&sound[..position], &[byte], &sound[position + 1..]]) {
            assert!(pickle.payloads().is_empty());
            pickle.root().tensor();
        }
    }
}
