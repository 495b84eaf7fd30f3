//! The reader of Lambdas: marshalled code of each Python, its evaluation and its display.
#![no_main]

use unmoor_bytecode::{Bytecode, Function, Given, Setting, evaluate};
use unmoor_graph::{DType, Dim, Fact};
use unmoor_model::Builder;
use unmoor_ops::python::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let function = Function::Code(Bytecode {
        bytes: input.to_vec(),
        defaults: serde_json::json!([2, 1]),
        closure: serde_json::json!([3.0, -1]),
    });
    std::hint::black_box((function.show(), function.reads_mode()));
    let b = Builder::default();
    let dims = vec![b.symbols().fresh(), Dim::Known(4), Dim::Known(6)];
    let x = Value::Tensor(b.input_like(Fact::new(DType::F32, dims)));
    for first in [x.clone(), Value::List(vec![x.clone(), x])] {
        let given = Given {
            positional: vec![first],
            keywords: serde_json::Value::Null,
            offered: Vec::new(),
        };
        std::hint::black_box(evaluate(&b, &function, &given, &Setting::default()).is_ok());
    }
});
