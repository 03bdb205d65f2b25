//! What the template grants, and what the table keeps.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use spotfall_tests::{Rig, Setup, Template};

use crate::{ends_with, spot_and_on_demand, web};

fn may(mode: &str, role: &str, action: &str, tags: &[(&str, &str)]) -> bool {
    let statements = Template::new(&[("ClusterName", "prod"), ("Mode", mode)]).statements(role);
    let context: BTreeMap<_, _> =
        tags.iter().map(|(key, value)| (format!("aws:ResourceTag/{key}"), (*value).to_owned())).collect();
    Template::allows(&statements, action, "any", &context)
}

#[test]
fn only_the_active_writer_may_resize_and_only_this_clusters_groups() {
    const ENABLED: (&str, &str) = ("k8s.io/cluster-autoscaler/enabled", "");
    let ours: [&[_]; 3] = [
        &[("spotfall/cluster", "prod")],
        &[ENABLED, ("k8s.io/cluster-autoscaler/prod", "")],
        &[ENABLED, ("kubernetes.io/cluster/prod", "owned")],
    ];
    let others: [&[_]; 6] = [
        &[],
        &[("spotfall/cluster", "staging")],
        &[ENABLED, ("k8s.io/cluster-autoscaler/staging", "")],
        &[("kubernetes.io/cluster/prod", "owned")],
        &[("spotfall/cluster", "prod"), ("spotfall/enabled", "False")],
        &[("spotfall/cluster", "prod"), ("spotfall/enabled", "off")],
    ];
    for action in
        ["autoscaling:SetDesiredCapacity", "autoscaling:TerminateInstanceInAutoScalingGroup", "ec2:ModifyFleet"]
    {
        assert_eq!(ours.map(|tags| may("active", "WriterRole", action, tags)), [true; 3], "{action}");
        assert_eq!(others.map(|tags| may("active", "WriterRole", action, tags)), [false; 6], "{action}");
        let idle_roles = [("shadow", "WriterRole"), ("active", "ReaderRole"), ("active", "WatchRole")];
        assert_eq!(idle_roles.map(|(mode, role)| may(mode, role, action, ours[0])), [false; 3], "{action}");
    }
    assert!(!may("active", "WriterRole", "ec2:CreateFleet", &[]));
    assert!(!may("active", "WriterRole", "ec2:TerminateInstances", &[("kubernetes.io/cluster/prod", "owned")]));
}

#[tokio::test]
async fn state_from_a_newer_format_is_refused_and_not_overwritten() {
    let rig = Rig::start(Setup { tick_every: None, runs_pods: false, ..Setup::of(spot_and_on_demand()) }).await;
    let key = json!({ "pk": { "S": "sandbox" }, "sk": { "S": "memory" } });
    let mut item = key.clone();
    item["format"] = json!({ "N": "2" });
    rig.dynamodb("PutItem", &json!({ "TableName": "Table", "Item": item })).await.unwrap();

    assert!(rig.invoke("ScaleFunction", json!({})).await.unwrap_err().contains("has format 2, from a newer Spotfall"));
    assert_eq!(rig.dynamodb("GetItem", &json!({ "TableName": "Table", "Key": key })).await.unwrap()["Item"], item);
}

#[tokio::test]
async fn memory_larger_than_one_item_is_saved_in_parts_and_read_back() {
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(900_000).collect();
    let setup = Setup::of(spot_and_on_demand()).settings(json!({ "schedulers": noise }));
    let rig = Rig::start(Setup { tick_every: None, runs_pods: false, ..setup }).await;
    rig.invoke("ScaleFunction", json!({})).await.unwrap();
    let key = json!({ "pk": { "S": "sandbox" }, "sk": { "S": "memory" } });
    assert_eq!(
        rig.dynamodb("GetItem", &json!({ "TableName": "Table", "Key": key })).await.unwrap()["Item"]["parts"]["N"],
        "2"
    );

    rig.invoke("ScaleFunction", Rig::tick()).await.unwrap();
    assert!(rig.log().contains(r#""idle""#), "the tick did not find what the first pass had saved");
}

#[tokio::test]
async fn every_metric_that_an_alarm_or_the_dashboard_names_is_sent_and_the_status_is_kept() {
    let rig = Rig::start(Setup::of(spot_and_on_demand())).await;
    rig.admin.create(&web(3)).await;
    ends_with(&rig, 3, &[(1, 1), (0, 0)]).await;
    rig.invoke("ScaleFunction", json!({})).await.unwrap();

    let line: Value = serde_json::from_str(rig.log().lines().rfind(|line| line.contains("_aws")).unwrap()).unwrap();
    let template = Template::new(&[("ClusterName", "sandbox")]);
    let dashboard: Value = serde_json::from_str(
        template.resources("AWS::CloudWatch::Dashboard")["Dashboard"]["DashboardBody"].as_str().unwrap(),
    )
    .unwrap();
    let charted = dashboard["widgets"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|widget| widget["properties"]["metrics"].as_array())
        .flatten();
    let alarms = template.resources("AWS::CloudWatch::Alarm");
    let alarmed = alarms.values().filter(|alarm| alarm["Namespace"] == "Spotfall").map(|alarm| &alarm["MetricName"]);
    let named: BTreeSet<_> = charted.map(|metric| &metric[1]).chain(alarmed).filter_map(Value::as_str).collect();
    let sent = line["_aws"]["CloudWatchMetrics"][0]["Metrics"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|metric| metric["Name"].as_str());
    assert_eq!(named, sent.collect());
    assert_eq!(
        [&line["Cluster"], &line["Passes"], &line["SpotNodes"], &line["PendingPods"]],
        [&json!("sandbox"), &json!(1), &json!(1), &json!(0)]
    );

    let status = rig.admin.get("/api/v1/namespaces/kube-system/configmaps/spotfall-status").await.unwrap();
    let [status, backup] =
        ["status", "backup"].map(|key| serde_json::from_str::<Value>(status["data"][key].as_str().unwrap()).unwrap());
    assert_eq!(status["spot_nodes"], 1);
    assert_eq!([&backup["joined"], &backup["protected"]], [&json!(["spot"]), &json!({})]);
}
