import { Duration } from "aws-cdk-lib";
import {
  Alarm,
  type AlarmProps,
  ComparisonOperator,
  Dashboard,
  GraphWidget,
  LogQueryWidget,
  Metric,
  Stats,
  TreatMissingData,
} from "aws-cdk-lib/aws-cloudwatch";
import { SnsAction } from "aws-cdk-lib/aws-cloudwatch-actions";
import type { ILogGroup } from "aws-cdk-lib/aws-logs";
import type { IQueue } from "aws-cdk-lib/aws-sqs";
import type { Construct } from "constructs";

import type { Settings } from "./props";

export function createAlarms(scope: Construct, settings: Settings, failureQueue: IQueue): void {
  const { clusterName, podWaitAlarm, alarmTopic } = settings;
  const alarms: Record<string, AlarmProps> = {
    NoPassAlarm: {
      alarmDescription: "Spotfall has not completed a pass for five minutes.",
      metric: metric(clusterName, "Passes", Stats.SUM),
      evaluationPeriods: 5,
      comparisonOperator: ComparisonOperator.LESS_THAN_THRESHOLD,
      threshold: 1,
      // A function that never runs sends no metric at all.
      treatMissingData: TreatMissingData.BREACHING,
    },
    PodWaitAlarm: {
      alarmDescription: "A pod has waited too long for a node. kubectl describe pod says why.",
      metric: metric(clusterName, "LongestWait", Stats.MAXIMUM),
      evaluationPeriods: 2,
      comparisonOperator: ComparisonOperator.GREATER_THAN_THRESHOLD,
      threshold: podWaitAlarm.toSeconds({ integral: false }),
      treatMissingData: TreatMissingData.NOT_BREACHING,
    },
    FailureQueueAlarm: {
      alarmDescription: "An invocation failed for good. The queue holds its event and its error.",
      metric: failureQueue.metricApproximateNumberOfMessagesVisible(),
      evaluationPeriods: 1,
      comparisonOperator: ComparisonOperator.GREATER_THAN_THRESHOLD,
      threshold: 0,
      treatMissingData: TreatMissingData.NOT_BREACHING,
    },
  };
  for (const [id, props] of Object.entries(alarms)) {
    const alarm = new Alarm(scope, id, props);
    if (alarmTopic) alarm.addAlarmAction(new SnsAction(alarmTopic));
  }
}

export function createDashboard(scope: Construct, clusterName: string, logGroup: ILogGroup): void {
  const size = { width: 12, height: 6 };
  const pods = new GraphWidget({
    ...size,
    title: "Pods waiting",
    left: [metric(clusterName, "PendingPods", Stats.MAXIMUM)],
    right: [metric(clusterName, "LongestWait", Stats.MAXIMUM)],
  });
  const nodes = new GraphWidget({
    ...size,
    title: "Nodes",
    stacked: true,
    left: ["SpotNodes", "OnDemandNodes"].map((name) => metric(clusterName, name, Stats.AVERAGE, Duration.minutes(5))),
  });
  const passes = new GraphWidget({
    ...size,
    title: "Passes and fail-overs",
    left: ["Passes", "FailOvers"].map((name) => metric(clusterName, name, Stats.SUM)),
  });
  const decisions = new LogQueryWidget({
    ...size,
    title: "Decisions and warnings",
    logGroupNames: [logGroup.logGroupName],
    queryString:
      "filter ispresent(action) or level = 'WARN' | fields @timestamp, message | sort @timestamp desc | limit 50",
  });
  new Dashboard(scope, "Dashboard", { widgets: [[pods, nodes, passes, decisions]] });
}

function metric(
  cluster: string,
  metricName: string,
  statistic: string,
  period: Duration = Duration.minutes(1),
): Metric {
  return new Metric({ namespace: "Spotfall", metricName, dimensionsMap: { Cluster: cluster }, statistic, period });
}
