use std::process::ExitCode;

use serde::Serialize;
use spotfall_model::{Group, Market, Node, Offering, Snapshot, shell_quoted, show_amount};

use crate::output::{Format, Page, print_json};
use crate::source::{Source, View};

const FOUND_PROBLEMS: u8 = 3;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
}

#[derive(Serialize)]
struct Finding {
    subject: String,
    problem: String,
    fix: String,
}

fn finding(subject: &str, problem: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { subject: subject.to_owned(), problem: problem.into(), fix: fix.into() }
}

/// That the cluster and the account can be read at all is the check on access.
pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let view = arguments.source.view()?;
    let mut findings = of_cluster(&view);
    #[cfg(feature = "live")]
    if arguments.source.from.is_empty() {
        findings.extend(rbac(&arguments.source.target)?);
    }
    view.snapshot.groups.iter().for_each(|group| findings.extend(of_group(group, &view.snapshot)));

    let mut page = Page::default();
    if findings.is_empty() {
        page.line("No problems found.");
    }
    findings.iter().for_each(|it| page.table([&it.subject], [[it.problem.clone()], [format!("Fix: {}", it.fix)]]));
    if arguments.output == Format::Json { print_json(&findings) } else { page.print() }?;
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { FOUND_PROBLEMS.into() })
}

#[cfg(feature = "live")]
fn rbac(target: &crate::source::Target) -> anyhow::Result<Vec<Finding>> {
    const NEEDS: [(&str, &str, &str); 7] = [
        ("spotfall:reader", "list", "pods"),
        ("spotfall:watcher", "watch", "pods"),
        ("spotfall:writer", "list", "nodes"),
        ("spotfall:writer", "patch", "nodes"),
        ("spotfall:writer", "create", "events"),
        ("spotfall:writer", "create", "pods/eviction"),
        ("spotfall:writer", "delete", "pods"),
    ];
    crate::live::with(target, async |live| {
        let mut findings = Vec::new();
        for (group, verb, resource) in NEEDS {
            match live.cluster.allows(group, verb, resource).await {
                Ok(true) => {}
                Ok(false) => findings.push(finding(
                    "RBAC",
                    format!("{group} may not {verb} {resource}"),
                    "kubectl apply -f infra/kubernetes/rbac.yaml",
                )),
                Err(_) => {
                    return Ok(vec![finding(
                        "RBAC",
                        "it could not be checked",
                        "run doctor as someone who may create subjectaccessreviews",
                    )]);
                }
            }
        }
        Ok(findings)
    })
}

/// A plan's warnings each name a fault and then its fix. Those that only state an assumption do not.
fn of_cluster(view: &View) -> Vec<Finding> {
    let warnings = view.decide().plan.warnings;
    let mut findings: Vec<_> = warnings
        .iter()
        .filter_map(|warning| warning.split_once("; "))
        .map(|(problem, fix)| finding("cluster", problem, fix))
        .collect();
    if view.snapshot.groups.is_empty() {
        findings.push(finding(
            "cluster",
            "no group is managed",
            "tag an Auto Scaling group or a fleet spotfall/cluster=<cluster name>",
        ));
    }
    let taints = || view.snapshot.cluster.nodes.iter().flat_map(|node| &node.shape.taints);
    let labels = || view.snapshot.cluster.nodes.iter().flat_map(|node| node.shape.labels.keys());
    if labels().any(|key| key == "karpenter.sh/nodepool") {
        findings.push(finding(
            "cluster",
            "Karpenter runs nodes here, and both would buy for one pod",
            "keep their pods apart with taints and selectors",
        ));
    }
    if taints().any(|taint| taint.key.starts_with("aws-node-termination-handler/")) {
        findings.push(finding(
            "cluster",
            "aws-node-termination-handler is draining nodes too",
            "uninstall it once Spotfall is active",
        ));
    }
    findings
}

