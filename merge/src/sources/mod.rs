//! The sources of events. To add one, implement `crate::source::Source` in a new module, and add a line below.

/// Declares each source's module, and the type `All`, which calls the sources in the order given. `cargo fmt` does not
/// look into macros, so these modules are formatted by naming their files to `rustfmt`.
macro_rules! sources {
    ($($module:ident::$source:ident,)+) => {
        $(mod $module;)+
        pub type All = sources!(@pairs $($module::$source),+);
    };
    (@pairs $last:ty) => { $last };
    (@pairs $first:ty, $($rest:ty),+) => { ($first, sources!(@pairs $($rest),+)) };
}

// Definitions are numbered in this order. `tasks` must come before `scripts` and `openmp`, which write a task's Enter
// with the attributes that `tasks` has set.
// `openmp` acts on the regions that the sources before it have closed.
sources! {
    mpi::Mpi,
    losses::Losses,
    scheduler::Scheduler,
    functions::Functions,
    annotations::Annotations,
    joins::Joins,
    tasks::Tasks,
    scripts::Scripts,
    openmp::OpenMp,
    io::Io,
    mutexes::Mutexes,
    rss::Rss,
    samples::Samples,
}

pub use samples::HostStacks;
