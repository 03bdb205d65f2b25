use serde_json::json;

use crate::*;

fn status(age: i64, text: &str) -> Value {
    let updated = ago(age).strftime("%Y-%m-%d %H:%M:%S.123456789 +0000 UTC").to_string();
    with(
        config_map("cluster-autoscaler-status", json!({ "status": text })),
        json!({ "metadata>annotations": { "cluster-autoscaler.kubernetes.io/last-updated": updated } }),
    )
}

fn beside(status: Value, cpu: u32, age: i64) -> Decision {
    let refused = json!({ "metadata>creationTimestamp": ago(age), "status>conditions": [{ "type": "PodScheduled", "reason": "Unschedulable" }] });
    decide(&[
        group("theirs", &["m5.xlarge"], json!({})),
        group("ours", &["m5.4xlarge"], json!({})),
        status,
        pods("web", 1, json!({ "cpu": cpu }), refused),
    ])
}

#[test]
fn a_live_cluster_autoscalers_groups_are_not_written_to_and_it_has_the_first_minute() {
    for text in [
        "nodeGroups:\n- name: theirs\n  health:\n    status: Healthy\n",
        "NodeGroups:\n  Name:        theirs\n  Health:      Healthy\n",
    ] {
        let waiting = beside(status(10, text), 1, 5);
        assert!(
            waiting.plan.actions.is_empty()
                && outcomes(&waiting).contains("fits theirs, so it is left to Cluster Autoscaler")
        );
        assert!(waiting.plan.warnings[0].starts_with("CLUSTER AUTOSCALER IS ACTING ON theirs"));
        assert_eq!(orders(&beside(status(10, text), 1, 61)), [("ours", 1)]);
        assert_eq!(orders(&beside(status(10, text), 6, 5)), [("ours", 1)]);
        assert_eq!(orders(&beside(status(600, text), 1, 5)), [("theirs", 1)]);
    }
}

#[test]
fn only_the_status_in_cluster_autoscalers_own_namespace_counts() {
    let elsewhere = with(status(10, "- name: theirs"), json!({ "metadata>namespace": "scaling" }));
    let is_noticed = |settings: Value| {
        let documents =
            [group("theirs", &["m5.xlarge"], json!({})), elsewhere.clone(), config_map("spotfall", settings)];
        decide(&documents).plan.warnings[0].starts_with("CLUSTER AUTOSCALER")
    };
    assert_eq!([json!({}), json!({ "cluster-autoscaler-namespace": " scaling" })].map(is_noticed), [false, true]);
}
