//! Terraform starts this program as a plugin. A person starts it for a subcommand.

mod cli;

use std::error::Error;
use std::process::ExitCode;

use sluice::{plugin, provider};

fn main() -> ExitCode {
    let work = async {
        if plugin::started_by_terraform() && std::env::args_os().len() == 1 {
            plugin::serve(provider::registry()).await
        } else {
            cli::run().await
        }
    };
    // The work is nearly all waiting; more threads would only add memory.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome: Result<(), Box<dyn Error>> = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(work);
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output, such as `head`, has had enough.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("Error: {error}");
            ExitCode::FAILURE
        }
    }
}
