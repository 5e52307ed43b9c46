//! Reading a subcommand's input and printing its result.

use std::error::Error;
use std::io::{IsTerminal, Read, Write};
use std::path::Path;

/// The result of a subcommand, or of a part of one. The error is shown to the user.
pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Reads a file, or standard input if the path is `-`.
pub fn read_input(path: &Path) -> Outcome<Vec<u8>> {
    let result = if path == "-" { read_stdin() } else { std::fs::read(path) };
    Ok(result.map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

fn read_stdin() -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Writes to standard output. Unlike `print!`, this does not panic when the reader has closed the pipe.
pub fn print(text: &str) -> Outcome {
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// Says what is about to happen, and fails unless the user answers "yes". `flag` is the one that skips the question.
pub fn confirm(consequence: &str, flag: &str) -> Outcome {
    std::io::stdout().flush()?;
    eprint!("\n{consequence}\nEnter \"yes\" to continue: ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if !std::io::stdin().is_terminal() {
        eprintln!();
    }
    if answer.trim() != "yes" {
        return Err(format!("nothing was changed; answer \"yes\", or give {flag}").into());
    }
    Ok(())
}
