//! The acceptance tests, in one program so that they are linked once.

mod doctor;
mod events;
mod job;
mod release;
mod routing;
mod watch;
