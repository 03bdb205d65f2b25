//! Lambda: a container for each concurrent invocation, each behind its own Runtime API.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::Path;
use axum::routing::{get, post};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::process::{Child, Command};
use tokio::sync::{Notify, mpsc};

use crate::process::Ration;
use crate::{Usage, serve};

pub(crate) struct Lambda {
    functions: BTreeMap<String, Value>,
    /// By function: variables beyond the template's.
    environment: BTreeMap<String, Vec<(String, String)>>,
    pub log: PathBuf,
    idle: Mutex<BTreeMap<String, Vec<Container>>>,
    /// By function: the process ids of the containers that are at work.
    busy: Mutex<Vec<(String, u32)>>,
    kill: BTreeMap<String, Notify>,
    rations_cpu: bool,
}

struct Container {
    _ration: Option<Ration>,
    process: Child,
    events: mpsc::Sender<(Value, Timestamp)>,
    outcomes: mpsc::Receiver<Result<Value, String>>,
}

impl Lambda {
    pub(crate) fn new(
        functions: BTreeMap<String, Value>,
        environment: BTreeMap<String, Vec<(String, String)>>,
        log: PathBuf,
        rations_cpu: bool,
    ) -> Self {
        let kill = functions.keys().map(|name| (name.clone(), Notify::new())).collect();
        Self { functions, environment, log, idle: Mutex::default(), busy: Mutex::default(), kill, rations_cpu }
    }

    pub(crate) async fn invoke(&self, function: &str, payload: Value) -> Result<Value, String> {
        let warm = self.idle.lock().unwrap().get_mut(function).and_then(Vec::pop);
        let mut container = match warm {
            Some(container) => container,
            None => self.cold_start(function).await,
        };
        let (timeout, at_work) = (
            self.functions[function]["Timeout"].as_u64().unwrap(),
            (function.to_owned(), container.process.id().unwrap()),
        );
        self.busy.lock().unwrap().push(at_work.clone());
        container.events.send((payload, Timestamp::now() + SignedDuration::from_secs(timeout as i64))).await.unwrap();
        let outcome = tokio::select! {
            outcome = container.outcomes.recv() => Ok(outcome.unwrap()),
            status = container.process.wait() => Err(format!("the runtime exited: {}", status.unwrap())),
            () = tokio::time::sleep(Duration::from_secs(timeout)) => Err("timed out".to_owned()),
            () = self.kill[function].notified() => Err("killed".to_owned()),
        };
        self.busy.lock().unwrap().retain(|other| *other != at_work);
        // Dropping the container sends its process SIGKILL.
        let outcome = outcome?;
        self.idle.lock().unwrap().entry(function.to_owned()).or_default().push(container);
        outcome
    }

    /// Kills the function's containers, so that its next start is cold.
    pub(crate) fn kill(&self, function: &str) {
        self.kill[function].notify_waiters();
        self.idle.lock().unwrap().remove(function);
    }

    pub(crate) fn is_busy(&self, function: &str) -> bool {
        self.busy.lock().unwrap().iter().any(|(name, _)| name == function)
    }

    /// The most that any of the function's containers has used.
    pub(crate) fn usage(&self, function: &str) -> Usage {
        let mut processes: Vec<_> =
            self.busy.lock().unwrap().iter().filter(|(name, _)| name == function).map(|(_, id)| *id).collect();
        processes.extend(
            self.idle
                .lock()
                .unwrap()
                .get(function)
                .into_iter()
                .flatten()
                .filter_map(|container| container.process.id()),
        );
        Usage::most_of(&processes)
    }

    async fn cold_start(&self, function: &str) -> Container {
        let ((events, inbox), (outbox, outcomes)) = (mpsc::channel::<(Value, Timestamp)>(1), mpsc::channel(1));
        let inbox = Arc::new(tokio::sync::Mutex::new(inbox));
        let next = move || async move {
            let Some((payload, deadline)) = inbox.lock().await.recv().await else {
                return std::future::pending().await;
            };
            let headers = [
                ("lambda-runtime-aws-request-id", format!("{:x}", fastrand::u64(..))),
                ("lambda-runtime-deadline-ms", deadline.as_millisecond().to_string()),
                (
                    "lambda-runtime-invoked-function-arn",
                    "arn:aws:lambda:us-east-1:111122223333:function:spotfall".to_owned(),
                ),
            ];
            (headers, payload.to_string())
        };
        let finish = move |Path((_, kind)): Path<(String, String)>, body: Bytes| async move {
            let body: Value = serde_json::from_slice(&body).unwrap();
            _ = outbox.send(if kind == "response" { Ok(body) } else { Err(body["errorMessage"].to_string()) }).await;
            http::StatusCode::ACCEPTED
        };
        let api = Router::new()
            .route("/2018-06-01/runtime/invocation/next", get(next))
            .route("/2018-06-01/runtime/invocation/{id}/{kind}", post(finish));

        let (properties, log) =
            (&self.functions[function], std::fs::File::options().create(true).append(true).open(&self.log).unwrap());
        let variables = properties["Environment"]["Variables"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (name, value.as_str().unwrap()));
        let mut command = Command::new(binary(function, properties["Binary"].as_str().unwrap()));
        command
            .env_clear()
            .envs(variables)
            .envs(self.environment[function].clone())
            .env("AWS_LAMBDA_RUNTIME_API", serve(api).await.to_string());
        command.env("AWS_LAMBDA_FUNCTION_NAME", function).env("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST");
        command.env("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", properties["MemorySize"].to_string());
        let process =
            command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).kill_on_drop(true).spawn();
        let process = process.expect("the functions must be built first, as scripts/test does");
        let ration = (process.id().filter(|_| self.rations_cpu))
            .and_then(|id| Ration::for_memory(id, properties["MemorySize"].as_f64()?));
        Container { _ration: ration, process, events, outcomes }
    }
}

/// From `sam build`'s folder if `SPOTFALL_SAM_BUILD` names it, or else from cargo's.
fn binary(function: &str, name: &str) -> PathBuf {
    match std::env::var_os("SPOTFALL_SAM_BUILD") {
        Some(folder) => PathBuf::from(folder).join(function).join("bootstrap"),
        None => built(name),
    }
}

pub(crate) fn built(name: &str) -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .ancestors()
        .find(|folder| folder.ends_with("debug") || folder.ends_with("release"))
        .unwrap()
        .join(name)
}