fn of_group(group: &Group, snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut found = |problem: String, fix: String| findings.push(finding(&group.name, problem, fix));
    let uncovered: Vec<_> = group.zones().into_iter().filter(|zone| lacks_fallback(group, zone, snapshot)).collect();
    if !uncovered.is_empty() {
        let fix =
            "add an on-demand group there, with the same labels and taints, nodes at least as large, and room to grow";
        found(format!("its spot nodes have no on-demand fallback in {}", uncovered.join(", ")), fix.to_owned());
    }
    if group.rebalances_zones {
        let fix = format!(
            "aws autoscaling suspend-processes --scaling-processes AZRebalance --auto-scaling-group-name {}",
            shell_quoted(&group.name)
        );
        found("AZRebalance is active over several zones, and terminates nodes without a drain".to_owned(), fix);
    }
    if Offering::vary_widely(group.offerings.iter()) {
        let fix = "give its types weights in proportion to their size, or split it by size";
        found(
            "its sizes differ more than twofold for the same weight, so it is ordered from in rounds".to_owned(),
            fix.to_owned(),
        );
    }
    let node_of =
        |id: &String| snapshot.cluster.nodes.iter().find(|node| node.is_ready && node.instance.as_ref() == Some(id));
    let contradiction = group.live_members().find_map(|member| {
        let offering = group.offerings.iter().find(|it| it.pool() == member.pool && it.template == member.template)?;
        contradiction(group, offering, node_of(&member.id)?)
    });
    if let Some(problem) = contradiction {
        found(problem, "correct the node-template tag, or the user data that sets up the kubelet".to_owned());
    }
    findings
}

fn lacks_fallback(group: &Group, zone: &str, snapshot: &Snapshot) -> bool {
    let growing =
        snapshot.groups.iter().filter(|other| other.size() < other.max && other.distribution.spot_percent == 0);
    let on_demand: Vec<_> =
        growing.flat_map(|other| &other.offerings).filter(|offering| offering.zone == zone).collect();
    let is_own_label = |key: &String| {
        !key.contains("kubernetes.io/")
            && !key.contains("amazonaws.com/")
            && !key.contains("k8s.")
            && !key.contains("lifecycle")
    };
    let stands_in = |spot: &Offering, other: &Offering| {
        other.vcpus >= spot.vcpus
            && other.shape.taints.iter().all(|taint| spot.shape.taints.contains(taint))
            && spot.shape.allocatable.extended.keys().all(|name| other.shape.allocatable.get(name) > 0)
            && spot
                .shape
                .labels
                .iter()
                .filter(|(key, _)| is_own_label(key))
                .all(|(key, value)| other.shape.labels.get(key) == Some(value))
    };
    let smallest =
        group.offerings.iter().filter(|it| it.zone == zone && it.market == Market::Spot).min_by_key(|it| it.vcpus);
    smallest.is_some_and(|spot| !on_demand.iter().any(|other| stands_in(spot, other)))
}

/// Labels that drivers add are not judged, since not every cluster has the driver.
fn contradiction(group: &Group, offering: &Offering, node: &Node) -> Option<String> {
    let (name, real) = (&node.name, &node.shape);
    let mut declared = offering
        .shape
        .labels
        .iter()
        .filter(|(key, _)| !key.contains("kubernetes.io/") && !key.starts_with("topology."));
    let label = declared
        .find(|(key, value)| real.labels.get(*key) != Some(value))
        .map(|(key, value)| format!("the label {key}={value}"));
    let taint = || {
        offering
            .shape
            .taints
            .iter()
            .find(|taint| !real.taints.contains(taint))
            .map(|taint| format!("the taint {taint}"))
    };
    let amount = || {
        group
            .declared_resources
            .short_in(&real.allocatable)
            .map(|it| format!("{} {it}", show_amount(it, group.declared_resources.get(it))))
    };
    label
        .or_else(taint)
        .or_else(amount)
        .map(|promise| format!("its tags promise {promise}, which its node {name} does not have"))
}
