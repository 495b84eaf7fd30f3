//! The `unmoor` command, without Python.

/// Reading a graph is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

fn main() -> std::process::ExitCode {
    // Memory that one pass frees is needed by the next. Giving it back cost a large graph 8% of its
    // time.
    // SAFETY: no other thread runs yet.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, -1) };
    unmoor_cli::main(std::env::args_os(), None).into()
}
