//! Changing a job safely. [`plan`] says what a change needs, `machine` goes through it, and `driver` does the I/O.
//!
//! Together they guarantee:
//! 1. Nothing that could be known beforehand costs a stop.
//! 2. An apply does what its plan showed, and nothing else.
//! 3. No event is skipped. The resume point is taken right after the stop, before any write.
//! 4. Half a change never runs. Just before the start the job is read, and must be the whole of one spec.
//! 5. While Sluice has the job down, the [marker] says enough for a stranger to finish.
//! 6. A failure says how the job was left, and the spec that is returned is what Azure has.

pub mod checks;
mod context;
mod course;
mod driver;
mod entries;
mod fleet;
mod goal;
pub mod health;
mod lease;
mod ledger;
mod machine;
pub mod marker;
mod notes;
mod outcome;
pub mod plan;
mod policy;
mod preflight;
mod progress;
mod proof;
pub mod query;
mod recovery;
mod rescue;
mod resume;
pub mod roles;
mod route;
mod status;
mod window;
mod writes;

pub use context::{Clock, Context};
pub use entries::{Wanted, create, delete, restore, schedule, unschedule, update};
pub use fleet::Fleet;
pub use notes::Notes;
pub use outcome::{Failure, Left, Outcome, Warning};
pub use policy::{Ending, Policy};
pub use rescue::Standing;
pub use status::{MarkerSeen, Status, refresh};
pub use window::Window;
