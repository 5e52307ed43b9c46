//! The `task` subcommand, with which an operator inspects and controls the tasks of a running watcher.

mod client;
mod show;
mod text;
mod ui;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sluice::watch::{self, config};

use self::client::{Client, ConnectionOptions, RunOption, Unreachable};
use self::show::TaskOverview;
use self::text::Detail;
use super::output::{Outcome, confirm, print};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    connection: ConnectionOptions,
    /// Do not ask for confirmation
    #[arg(long, global = true)]
    auto_approve: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the tasks, and what each is doing
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what a task is doing and why, its plans that await approval, its elements and its runs
    Show {
        task: String,
        /// Show this run, with its log
        #[arg(long, value_name = "ID")]
        run: Option<String>,
        /// List all elements and all runs that are kept
        #[arg(long)]
        all: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Serve a page on this machine that shows the tasks, and print its link
    Ui {
        /// A loopback address; port 0 takes any that is free
        #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:0")]
        listen: SocketAddr,
    },
    /// Show a paused task's plan, and let it run again
    Enable { task: String },
    /// Pause a task. Events are still written to its journal
    Disable { task: String },
    /// Read a task from a file, show its plan, and create it
    Create {
        #[arg(long, value_name = "FILE")]
        task_file: PathBuf,
    },
    /// Remove a task. Its resources, state and journal stay
    Delete { task: String },
    /// Apply a task, or one element, even if nothing has changed
    Run {
        task: String,
        /// The key of an element, as `task show` lists it
        #[arg(value_name = "KEY")]
        element: Option<String>,
    },
    /// Apply the plans that await approval, or only one element's
    Approve {
        task: String,

        /// The key of an element, as `task show` lists it
        #[arg(value_name = "KEY")]
        element: Option<String>,
        /// Approve only if this is still the plan that awaits approval
        #[arg(long, value_name = "ID")]
        plan: Option<String>,
    },
    /// Refuse the plans that await approval, or only one element's, until they change or are retried
    Reject {
        task: String,
        /// The key of an element, as `task show` lists it
        #[arg(value_name = "KEY")]
        element: Option<String>,
        /// Reject only if this is still the plan that awaits approval
        #[arg(long, value_name = "ID")]
        plan: Option<String>,
    },
    /// Retry failed runs now, plan again what was rejected, or bring back an element that was skipped or destroyed
    Retry {
        task: String,
        /// The key of an element, as `task show` lists it
        #[arg(value_name = "KEY")]
        element: Option<String>,
    },
    /// Skip an element, so that it does not hold up the others
    Skip {
        task: String,
        /// The key of an element, as `task show` lists it
        #[arg(value_name = "KEY")]
        element: String,
    },
    /// Put back what a restore of Consul has taken, or clear what is uncertain. With -config-file this needs no running watcher
    Resume {
        task: String,
        /// Clear only what is uncertain about the element with this key
        #[arg(value_name = "KEY")]
        element: Option<String>,
    },
    /// Rename a task, keeping its state and journal. With -config-file this needs no running watcher
    Rename { task: String, name: String },
    /// Destroy what was made for one element, or all that the task has made
    Destroy {
        task: String,
        /// The key of an element, as `task show` lists it
        #[arg(value_name = "KEY", required_unless_present = "all")]
        element: Option<String>,
        /// Show the plan, destroy all that the task has made, and leave it disabled
        #[arg(long, conflicts_with = "element")]
        all: bool,
    },
}

pub async fn run(options: Options) -> Outcome {
    let client = options.connection.connect()?;
    let report = match &options.command {
        Command::List { json } => {
            let tasks = client.get(&["status", "tasks"]).await?;
            let watcher_status = client.get(&["status"]).await?;
            let mut report = String::new();
            text::write_task_list(&mut report, &tasks, &watcher_status)?;
            if *json { format!("{tasks:#}") } else { report }
        }
        Command::Show { task, run: Some(run_id), json, .. } => {
            let answer = client.get(&["tasks", task, "runs", run_id]).await?;
            let mut report = String::new();
            text::write_run_with_log(&mut report, &answer)?;
            if *json { format!("{answer:#}") } else { report }
        }
        Command::Show { task, run: None, all, json } => {
            let overview = TaskOverview::fetch(&client, task).await?;
            if *json {
                format!("{:#}", overview.status)
            } else {
                let detail = if *all { Detail::All } else { Detail::Brief };
                overview.to_text(&client, task, detail).await?
            }
        }
        Command::Ui { listen } => return ui::serve(client, *listen).await,
        Command::Enable { task } => enable(&client, &options, task).await?,
        Command::Disable { task } => {
            client.update_task(task, &json!({ "enabled": false }), None).await?;
            format!("{task} is paused until `task enable {task}`. Events are still written to its journal.")
        }
        Command::Create { task_file } => create(&client, &options, task_file).await?,
        Command::Delete { task } => {
            options.confirm(&format!("Deleting {task} leaves its resources as they are."))?;
            client.delete_task(task).await?;
            format!(
                "{task} will be deleted as soon as it is not running. If it is in the configuration files, the next \
                 reload or start brings it back."
            )
        }
        Command::Run { task, element } => {
            client.post_operation(task, "run", &json!({ "element": element })).await?;
            with_progress_hint("It will run", task)
        }
        Command::Retry { task, element } => {
            client.post_operation(task, "retry", &json!({ "element": element })).await?;
            with_progress_hint(&format!("Whatever has failed or was rejected in {task} will be tried again"), task)
        }
        Command::Approve { task, element, plan } => {
            client.post_operation(task, "approve", &json!({ "element": element, "plan": plan })).await?;
            with_progress_hint("The plan will be applied, unless a newer change has replaced it", task)
        }
        Command::Reject { task, element, plan } => {
            client.post_operation(task, "reject", &json!({ "element": element, "plan": plan })).await?;
            format!("The plan is rejected. {task} asks again when the plan changes, or after `task retry {task}`.")
        }
        Command::Skip { task, element } => {
            let elements = client.get(&["tasks", task, "elements"]).await?;
            let is_in_shared_state = |listed: &Value| listed["key"] == **element && listed["in_shared_state"] == true;
            if text::items(&elements["elements"]).any(is_in_shared_state) {
                options.confirm(&format!("Skipping {element} destroys whatever a failed apply has made for it."))?;
            }
            client.post_operation(task, "skip", &json!({ "element": element })).await?;
            format!("{element} is skipped. `task retry` brings it back.")
        }
        Command::Destroy { task, element: None, .. } => destroy_all(&client, &options, task).await?,
        Command::Destroy { task, element: Some(element), .. } => {
            options.confirm(&format!("This destroys what {task} has made for {element}."))?;
            client.post_operation(task, "destroy", &json!({ "element": element })).await?;
            with_progress_hint("It will be destroyed", task)
        }
        Command::Resume { task, element } => resume(&client, &options, task, element.as_deref()).await?,
        Command::Rename { task, name } => rename(&client, &options, task, name).await?,
    };
    print(&format!("{}\n", report.trim_end()))
}

