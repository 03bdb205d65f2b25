//! Holds `docs/reference.md` to the code.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex_lite::Regex;
use spotfall_inventory::aws::tag_names;
use spotfall_inventory::kubernetes::{apply_settings, autoscaler_namespace, setting_names};
use spotfall_model::{ClusterState, Settings};
use spotfall_tests::project_file;

fn reference() -> String {
    std::fs::read_to_string(project_file("docs/reference.md")).unwrap()
}

/// The first two cells of each row of a section's table.
fn table(heading: &str) -> BTreeMap<String, String> {
    let section =
        reference().split(&format!("\n## {heading}\n")).nth(1).unwrap().split("\n## ").next().unwrap().to_owned();
    let cells = |row: &str| row.split('|').map(|cell| cell.trim().trim_matches('`').to_owned()).collect::<Vec<_>>();
    section
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(cells)
        .map(|row| (row[1].clone(), row[2].clone()))
        .collect()
}

fn source(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

/// The string literals in some source that match a pattern.
fn literals(paths: &[&str], pattern: &str) -> BTreeSet<String> {
    let (code, pattern) = (
        paths.iter().map(|path| source(&project_file(path))).collect::<String>(),
        Regex::new(&format!("\"({pattern})\"")).unwrap(),
    );
    pattern.captures_iter(&code).map(|found| found[1].to_owned()).collect()
}

#[test]
fn every_setting_is_listed_with_its_true_default() {
    let listed = table("Settings");
    assert_eq!(listed.keys().map(String::as_str).collect::<BTreeSet<_>>(), setting_names().collect());
    assert_eq!(listed["cluster-autoscaler-namespace"], autoscaler_namespace(|_| None));
    let mut cluster = ClusterState {
        settings_data: listed.into_iter().filter(|(_, default)| default != "empty").collect(),
        ..ClusterState::default()
    };
    apply_settings(&mut cluster, &BTreeMap::new());
    assert_eq!((cluster.settings, cluster.warnings), (Settings::default(), vec![]));
}

#[test]
fn every_tag_metric_and_event_is_listed() {
    let names = |heading| table(heading).into_keys().collect::<BTreeSet<_>>();
    assert_eq!(names("Tags"), tag_names().map(str::to_owned).collect());
    let mut metrics = literals(&["shared/engine/src/metrics.rs"], "[A-Z][A-Za-z]+s|LongestWait");
    metrics.retain(|name| !["Metrics", "CloudWatchMetrics", "Dimensions", "Seconds"].contains(&name.as_str()));
    assert_eq!(names("Metrics"), metrics);
    assert_eq!(names("Kubernetes Events"), literals(&["shared/engine/src/reports.rs"], "[A-Z][A-Za-z]+"));
    assert!(names("EventBridge events").is_superset(&literals(&["shared/engine/src"], "Spotfall [A-Z][a-z-]+")));
}

#[test]
fn every_annotation_and_variable_is_listed_and_no_other() {
    let in_code = literals(
        &["cli/src", "functions/src", "shared/cloud/src", "shared/inventory/src", "shared/model/src"],
        "spotfall/[a-z-]+|SPOTFALL_[A-Z_]+",
    );
    let listed = Regex::new("`(spotfall/[a-z-]+|SPOTFALL_[A-Z_]+)`")
        .unwrap()
        .captures_iter(&reference())
        .map(|found| found[1].to_owned())
        .collect();
    assert_eq!(in_code, listed);
}
