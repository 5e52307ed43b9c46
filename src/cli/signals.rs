//! The operating system's signals.

#[cfg(unix)]
pub use self::unix::{hangup, interrupt, terminate};
#[cfg(windows)]
pub use tokio::signal::windows::{ctrl_break as hangup, ctrl_c as interrupt, ctrl_shutdown as terminate};

#[cfg(unix)]
mod unix {
    use std::io::Result;

    use tokio::signal::unix::{Signal, SignalKind, signal};

    pub fn terminate() -> Result<Signal> {
        signal(SignalKind::terminate())
    }

    pub fn interrupt() -> Result<Signal> {
        signal(SignalKind::interrupt())
    }

    pub fn hangup() -> Result<Signal> {
        signal(SignalKind::hangup())
    }
}
