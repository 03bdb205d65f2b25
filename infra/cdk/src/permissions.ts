import type { Stack } from "aws-cdk-lib";
import type { ITable } from "aws-cdk-lib/aws-dynamodb";
import { type Conditions, Effect, PolicyStatement } from "aws-cdk-lib/aws-iam";
import type { ILogGroup } from "aws-cdk-lib/aws-logs";
import type { ISecret } from "aws-cdk-lib/aws-secretsmanager";
import type { IQueue } from "aws-cdk-lib/aws-sqs";

import type { Settings } from "./props";

// The statements are spelt out because CDK's grants allow more than the functions call.

const DESCRIBE: string[] = [
  "autoscaling:DescribeAutoScalingGroups",
  "autoscaling:DescribeLaunchConfigurations",
  "autoscaling:DescribeLifecycleHooks",
  "autoscaling:DescribeScalingActivities",
  "ec2:DescribeFleetHistory",
  "ec2:DescribeFleetInstances",
  "ec2:DescribeFleets",
  "ec2:DescribeImages",
  "ec2:DescribeInstances",
  "ec2:DescribeInstanceTypeOfferings",
  "ec2:DescribeInstanceTypes",
  "ec2:DescribeLaunchTemplateVersions",
  "ec2:DescribeSpotFleetInstances",
  "ec2:DescribeSpotFleetRequestHistory",
  "ec2:DescribeSpotFleetRequests",
  "ec2:DescribeSpotInstanceRequests",
  "ec2:DescribeSpotPriceHistory",
  "ec2:DescribeSubnets",
  "ec2:GetInstanceTypesFromInstanceRequirements",
  "pricing:GetProducts",
];

const RESIZE: string[] = [
  "autoscaling:CompleteLifecycleAction",
  "autoscaling:LaunchInstances",
  "autoscaling:RecordLifecycleActionHeartbeat",
  "autoscaling:SetDesiredCapacity",
  "autoscaling:SetInstanceProtection",
  "autoscaling:SuspendProcesses",
  "autoscaling:TerminateInstanceInAutoScalingGroup",
  "ec2:ModifyFleet",
  "ec2:ModifySpotFleetRequest",
];

const TERMINATE: string[] = ["ec2:TerminateInstances"];

/** Log, reach the cluster, and read the table. */
export function base(stack: Stack, settings: Settings, logGroup: ILogGroup, table: ITable): PolicyStatement[] {
  const { clusterName, kubeconfigSecret } = settings;
  return [
    allow(["logs:CreateLogStream", "logs:PutLogEvents"], logGroup.logGroupArn),
    allow(["dynamodb:GetItem", "dynamodb:Query"], table.tableArn),
    ...(kubeconfigSecret
      ? readSecret(kubeconfigSecret)
      : [allow(["eks:DescribeCluster"], stack.formatArn({ service: "eks", resource: `cluster/${clusterName}` }))]),
  ];
}

/** Describe the groups and what they launch. */
export function readGroups(stack: Stack, clusterName: string): PolicyStatement[] {
  return [
    allow(DESCRIBE, "*"),
    allow(["eks:DescribeNodegroup"], stack.formatArn({ service: "eks", resource: `nodegroup/${clusterName}/*` })),
  ];
}

/** Write to the table, the failure queue and the event bus. */
export function writeState(stack: Stack, table: ITable, failureQueue: IQueue): PolicyStatement[] {
  const bus = stack.formatArn({ service: "events", resource: "event-bus/default" });
  return [
    allow(["dynamodb:BatchWriteItem", "dynamodb:ConditionCheckItem", "dynamodb:PutItem"], table.tableArn),
    allow(["sqs:SendMessage"], failureQueue.queueArn),
    allow(["events:PutEvents"], bus, { StringEquals: { "events:source": "spotfall" } }),
  ];
}

/** Resize this cluster's groups, and no others. */
export function writeGroups(clusterName: string): PolicyStatement[] {
  const claimed: Conditions = { StringEquals: { "aws:ResourceTag/spotfall/cluster": clusterName } };
  const optedOut: Conditions = {
    StringEqualsIgnoreCase: { "aws:ResourceTag/spotfall/enabled": ["false", "no", "off", "0"] },
  };
  const clusterTag = `kubernetes.io/cluster/${clusterName}`;
  return [
    allow(RESIZE, "*", claimed),
    allow(RESIZE, "*", tagged("k8s.io/cluster-autoscaler/enabled", `k8s.io/cluster-autoscaler/${clusterName}`)),
    allow(RESIZE, "*", tagged("k8s.io/cluster-autoscaler/enabled", clusterTag)),
    allow(TERMINATE, "*", claimed),
    allow(TERMINATE, "*", tagged(clusterTag, "aws:ec2:fleet-id")),
    allow(TERMINATE, "*", tagged(clusterTag, "aws:ec2spot:fleet-request-id")),
    allow(["ec2:CreateFleet"], "*", { Bool: { "aws:ViaAWSService": "true" } }),
    new PolicyStatement({ effect: Effect.DENY, actions: RESIZE, resources: ["*"], conditions: optedOut }),
  ];
}

function readSecret({ secretArn, secretFullArn, encryptionKey }: ISecret): PolicyStatement[] {
  const viaSecretsManager: Conditions = { StringLike: { "kms:ViaService": "secretsmanager.*" } };
  return [
    // The ARN of a secret imported by name lacks its random suffix.
    allow(["secretsmanager:GetSecretValue"], secretFullArn ?? `${secretArn}-??????`),
    ...(encryptionKey ? [allow(["kms:Decrypt"], encryptionKey.keyArn, viaSecretsManager)] : []),
  ];
}

/** Holds for a resource that has all of these tags, whatever their values. */
function tagged(...keys: string[]): Conditions {
  return { Null: Object.fromEntries(keys.map((key) => [`aws:ResourceTag/${key}`, "false"])) };
}

function allow(actions: string[], resource: string, conditions?: Conditions): PolicyStatement {
  return new PolicyStatement({ actions, resources: [resource], conditions });
}
