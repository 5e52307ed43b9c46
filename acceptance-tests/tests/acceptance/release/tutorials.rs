//! Follows each tutorial in the playground, as a reader does.
//!
//! A `console` block has commands after `$ `. Each line below a command must be in its output, in that order. `…` stands
//! for any text. A command must fail if its shown output has `Error`, and must succeed otherwise.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use acceptance_tests::playground::Playground;
use acceptance_tests::tools::repository;

const END_OF_COMMAND: &str = "end of command, with status ";
/// These only look at what a watcher does meanwhile, so they are repeated until they show what the tutorial does.
const LOOKING_COMMANDS: [&str; 3] =
    ["cat sync-tasks", "terraform-provider-sluice task list", "terraform-provider-sluice task show"];

struct Step {
    command: String,
    shown_lines: Vec<String>,
}

fn steps(tutorial: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in tutorial.split("```console\n").skip(1) {
        for line in block.lines().take_while(|line| *line != "```") {
            let Some(command) = line.strip_prefix("$ ") else {
                steps.last_mut().unwrap().shown_lines.push(line.into());
                continue;
            };
            steps.push(Step { command: command.into(), shown_lines: Vec::new() });
        }
    }
    steps
}

/// The blocks that are to be pasted whole are in `sh`, and have no output.
fn with_pasted_blocks_as_commands(tutorial: &str) -> String {
    let mut parts = tutorial.split("```sh\n");
    let mut text = parts.next().unwrap().to_string();
    for part in parts {
        let (script, rest) = part.split_once("\n```").unwrap();
        text += &format!("```console\n$ {}\n```{rest}", script.replace('\n', "\r"));
    }
    text
}

fn squeezed(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

impl Step {
    fn is_shown_by(&self, output: &str, status: &str) -> bool {
        let output = squeezed(output);
        let mut rest = output.as_str();
        for piece in self.shown_lines.iter().flat_map(|line| line.split('…')).map(squeezed) {
            let Some((_, after)) = rest.split_once(&piece) else { return false };
            rest = after;
        }
        let is_to_fail = self.shown_lines.iter().any(|line| line.starts_with("Error"));
        (status != "0") == is_to_fail
    }
}

struct Shell {
    bash: Child,
    output: BufReader<ChildStdout>,
}

impl Shell {
    /// Returns the output and the exit status.
    fn run(&mut self, command: &str) -> (String, String) {
        let script =
            format!("{{ {}\n}} </dev/null 2>&1\nprintf '\\n{END_OF_COMMAND}%s\\n' $?\n", command.replace('\r', "\n"));
        self.bash.stdin.as_mut().unwrap().write_all(script.as_bytes()).unwrap();
        let mut output = String::new();
        for line in (&mut self.output).lines().map(Result::unwrap) {
            if let Some(status) = line.strip_prefix(END_OF_COMMAND) {
                return (output, status.into());
            }
            output += &format!("{line}\n");
        }
        panic!("the shell has ended at {command}:\n{output}");
    }
}

/// The end of its input ends the shell, and with it a watcher that it has started.
impl Drop for Shell {
    fn drop(&mut self) {
        _ = self.bash.wait();
    }
}

fn follow(name: &str) {
    let tutorial = std::fs::read_to_string(repository().join("docs/tutorials").join(name)).unwrap();
    let steps = steps(&with_pasted_blocks_as_commands(&tutorial));
    assert!(steps.len() > 5);

    let playground = Playground::start();
    let mut bash = playground.shell().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut shell = Shell { output: BufReader::new(bash.stdout.take().unwrap()), bash };
    shell.run("source ~/.bashrc; export TF_CLI_ARGS_{init,plan,apply}=-no-color");
    for step in steps {
        let may_be_early = LOOKING_COMMANDS.iter().any(|looking| step.command.starts_with(looking));
        let began = Instant::now();
        loop {
            let (output, status) = shell.run(&step.command);
            println!("$ {}\n{output}", step.command.lines().next().unwrap());
            if step.is_shown_by(&output, &status) {
                break;
            }
            let may_wait = may_be_early && began.elapsed() < Duration::from_secs(60);
            assert!(may_wait, "`{}` ended with {status}, and printed:\n{output}", step.command);
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

#[test]
fn changing_a_job() {
    follow("change-a-job.md");
}

#[test]
fn feeding_events_to_a_module() {
    follow("event-filtered-modules.md");
}

#[test]
fn running_a_watcher() {
    follow("watch.md");
}
