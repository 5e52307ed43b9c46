//! `task`: what a person on call does to a running watcher.

mod client;
mod text;

use std::path::PathBuf;

use reqwest::Method;
use serde_json::{Value, json};
use sluice::watch::{self, config};

use self::client::{Client, Connection, Unreachable};
use super::output::{Outcome, print};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    connection: Connection,
    /// Do not ask before going ahead
    #[arg(long, global = true)]
    auto_approve: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the tasks, and what each is doing
    List {
        #[arg(long)]
        json: bool,
    },
    /// Show what a task is doing and why, the plans that wait, its elements and its runs
    Show {
        task: String,
        /// Show this run, with its log
        #[arg(long, value_name = "ID")]
        run: Option<String>,
        /// List all elements and all runs that are kept
        #[arg(long)]
        all: bool,
        #[arg(long)]
        json: bool,
    },
    /// Show a paused task's plan, and let it run again
    Enable { task: String },
    /// Pause a task. It goes on journaling
    Disable { task: String },
    /// Show the plan of the one task in a file, and create it
    Create {
        #[arg(long, value_name = "FILE")]
        task_file: PathBuf,
    },
    /// Remove a task. Its resources, state and journal stay
    Delete { task: String },
    /// Apply a task, or one element, although nothing has changed
    Run { task: String, element: Option<String> },
    /// Apply the plans that wait, or one element's
    Approve {
        task: String,
        element: Option<String>,
        /// Only if this is still the plan that waits
        #[arg(long, value_name = "ID")]
        plan: Option<String>,
    },
    /// Try now what has failed, or bring back an element that was skipped or destroyed
    Retry { task: String, element: Option<String> },
    /// Set an element aside, so that it holds nothing up
    Skip { task: String, element: String },
    /// Have a new name keep a task's state and journal. With -config-file it needs no running watcher
    Rename { task: String, name: String },
    /// Destroy what was made for one element
    Destroy { task: String, element: String },
}

pub async fn run(options: Options) -> Outcome {
    let client = options.connection.connect()?;
    let confirm = |question: &str| if options.auto_approve { Ok(()) } else { ask(question) };
    let operate = async |task: &str, operation, body| {
        client.send(Method::POST, &["tasks", task, operation], None, Some(body)).await
    };
    let switch = async |task: &str, enabled, run| {
        client.send(Method::PATCH, &["tasks", task], run, Some(json!({ "enabled": enabled }))).await
    };
    let report = match &options.command {
        Command::List { json } => {
            let (tasks, mut out) = (client.get(&["status", "tasks"]).await?, String::new());
            text::list(&mut out, &tasks, &client.get(&["status"]).await?)?;
            if *json { format!("{tasks:#}") } else { out }
        }
        Command::Show { task, run: Some(id), json, .. } => {
            let (answer, mut out) = (client.get(&["tasks", task, "runs", id]).await?, String::new());
            text::run_in_full(&mut out, &answer)?;
            if *json { format!("{answer:#}") } else { out }
        }
        Command::Show { task, all, json, .. } => show(&client, task, *all, *json).await?,
        Command::Enable { task } => {
            let inspection = &switch(task, true, Some("inspect")).await;
            // A task whose plan fails must still be able to come back, for instance to have an element skipped.
            let plan = inspection.as_ref().map_or_else(ToString::to_string, |answer| {
                answer["inspect"]["plan"].as_str().unwrap_or_default().into()
            });
            client.get(&["tasks", task]).await?;
            print(&format!("{}\n", plan.trim_end()))?;
            if !inspection.as_ref().is_ok_and(|answer| answer["inspect"]["changes_present"] == false) {
                confirm(&format!("Enabling {task} applies this, and whatever changes later."))?;
            }
            switch(task, true, None).await.map(|_| format!("{task} is enabled."))?
        }
        Command::Disable { task } => {
            switch(task, false, None).await.map(|_| format!("{task} is disabled. It goes on journaling."))?
        }
        Command::Create { task_file } => {
            let body = json!({ "task": config::definition_in(task_file)? });
            let inspection = client.send(Method::POST, &["tasks"], Some("inspect"), Some(body.clone())).await?;
            print(inspection["run"]["plan"].as_str().unwrap_or_default())?;
            confirm("Creating the task applies this, and whatever changes later.")?;
            let created = client.send(Method::POST, &["tasks"], Some("now"), Some(body)).await?;
            format!("{} is created.", created["task"]["name"].as_str().unwrap_or_default())
        }
        Command::Delete { task } => {
            confirm(&format!("Deleting {task} leaves its resources as they are."))?;
            client.send(Method::DELETE, &["tasks", task], None, None).await?;
            format!(
                "{task} is deleted once it is not running. If it is in the files, the next reload or start brings it back."
            )
        }
        Command::Run { task, element } => {
            operate(task, "run", json!({ "element": element })).await.map(|_| follow_up("It will run", task))?
        }
        Command::Retry { task, element } => {
            operate(task, "retry", json!({ "element": element })).await.map(|_| follow_up("It will be tried", task))?
        }
        Command::Approve { task, element, plan } => {
            operate(task, "approve", json!({ "element": element, "plan": plan })).await?;
            follow_up("It will be applied, unless a newer change has replaced it", task)
        }
        Command::Skip { task, element } => {
            operate(task, "skip", json!({ "element": element })).await?;
            format!("{element} is set aside. `task retry` brings it back.")
        }
        Command::Destroy { task, element } => {
            confirm(&format!("This destroys what {task} has made for {element}."))?;
            operate(task, "destroy", json!({ "element": element }))
                .await
                .map(|_| follow_up("It will be destroyed", task))?
        }
        Command::Rename { task, name } => {
            match (operate(task, "rename", json!({ "name": name })).await, options.connection.config()?) {
                (Err(error), Some(config)) if error.is::<Unreachable>() => watch::rename(&config, task, name).await?,
                (outcome, _) => _ = outcome?,
            }
            format!(
                "{name} keeps the state and the journal of {task}. If {task} is in the files, rename it there now, and reload."
            )
        }
    };
    print(&format!("{}\n", report.trim_end()))
}

