//! Seeded histories of crashes, races and outages, judged by the referee.
//!
//! `SPOTFALL_HISTORIES` sets how many are played, from `SPOTFALL_FIRST_SEED` on, and `SPOTFALL_WITH` keeps only those
//! whose scenario has that word. `SPOTFALL_SEED` plays one and, if it fails, prints the smallest scenario that fails in
//! the same way. `SPOTFALL_LOG` adds the engine's log. `SPOTFALL_UNTIL` stops each history at that time, such as `8m43s`,
//! which is a quick way to try the first purchases of many clusters.

mod generate;
mod shrink;

use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use serde_json::json;
use spotfall_model::SignedDuration;
use spotfall_sandbox::{History, Safeguard, Scenario};
use tokio::time::Instant;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use crate::generate::Draw;

const QUICK_HISTORIES: u64 = 1000;
const RENEWAL: SignedDuration = SignedDuration::from_mins(5);
const OVERTIME: SignedDuration = SignedDuration::from_mins(20);

/// A history that is still in motion at its end gets more time, in which the referee's bounds still hold.
fn play(scenario: &Scenario) -> Result<History, String> {
    let history = spotfall_sandbox::run(scenario, |_| {})?;
    if history.loose_ends.is_empty() || !history.violations.is_empty() || scenario.duration < OVERTIME {
        return Ok(history);
    }
    let with =
        |more| spotfall_sandbox::run(&Scenario { duration: scenario.duration + more, ..scenario.clone() }, |_| {});
    let history = with(OVERTIME)?;
    // Nodes go on expiring, so both ends can fall in a renewal.
    let may_be_renewing = !history.cluster.settings.max_node_age.is_zero() && !history.loose_ends.is_empty();
    if may_be_renewing && history.violations.is_empty() { with(OVERTIME + RENEWAL) } else { Ok(history) }
}

fn objections(scenario: &Scenario) -> Result<Vec<String>, String> {
    play(scenario).map(|history| [history.violations, history.loose_ends].concat())
}

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

fn mentions(seed: u64, word: &str) -> bool {
    Draw::of(seed).scenario.to_string().contains(word)
}

/// An objection without its time, names and numbers.
fn kind(objection: &str) -> Vec<&str> {
    objection.split(' ').filter(|word| !word.contains(|letter: char| letter.is_ascii_digit())).collect()
}

/// Since the first line of the log.
#[derive(Default)]
struct VirtualTime(OnceLock<Instant>);

impl FormatTime for VirtualTime {
    fn format_time(&self, line: &mut Writer) -> std::fmt::Result {
        let seconds = self.0.get_or_init(Instant::now).elapsed().as_secs();
        write!(line, "{}m {}s", seconds / 60, seconds % 60)
    }
}

fn show(mut draw: Draw) {
    if let Some(first) = objections(&draw.scenario()).unwrap().first() {
        let fails = |draw: &Draw| {
            objections(&draw.scenario()).is_ok_and(|all| all.first().is_some_and(|it| kind(it) == kind(first)))
        };
        // Playing on past a violation only takes time.
        if let Some(time) = first.split(": ").next().and_then(|time| time.parse::<jiff::civil::Time>().ok()) {
            draw.scenario["duration"] = json!(format!("{}m", time.minute() + 2));
        }
        draw = shrink::shrink(draw, fails);
    }
    if let Ok(time) = std::env::var("SPOTFALL_UNTIL") {
        draw.scenario["duration"] = json!(time);
    }
    if std::env::var_os("SPOTFALL_LOG").is_some() {
        tracing_subscriber::fmt().with_timer(VirtualTime::default()).with_target(false).init();
    }
    let history = play(&draw.scenario()).unwrap();
    println!("{}\n{:?}", draw.scenario, draw.faults);
    history.entries.iter().for_each(|entry| println!("{:#} {}", entry.at, entry.text));
    for it in &history.cloud.instances {
        println!(
            "{} {} in {} of group {}, from {}: {:?}",
            it.id, it.machine.name, it.zone, it.group, it.launched, it.ended_by
        );
    }
    for node in &history.cluster.nodes {
        let pods = history.cluster.pods.iter().filter(|pod| pod.node.as_ref() == Some(&node.name));
        println!("{} runs {:?}", node.name, Vec::from_iter(pods.map(|pod| &pod.name)));
    }
    history.hardships.iter().for_each(|it| println!("{}: {}", it.pod, it.cause));
    println!("{}", json!(history.plan));
    assert_eq!([history.violations, history.loose_ends].concat(), [""; 0]);
}

