//! The steps of a cached call. The attribute, its batch form and the manual API all start a
//! [`NewCall`], and each phase of it is a type that only the phase before it can make:
//!
//! ```text
//! NewCall ──read──▶ Outcomes                                    every key was a hit
//!            └────▶ Misses ──wait──▶ Outcomes                   another caller's load served
//!                              └───▶ Claims ──▶ Load ──fill──▶ Outcomes
//! ```
//!
//! `lookup` orders the phases: `read`, `wait`, `claim`, `load` and `fill`. On the embedded store, a
//! quick load goes from the `NewCall` straight to the `Load`. What all phases share is in `call`.
//! The architecture page follows a hit and a miss through these modules, and defines the terms.

mod call;
mod claim;
mod fill;
mod load;
mod lookup;
mod model;
mod read;
mod services;
mod singleflight;
mod wait;

pub(crate) use call::audit::AuditShare;
pub(crate) use call::context::{Context, Mode};
pub(crate) use call::handle::{DEFAULT, Engine, Handle, Settings};
pub use fill::loaded::Loaded;
pub(crate) use fill::widen::DEPENDENCY_LIMIT;
pub use load::adoption::Adoptable;
pub use load::background::Background;
pub use load::body::Load;
pub use load::running::Failure;
pub use lookup::NewCall;
pub(crate) use lookup::Purpose;
pub use model::origin::Origin;
pub use model::outcome::{Outcome, Outcomes};
pub use model::policy::{Policy, Ttls};
pub use model::ready_or_boxed::ReadyOrBoxed;
pub(crate) use read::filter;
pub use wait::waiter::Step;
