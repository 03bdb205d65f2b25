use std::process::ExitCode;

use anyhow::anyhow;
use jiff::SignedDuration;
use spotfall_sandbox::{History, Scenario, Voice};

use crate::output::{Page, counted};

const DEMO: &str = include_str!("../../scenarios/demo.yaml");

pub(crate) fn demo() -> anyhow::Result<ExitCode> {
    let scenario = Scenario::read(DEMO.as_bytes()).map_err(|problem| anyhow!(problem))?;
    let history = spotfall_sandbox::run(&scenario, |_| {}).map_err(|problem| anyhow!(problem))?;
    page(&scenario, &history).print()
}

fn page(scenario: &Scenario, history: &History) -> Page {
    let mut page = Page::default();
    page.line(format!(
        "{}. The real engine runs against a simulated cluster and cloud, where a node boots in {:#}.",
        scenario.title, scenario.boot_time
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

fn speaker(voice: Voice) -> &'static str {
    match voice {
        Voice::Cluster => "cluster",
        Voice::Aws => "AWS",
        Voice::Spotfall => "Spotfall",
    }
}
