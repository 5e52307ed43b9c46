//! The watcher's log: standard error, and syslog if the configuration asks for it.

use std::io::Write;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use sluice::watch::config::{Config, Syslog};
use syslog::{Formatter3164, LogFormat, Logger, LoggerBackend, Severity};
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::{MakeWriter, layer};
use tracing_subscriber::prelude::*;

/// While syslog is further behind than this, lines go to standard error only.
const BACKLOG: usize = 1000;

/// `None` ends the writer.
type Queue = SyncSender<Option<(Severity, String)>>;

/// When dropped, it gives syslog a moment to take the last lines.
pub struct Log(Option<(Queue, JoinHandle<()>)>);

pub fn start(config: &Config, as_json: bool) -> Result<Log, String> {
    let writer = config.syslog.clone().map(start_writer).transpose()?;
    let filter = tracing_subscriber::filter::Targets::new().with_target("sluice", config.log_level);
    let lines = layer().with_writer(std::io::stderr).with_target(false);
    let lines = if as_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    let copies =
        writer.as_ref().map(|(queue, _)| layer().with_writer(Copies(queue.clone())).with_target(false).without_time());
    tracing_subscriber::registry().with(lines).with(copies).with(filter).init();
    Ok(Log(writer))
}

fn connect(settings: &Syslog) -> syslog::Result<Logger<LoggerBackend, Formatter3164>> {
    let (facility, process, pid) = (settings.facility, settings.name.clone(), std::process::id());
    let formatter = Formatter3164 { facility, hostname: None, process, pid };
    match &settings.socket {
        Some(path) => syslog::unix_custom(formatter, path),
        None => syslog::unix(formatter),
    }
}

/// It has a thread of its own, so that a daemon that stalls holds up no task.
fn start_writer(settings: Syslog) -> Result<(Queue, JoinHandle<()>), String> {
    let mut logger = connect(&settings).map_err(|error| {
        format!("cannot reach syslog: {error}. Start its daemon, or set socket or enabled = false in the syslog block")
    })?;
    let (queue, lines): (Queue, _) = sync_channel(BACKLOG);
    let writer = std::thread::spawn(move || {
        while let Ok(Some((severity, line))) = lines.recv() {
            let send =
                |logger: &mut Logger<_, Formatter3164>| logger.formatter.format(&mut logger.backend, severity, &line);
            // The daemon may have restarted.
            if send(&mut logger).is_err()
                && let Ok(new) = connect(&settings)
            {
                logger = new;
                _ = send(&mut logger);
            }
        }
    });
    Ok((queue, writer))
}

impl Drop for Log {
    fn drop(&mut self) {
        let Some((queue, writer)) = &self.0 else { return };
        _ = queue.try_send(None);
        for _ in (0..100).take_while(|_| !writer.is_finished()) {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

struct Copies(Queue);

/// It is given each event in one write.
struct Event<'a>(&'a Queue, Severity);

impl<'a> MakeWriter<'a> for Copies {
    type Writer = Event<'a>;

    fn make_writer(&'a self) -> Event<'a> {
        Event(&self.0, Severity::LOG_INFO)
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Event<'a> {
        let severity = match *event.level() {
            Level::ERROR => Severity::LOG_ERR,
            Level::WARN => Severity::LOG_WARNING,
            Level::INFO => Severity::LOG_INFO,
            _ => Severity::LOG_DEBUG,
        };
        Event(&self.0, severity)
    }
}

impl Write for Event<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        for line in String::from_utf8_lossy(bytes).lines().map(str::trim).filter(|line| !line.is_empty()) {
            _ = self.0.try_send(Some((self.1, line.into())));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
