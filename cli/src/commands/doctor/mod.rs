mod cluster;
mod group;
#[cfg(feature = "live")]
mod rbac;

use std::process::ExitCode;

use serde::Serialize;

use super::Inspection;
use crate::output::{Format, Page, print_json};

const FOUND_PROBLEMS: u8 = 3;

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
pub(crate) fn run(arguments: &Inspection) -> anyhow::Result<ExitCode> {
    let view = arguments.source.view()?;
    let mut findings = cluster::findings(&view);
    #[cfg(feature = "live")]
    if arguments.source.from.is_empty() {
        findings.extend(rbac::findings(&arguments.source.target)?);
    }
    view.snapshot.groups.iter().for_each(|group| findings.extend(group::findings(group, &view.snapshot)));

    let mut page = Page::default();
    if findings.is_empty() {
        page.line("No problems found.");
    }
    findings.iter().for_each(|it| page.table([&it.subject], [[it.problem.clone()], [format!("Fix: {}", it.fix)]]));
    if arguments.output == Format::Json { print_json(&findings) } else { page.print() }?;
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { FOUND_PROBLEMS.into() })
}