fn follow_up(what: &str, task: &str) -> String {
    format!("{what}. `task show {task}` says how that goes.")
}

fn ask(question: &str) -> Outcome {
    print(&format!("\n{question}\nOnly \"yes\" goes ahead: "))?;
    let mut answer = String::new();
    std::io::Write::flush(&mut std::io::stdout()).and_then(|()| std::io::stdin().read_line(&mut answer))?;
    if answer.trim() == "yes" {
        Ok(())
    } else {
        Err("nothing was changed; answer \"yes\", or give -auto-approve".into())
    }
}

async fn show(client: &Client, task: &str, shows_all: bool, as_json: bool) -> Outcome<String> {
    let (mut status, mut out) = (client.get(&["status", "tasks", task]).await?[task].take(), String::new());
    status["runs"] = client.get(&["tasks", task, "runs"]).await?["runs"].take();
    // The elements are read from Consul, and this must work while that is away.
    let elements = client.get(&["tasks", task, "elements"]).await;
    status["elements"] = elements.as_ref().map_or(Value::Null, |answer| answer["elements"].clone());
    if as_json {
        return Ok(format!("{status:#}"));
    }
    text::status(&mut out, &status)?;
    for waiting in text::items(&status["awaiting_approval"]) {
        let plan = match waiting["plan"].as_str() {
            Some(id) => client
                .get(&["tasks", task, "runs", id])
                .await
                .map_or_else(|error| error.to_string(), |run| run["log"].as_str().unwrap_or_default().into()),
            None => String::new(),
        };
        text::approval(&mut out, task, waiting, &plan)?;
    }
    text::elements(&mut out, &status["elements"], shows_all)?;
    out.extend(elements.err().map(|error| format!("\nThe elements cannot be listed: {error}\n")));
    out += "\nRuns, the latest first (-run ID shows one with its log):\n";
    text::items(&status["runs"])
        .take(if shows_all { usize::MAX } else { 10 })
        .try_for_each(|run| text::run(&mut out, run, 4))?;
    Ok(out)
}