#[test]
fn fault_histories_break_no_promise() {
    if let Some(seed) = variable("SPOTFALL_SEED") {
        return show(Draw::of(seed));
    }
    let (first, count) =
        (variable("SPOTFALL_FIRST_SEED").unwrap_or(0), variable("SPOTFALL_HISTORIES").unwrap_or(QUICK_HISTORIES));
    let (next, failures) = (AtomicU64::new(first), Mutex::new(Vec::new()));
    let (word, until) = (std::env::var("SPOTFALL_WITH").ok(), std::env::var("SPOTFALL_UNTIL").ok());
    let is_wanted = |seed: &u64| word.as_ref().is_none_or(|word| mentions(*seed, word));
    assert!((first..first + count).any(|seed| is_wanted(&seed)), "no scenario has the word in SPOTFALL_WITH");
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in seeds.take_while(|it| *it < first + count).filter(is_wanted) {
            let (mut draw, is_cut_short) = (Draw::of(seed), until.is_some());
            until.iter().for_each(|time| draw.scenario["duration"] = json!(time));
            let History { violations, loose_ends, .. } = play(&draw.scenario()).unwrap();
            if let Some(objection) = violations.first().or(loose_ends.first().filter(|_| !is_cut_short)) {
                println!("seed {seed}: {objection}");
                failures.lock().unwrap().push(seed);
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    assert_eq!(failures.into_inner().unwrap().len(), 0, "of {count} histories, some failed");
}

/// Its name has it run with the histories, in an optimised build.
#[test]
fn fault_histories_include_the_shipped_week() {
    let history = play(&Scenario::read(include_bytes!("../../../../cli/scenarios/week.yaml")).unwrap()).unwrap();
    assert_eq!([history.violations, history.loose_ends, history.killed].concat(), [""; 0]);
    assert!(history.entries.last().unwrap().at > SignedDuration::from_hours(6 * 24));
}

#[test]
fn a_seed_replays_its_history_exactly() {
    let [first, second] = [(); 2].map(|()| spotfall_sandbox::run(&Draw::of(102).scenario(), |_| {}).unwrap());
    assert!(first.entries.len() > 10);
    assert_eq!((first.entries, first.memory), (second.entries, second.memory));
}

#[test]
fn fault_histories_show_each_broken_safeguard() {
    // The last is a word of the scenarios that are worth playing.
    for (safeguard, sign, word) in [
        (Safeguard::Lease, "would do", ""),
        (Safeguard::ProtectionBeforeLowering, "is not protected", ""),
        (Safeguard::OrdersCountAsSupply, "would do", ""),
        (Safeguard::FreshReadBeforeDrain, "ByCall(Spotfall)", ""),
        (Safeguard::NoTermination, "Shed(Spotfall)", "fleet"),
        (Safeguard::Settings, "nobody asked", ""),
        (Safeguard::Settings, "had not been quiet", "consolidate-after"),
        (Safeguard::Settings, "would not repay", "consolidation"),
        (Safeguard::Settings, "against its Job", "runs-for"),
        (Safeguard::Settings, "a disruption budget forbade it", "disruption-budgets"),
        (Safeguard::Settings, "it was paid for", "prepaid"),
        (Safeguard::Settings, "had room that is paid for", "prepaid"),
    ] {
        let is_found = |seed: u64| {
            let mut scenario = Draw::of(seed).scenario();
            (scenario.faults.broken, scenario.duration) =
                (Some(safeguard), scenario.faults.until + SignedDuration::from_mins(2));
            objections(&scenario).unwrap().iter().any(|objection| objection.contains(sign))
                && objections(&Draw::of(seed).scenario()).unwrap().is_empty()
        };
        let seed = (0..5_000).filter(|seed| mentions(*seed, word)).find(|seed| is_found(*seed));
        println!("{safeguard:?} is found by seed {seed:?}: {sign}");
        assert!(seed.is_some(), "{safeguard:?} was broken, and no history showed it with {sign:?}");
    }
}
