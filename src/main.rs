//! The `fairlog` command.

/// Events are encoded on one thread and freed on another, which the system allocator does slowly.
/// The crate's `override` feature gives SQLite this allocator too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    fairlog::cli::main()
}
