//! Which instances are ended, and what that does to their groups.

use serde_json::json;

use crate::*;

/// The plan once the members that have no Node have run out of time.
fn after_boot_timeout(documents: &[Value], memory: &StoredState) -> Decision {
    let mut memory = decide_with(documents, memory).memory;
    memory.groups.get_mut("nodes").unwrap().booting.values_mut().for_each(|boot| boot.since = ago(1000));
    decide_with(documents, &memory)
}

#[test]
fn a_member_is_not_taken_for_a_stray_while_some_node_could_be_it() {
    let terminations = |provider_id: &str| {
        let documents = [
            group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"; 2])),
            node(0, 7200, json!({}), json!({ "spec>providerID": provider_id })),
            node(1, 7200, json!({}), json!({})),
        ];
        actions(&after_boot_timeout(&documents, &StoredState::default()))
            .iter()
            .filter(|it| it.starts_with("terminate"))
            .count()
    };
    assert_eq!(["", "rke2://node-0", "aws:///us-east-1a/i-another"].map(terminations), [0, 0, 1]);
}

#[test]
fn a_kubeconfig_that_is_pointed_at_another_cluster_ends_no_instance() {
    let account = [group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"])), template("nodes", 1, json!({}))];
    let with_node = |index| [&account[..], &[node(index, 7200, json!({}), json!({}))]].concat();
    let learned = decide(&with_node(0)).memory;
    assert!(!learned.groups["nodes"].shapes.is_empty());

    let decision = after_boot_timeout(&with_node(7), &learned);
    assert_eq!(actions(&decision), [""; 0]);
    assert!(decision.plan.warnings[0].contains("check that Spotfall reaches the right cluster"));
}

#[test]
fn a_node_that_is_older_than_an_instance_is_not_it_whatever_its_provider_id() {
    let terminations = |age_of_odd_node: i64| {
        let cluster = |members: Value| {
            let odd = node(5, age_of_odd_node, json!({}), json!({ "spec>providerID": "" }));
            [group("nodes", &["m5.xlarge"], members), node(0, 7200, json!({}), json!({})), odd]
        };
        let ordered = decide(&cluster(with(members("nodes", &["m5.xlarge"]), json!({ "DesiredCapacity": 2 })))).memory;
        let decision = after_boot_timeout(&cluster(members("nodes", &["m5.xlarge"; 2])), &ordered);
        (
            actions(&decision).contains(&"terminate i-1 in nodes".to_owned()),
            decision.plan.warnings[0].contains("node-5"),
        )
    };
    assert_eq!([7200, 0].map(terminations), [(true, false), (false, true)]);
}

#[test]
fn pausing_gives_back_an_empty_node_that_was_about_to_be_ended() {
    let record = json!({ "cause": "empty", "step": "ending", "since": ago(1), "deadline": ago(-60) }).to_string();
    let with_paused = |paused: &str| {
        actions(&decide(&[
            group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"])),
            config_map("spotfall", json!({ "paused": paused })),
            node(0, 7200, json!({}), json!({ "metadata>annotations": { "spotfall/removal": record } })),
        ]))
    };
    assert_eq!(with_paused("false"), ["terminate i-0 in nodes"]);
    assert_eq!(with_paused("true"), ["keep node-0 after all: the setting `paused` is on"]);
}

/// A group with AZRebalance active and no terminate hook. Each member is a zone, a weight, and whether it has been drained.
fn over_two_zones(placed: &[(&str, u32, bool)]) -> Decision {
    over_two_zones_until(ago(-60), placed)
}

fn over_two_zones_until(deadline: Timestamp, placed: &[(&str, u32, bool)]) -> Decision {
    decide(&two_zones(deadline, placed))
}

fn two_zones(deadline: Timestamp, placed: &[(&str, u32, bool)]) -> Vec<Value> {
    let mut changes = members("wide", &vec!["m5.xlarge"; placed.len()]);
    let record = json!({ "cause": "empty", "step": "ending", "since": ago(1), "deadline": deadline }).to_string();
    let mut documents =
        vec![config_map("spotfall", json!({ "scale-down-empty-time": "0s", "terminate-hook": "false" }))];
    for (index, (zone, weight, is_drained)) in placed.iter().enumerate() {
        changes["Instances"][index]["AvailabilityZone"] = json!(format!("us-east-1{zone}"));
        changes["Instances"][index]["WeightedCapacity"] = json!(weight.to_string());
        let annotations = json!({ "spotfall/removal": is_drained.then_some(&record) });
        documents.push(node(index, 7200, json!({}), json!({ "metadata>annotations": annotations })));
    }
    changes["DesiredCapacity"] = json!(placed.iter().map(|(_, weight, _)| weight).sum::<u32>());
    changes["AvailabilityZones"] = json!(["us-east-1a", "us-east-1b"]);
    documents.push(group("wide", &["m5.xlarge"], changes));
    documents
}

#[test]
fn drained_nodes_end_only_as_far_as_their_zones_stay_in_balance() {
    let ended =
        |placed: &[_]| actions(&over_two_zones(placed)).iter().filter(|action| action.starts_with("terminate")).count();
    assert_eq!(ended(&[("a", 1, true), ("a", 1, true), ("b", 1, false), ("b", 1, false)]), 1);
    assert_eq!(ended(&[("a", 1, true), ("a", 1, true), ("b", 1, true), ("b", 1, false)]), 3);
}

#[test]
fn a_drained_node_that_its_zone_cannot_spare_is_kept_at_its_deadline() {
    let undone = |deadline| {
        let decision = over_two_zones_until(deadline, &[("a", 1, true), ("b", 1, false), ("b", 1, false)]);
        actions(&decision).into_iter().find(|action| action.starts_with("keep node-0"))
    };
    assert_eq!(undone(ago(-1)), None);
    assert!(undone(ago(1)).unwrap().contains("would unbalance its group"));
}

#[test]
fn a_surplus_is_adopted_if_our_decrement_may_have_landed_on_a_target_that_someone_lowered() {
    let adoptions = |decremented: bool| {
        let three_for_none = with(members("nodes", &["m5.xlarge"; 3]), json!({ "DesiredCapacity": 0 }));
        let ours = json!({ "ended": { "i-9": ago(1) }, "write": { "from": 4, "to": 3, "at": ago(1) } });
        let memory = json!({ "groups": { "nodes": if decremented { ours } else { json!({}) } } });
        let decision =
            decide_with(&[group("nodes", &["m5.xlarge"], three_for_none)], &serde_json::from_value(memory).unwrap());
        actions(&decision).iter().filter(|action| action.starts_with("raise nodes from 0 to 3")).count()
    };
    assert_eq!([true, false].map(adoptions), [1, 0]);
}

#[test]
fn a_heavy_node_is_not_removed_where_a_lighter_one_would_be_moved_to_fill_its_zone() {
    let first_fate = |placed: &[_]| {
        let mut documents = two_zones(ago(-60), placed);
        let on = |index| json!({ "spec>nodeName": format!("node-{index}") });
        documents.extend((1..placed.len()).map(|it| pods(&format!("web{it}"), 1, json!({ "cpu": "3" }), on(it))));
        decide(&documents).plan.nodes[0].fate.0.to_string()
    };
    assert!(first_fate(&[("a", 4, false), ("b", 2, false), ("b", 2, false)]).contains("would unbalance its group"));
    assert_eq!(first_fate(&[("a", 4, false), ("b", 4, false)]), "leaves: it is empty");
}

#[test]
fn a_fleet_is_lowered_from_what_it_counts_and_not_from_what_it_still_runs() {
    let rebalancing = json!({ "SpotOptions>MaintenanceStrategies>CapacityRebalance>ReplacementStrategy": "launch" });
    let fleet = with(fleet(1, 1.0, json!({})), rebalancing);
    let listed = [0, 1].map(|index| json!({ "InstanceId": format!("i-{index}"), "InstanceType": "m5.xlarge" }));
    let record = json!({ "cause": "empty", "step": "ending", "since": ago(1), "deadline": ago(-60) }).to_string();
    let decision = decide(&[
        json!({ "Fleets": [with(fleet, tags(&[]))] }),
        json!({ "FleetId": "fleet-1", "ActiveInstances": listed }),
        node(0, 7200, json!({}), json!({ "metadata>annotations": { "spotfall/removal": record } })),
        node(1, 7200, json!({}), json!({})),
    ]);
    assert_eq!(decision.plan.actions[0].to_string(), "lower fleet-1 from 1 to 0 without terminating");
}

#[test]
fn a_fleet_whose_members_pass_its_maximum_is_raised_as_far_as_that() {
    let fleet = fleet(8, 12.0, json!({ "WeightedCapacity": 4.0 }));
    let listed = [0, 1, 2].map(|index| json!({ "InstanceId": format!("i-{index}"), "InstanceType": "m5.xlarge" }));
    let mut documents = vec![
        json!({ "Fleets": [with(fleet, tags(&[("spotfall/max-size", "10")]))] }),
        json!({ "FleetId": "fleet-1", "ActiveInstances": listed }),
    ];
    documents.extend((0..3).map(|index| node(index, 7200, json!({}), json!({}))));
    assert!(actions(&decide(&documents))[0].starts_with("raise fleet-1 from 8 to 10"));
}

#[test]
fn a_node_that_was_taken_to_be_terminating_and_is_not_keeps_its_pods() {
    let fate = |seconds: i64| {
        let record =
            json!({ "cause": "ended-by-aws", "step": "draining", "since": ago(seconds), "deadline": ago(-600) });
        let marked = json!({ "metadata>annotations": { "spotfall/removal": record.to_string() } });
        let documents = [
            group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"])),
            node(0, 7200, json!({}), marked),
            pods("web", 1, json!({ "cpu": 3 }), json!({ "spec>nodeName": "node-0" })),
        ];
        decide(&documents).plan.actions.iter().any(|action| action.to_string().contains("it has recovered"))
    };
    assert_eq!([5, 30].map(fate), [false, true], "only a read that cannot be stale tells");
}

#[test]
fn a_job_is_evicted_for_a_termination_only_once_aws_shows_it() {
    let is_evicted = |state: &str| {
        let record = json!({ "cause": "empty", "step": "ending", "since": ago(15), "deadline": ago(-60) });
        let mut both = members("nodes", &["m5.xlarge"; 2]);
        both["Instances"][0]["LifecycleState"] = json!(state);
        let owner = json!([{ "kind": "Job", "apiVersion": "batch/v1", "name": "job", "controller": true }]);
        let documents = [
            group("nodes", &["m5.xlarge"], both),
            node(0, 7200, json!({}), json!({ "metadata>annotations": { "spotfall/removal": record.to_string() } })),
            node(1, 7200, json!({}), json!({})),
            pods(
                "job",
                1,
                json!({ "cpu": 1 }),
                json!({ "spec>nodeName": "node-0", "metadata>ownerReferences": owner }),
            ),
        ];
        let mut memory = StoredState::default();
        memory.groups.entry("nodes".to_owned()).or_default().ended.insert("i-0".to_owned(), ago(10));
        actions(&decide_with(&documents, &memory)).iter().any(|it| it.starts_with("evict"))
    };
    assert_eq!(["InService", "Terminating"].map(is_evicted), [false, true]);
}

#[test]
fn a_slow_termination_corrects_reads_from_its_end_on() {
    let documents = [group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"]))];
    let (snapshot, mut memory) = (snapshot(&documents), StoredState::default());
    let action = spotfall_model::Action::Terminate {
        group: "nodes".into(),
        instance: "i-0".into(),
        decrement: Default::default(),
    };
    let mut recorder =
        spotfall_planner::record::Recorder { memory: &mut memory, settings: &snapshot.cluster.settings, now: ago(40) };
    recorder.intend(&action, &snapshot.groups[0]);
    recorder.now = ago(1);
    recorder.may_be_done(&action, &snapshot.groups[0]);
    assert!(!decide_with(&documents, &memory).groups[0].members[0].is_live());
}

#[test]
fn a_fleet_is_not_raised_for_a_member_that_only_a_stale_read_may_list() {
    let fleet = fleet(1, 1.0, json!({}));
    let listed = [0, 1].map(|index| json!({ "InstanceId": format!("i-{index}"), "InstanceType": "m5.xlarge" }));
    let read = snapshot(&[
        json!({ "Fleets": [with(fleet, tags(&[("spotfall/max-size", "10")]))] }),
        json!({ "FleetId": "fleet-1", "ActiveInstances": listed }),
        node(0, 7200, json!({}), json!({})),
    ]);
    let first = spotfall_planner::plan(&read, &StoredState::default(), Mode::Active, ago(30));
    assert_eq!(actions(&first), [""; 0]);
    let later = spotfall_planner::plan(&read, &first.memory, Mode::Active, NOW);
    assert!(actions(&later)[0].starts_with("raise fleet-1 from 1 to 2"));
}
