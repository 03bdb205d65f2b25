use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use indicatif::ProgressBar;
use jiff::SignedDuration;
use serde_json::json;
use spotfall_model::counted;
use spotfall_sandbox::{History, Scenario, Voice};

use crate::output::{Format, Page, print_json};
use crate::{chart, source};

const DEMO: &str = include_str!("../../scenarios/demo.yaml");

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[arg(value_name = "SCENARIO.yaml")]
    scenario: PathBuf,
    /// Also write one self-contained page with charts or, if the name ends in .svg, the charts alone
    #[arg(long, value_name = "out.html")]
    report: Option<PathBuf>,
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
}

pub(crate) fn demo() -> anyhow::Result<ExitCode> {
    let (scenario, history) = play(DEMO.as_bytes())?;
    page(&scenario, &history).print()
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let (scenario, history) =
        play(&source::read(&arguments.scenario)?).with_context(|| arguments.scenario.display().to_string())?;
    if let Some(path) = &arguments.report {
        let draw =
            if path.extension().is_some_and(|extension| extension == "svg") { chart::picture } else { chart::page };
        std::fs::write(path, draw(&scenario, &history)).with_context(|| format!("cannot write {}", path.display()))?;
    }
    if arguments.output == Format::Table {
        return page(&scenario, &history).print();
    }
    let timeline = history
        .entries
        .iter()
        .map(|entry| json!({ "second": entry.at.as_secs(), "who": speaker(entry.voice), "what": entry.text }));
    print_json(&json!({
        "timeline": timeline.collect::<Vec<_>>(),
        "longest_wait_seconds": history.waits.iter().max().map_or(0, SignedDuration::as_secs),
        "killed_pods": history.killed,
        "cost": history.cost,
        "on_demand_cost": history.on_demand_cost,
    }))
}

fn play(file: &[u8]) -> anyhow::Result<(Scenario, History)> {
    let scenario = Scenario::read(file).map_err(|problem| anyhow!(problem))?;
    let progress = ProgressBar::new(scenario.duration.as_secs().unsigned_abs());
    let history = spotfall_sandbox::run(&scenario, |played| progress.set_position(played.as_secs().unsigned_abs()));
    progress.finish_and_clear();
    Ok((scenario, history.map_err(|problem| anyhow!(problem))?))
}

fn page(scenario: &Scenario, history: &History) -> Page {
    let mut page = Page::default();
    page.line(&scenario.title);
    page.line(format!(
        "The real engine runs against a simulated cluster and cloud, where a node boots in {:#}.",
        scenario.boot_time
    ));
    let row = |entry: &spotfall_sandbox::Entry| {
        let later = history.samples.partition_point(|sample| sample.at <= entry.at + SignedDuration::from_secs(1));
        let sample = history.samples[..later].last().copied().unwrap_or_default();
        let [pending, spot, on_demand] =
            [sample.pending_pods, sample.spot_nodes, sample.on_demand_nodes].map(|count| count.to_string());
        [clock(entry.at), pending, spot, on_demand, speaker(entry.voice).to_owned(), entry.text.clone()]
    };
    page.table(["TIME", "PENDING", "SPOT", "ON-DEMAND", "WHO", "WHAT"], history.entries.iter().map(row));
    summary(history).into_iter().for_each(|line| page.line(line));
    page
}

pub(crate) fn summary(history: &History) -> [String; 2] {
    let mut waits = history.waits.clone();
    waits.sort();
    let [median, longest] =
        [waits.get(waits.len() / 2), waits.last()].map(|wait| wait.map_or(0, SignedDuration::as_secs));
    let saving = if history.on_demand_cost > 0.0 { 100.0 * (1.0 - history.cost / history.on_demand_cost) } else { 0.0 };
    [
        format!(
            "Pods waited {median} s for a node at the median, and {longest} s at most. {} died with a node.",
            counted(history.killed.len(), "pod")
        ),
        format!(
            "The nodes cost ${:.2}, against ${:.2} on on-demand alone: {saving:.0}% less.",
            history.cost, history.on_demand_cost
        ),
    ]
}

pub(crate) fn clock(at: SignedDuration) -> String {
    format!("{:02}:{:02}", at.as_mins(), at.as_secs() % 60)
}

pub(crate) fn speaker(voice: Voice) -> &'static str {
    match voice {
        Voice::Cluster => "cluster",
        Voice::Aws => "AWS",
        Voice::Spotfall => "Spotfall",
    }
}
