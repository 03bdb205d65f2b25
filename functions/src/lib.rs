//! What the Lambda functions share: their environment, their clients and their logs.

use std::cell::RefCell;

use anyhow::{Context, anyhow, bail};
use jiff::{SignedDuration, Timestamp};
use lambda_runtime::{LambdaEvent, service_fn};
use serde::Serialize;
use serde_json::Value;
use spotfall_cloud::{Aws, AwsCloud, ClusterAccess, Table};
use spotfall_cluster::KubeCluster;
use spotfall_engine::{Clock, Engine, Invocation, Mode, Summary};
use tracing_subscriber::EnvFilter;

/// An EKS token lasts 15 minutes, and must outlast any invocation that starts with it.
const CONNECTION_LIFE: SignedDuration = SignedDuration::from_mins(5);

pub type LiveEngine<'a> = Engine<'a, KubeCluster, AwsCloud, Table>;

/// Whether a function may add to the table's cache.
#[derive(Clone, Copy, PartialEq)]
pub enum Rights {
    ReadOnly,
    ReadWrite,
}

/// Answers Lambda's invocations until the container ends.
#[tokio::main(flavor = "current_thread")]
pub async fn serve<T: Serialize>(
    rights: Rights,
    handler: impl AsyncFn(LiveEngine<'_>, Value, Invocation) -> anyhow::Result<T>,
) -> Result<(), lambda_runtime::Error> {
    start_logging();
    let container = Container::new(rights).await.map_err(|error| format!("{error:#}"))?;
    let respond = async |LambdaEvent { payload, context }| {
        let invocation = Invocation {
            // Lambda's retries of one event share its request id.
            id: format!("{:032x}", fastrand::u128(..)),
            clock: Clock::starting_at(Timestamp::now()),
            deadline: Timestamp::try_from(context.deadline())?,
        };
        let cluster = container.cluster().await?;
        let engine = Engine {
            cluster_name: &container.name,
            mode: container.mode,
            cluster: &cluster,
            cloud: &container.cloud,
            store: &container.table,
        };
        // The credentials may have been rotated.
        handler(engine, payload, invocation)
            .await
            .inspect_err(|_| drop(container.connection.take()))
            .map_err(|error| anyhow!("{error:#}"))
    };
    lambda_runtime::run(service_fn(respond)).await
}

/// The work of both `scale` and `interrupt`, which differ in the events that reach them.
pub async fn run_passes(engine: LiveEngine<'_>, event: Value, invocation: Invocation) -> anyhow::Result<Summary> {
    let summary = engine.handle(event, &invocation).await?;
    summary.metrics(engine.cluster_name, invocation.clock.now()).into_iter().for_each(|line| println!("{line}"));
    Ok(summary)
}

/// The libraries' own debug output can hold credentials, so the level is set only for ours.
fn start_logging() {
    let level: tracing::Level =
        variable("SPOTFALL_LOG").and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    let filter = EnvFilter::new(format!("warn,lambda_runtime=info,spotfall={level}"));
    tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false).with_env_filter(filter).init();
}

/// What a warm container keeps. It only saves time.
struct Container {
    name: String,
    mode: Mode,
    aws: Aws,
    cloud: AwsCloud,
    table: Table,
    connection: RefCell<Option<(KubeCluster, Timestamp)>>,
}

impl Container {
    async fn new(rights: Rights) -> anyhow::Result<Self> {
        let name = variable("SPOTFALL_CLUSTER").context("SPOTFALL_CLUSTER is not set; set it to the cluster's name")?;
        let table = variable("SPOTFALL_TABLE")
            .context("SPOTFALL_TABLE is not set; set it to a DynamoDB table with string keys pk and sk")?;
        let mode = match variable("SPOTFALL_MODE").map(|mode| mode.to_lowercase()).as_deref() {
            None | Some("shadow") => Mode::Shadow,
            Some("active") => Mode::Active,
            Some(other) => bail!("SPOTFALL_MODE is {other:?}; set it to shadow or active"),
        };
        let aws = Aws::load(None, None).await?;
        let table = Table::new(&aws, &table, &name);
        let table = if rights == Rights::ReadOnly { table.read_only() } else { table };
        Ok(Self {
            cloud: AwsCloud::new(&aws, Some(table.clone())),
            name,
            mode,
            aws,
            table,
            connection: RefCell::default(),
        })
    }

    async fn cluster(&self) -> anyhow::Result<KubeCluster> {
        if let Some((cluster, _)) = self.connection.borrow().as_ref().filter(|(_, until)| Timestamp::now() < *until) {
            return Ok(cluster.clone());
        }
        let cluster = ClusterAccess::from_environment(&self.name).connect(&self.aws).await?;
        self.connection.replace(Some((cluster.clone(), Timestamp::now() + CONNECTION_LIFE)));
        Ok(cluster)
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
