//! The `unmoor` command, without Python.

/// Reading a graph is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    unmoor_cli::main(std::env::args_os(), None).into()
}