impl Options {
    /// Tells the user what is about to happen, and fails unless they agree or gave `-auto-approve`.
    fn confirm(&self, consequence: &str) -> Outcome {
        if self.auto_approve { Ok(()) } else { confirm(consequence, "-auto-approve") }
    }
}

fn with_progress_hint(message: &str, task: &str) -> String {
    format!("{message}. Follow it with `task show {task}`.")
}

async fn enable(client: &Client, options: &Options, task: &str) -> Outcome<String> {
    let body = json!({ "enabled": true });
    // If the plan fails, its error is shown in its place. The user may still enable the task, say to skip an element.
    let inspection = client.update_task(task, &body, Some(RunOption::Inspect)).await;
    let plan = match &inspection {
        Ok(answer) => answer["inspect"]["plan"].as_str().unwrap_or_default().to_string(),
        Err(error) => error.to_string(),
    };
    let changes_nothing = inspection.is_ok_and(|answer| answer["inspect"]["changes_present"] == false);
    // An unknown task or an unreachable watcher is still an error, which this request reports.
    client.get(&["tasks", task]).await?;

    print(&format!("{}\n", plan.trim_end()))?;
    if !changes_nothing {
        options.confirm(&format!(
            "Enabling {task} applies this plan, and any later changes, unless they need approval."
        ))?;
    }
    client.update_task(task, &body, None).await?;
    Ok(with_progress_hint(&format!("{task} is enabled, and a plan that needs approval still waits for it"), task))
}

async fn destroy_all(client: &Client, options: &Options, task: &str) -> Outcome<String> {
    let body = json!({ "all": true });
    let inspection = client.inspect_operation(task, "destroy", &body).await?;
    print(&format!("{}\n", text::escaped_lines(inspection["inspect"]["plan"].as_str().unwrap_or_default())))?;
    options.confirm(&format!("This destroys all that {task} has made, and disables it. It does not wait for approval, nor for the tasks in its `after`."))?;
    client.post_operation(task, "destroy", &body).await?;
    Ok(with_progress_hint(&format!("All will be destroyed, and {task} is then paused"), task))
}

async fn create(client: &Client, options: &Options, task_file: &Path) -> Outcome<String> {
    let body = json!({ "task": config::read_task_definition(task_file)? });
    let inspection = client.create_task(&body, RunOption::Inspect).await?;
    print(inspection["run"]["plan"].as_str().unwrap_or_default())?;
    options.confirm("Creating the task applies this plan, and any later changes.")?;

    let created = client.create_task(&body, RunOption::Now).await?;
    let name = created["task"]["name"].as_str().unwrap_or_default();
    Ok(format!("{name} is created."))
}

async fn rename(client: &Client, options: &Options, old_name: &str, new_name: &str) -> Outcome<String> {
    let result = client.post_operation(old_name, "rename", &json!({ "name": new_name })).await;
    let config = options.connection.load_config()?;
    if let Err(error) = result {
        match config {
            // No watcher is running, but its configuration says enough to do the rename here.
            Some(config) if error.is::<Unreachable>() => watch::rename_task(&config, old_name, new_name).await?,
            _ => return Err(error),
        }
    }
    Ok(format!(
        "{new_name} now has the state and the journal of {old_name}. If {old_name} is in the configuration files, \
         rename it there now, and reload."
    ))
}

async fn resume(client: &Client, options: &Options, task: &str, element: Option<&str>) -> Outcome<String> {
    options.confirm(&format!(
        "If a restore of Consul holds {task}, this puts back the states and the journal that this watcher had, and an \
         instance that is not registered by now counts as gone. Otherwise it clears what `task show` lists as uncertain."
    ))?;
    let report = match client.post_operation(task, "resume", &json!({ "element": element })).await {
        Ok(answer) => answer["message"].as_str().unwrap_or_default().to_string(),
        Err(error) => match options.connection.load_config()? {
            Some(config) if error.is::<Unreachable>() => watch::resume_task(&config, task, element).await?,
            _ => return Err(error),
        },
    };
    Ok(format!("{task} is resumed: {report}."))
}
