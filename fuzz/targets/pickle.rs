//! The pickle machine, and all that is read from its objects.
#![no_main]

use unmoor_formats::pickle::Pickle;

/// A pickle may contain itself.
const MAX_VISITS: usize = 2000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(Some(pickle)) = Pickle::parse("input", &input.to_vec().into()) else {
        return;
    };
    std::hint::black_box((pickle.payloads(), pickle.globals().count()));
    let mut pending = vec![pickle.root()];
    for _ in 0..MAX_VISITS {
        let Some(value) = pending.pop() else { break };
        std::hint::black_box((value.describe(), value.size(), value.dtype()));
        value.tensor().iter().for_each(unmoor_fuzz::touch);
        pending.extend(value.items().into_iter().flatten());
        pending.extend(
            value
                .entries()
                .into_iter()
                .flatten()
                .map(|(_, value)| value),
        );
    }
});
