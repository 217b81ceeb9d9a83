//! Runs the benchmarks, on the system allocator.

fn main() -> std::process::ExitCode {
    cached_benches::main()
}
