//! Reading a subcommand's input and printing its result.

use std::error::Error;
use std::io::{Read, Write};
use std::path::Path;

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// A file, or standard input for `-`.
pub fn read(file: &Path) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = if file == "-" { std::io::stdin().read_to_end(&mut bytes).map(|_| bytes) } else { std::fs::read(file) };
    Ok(read.map_err(|error| format!("cannot read {}: {error}", file.display()))?)
}

/// Unlike `print!`, does not panic when the reader has gone.
pub fn print(text: &str) -> Outcome {
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
