import { Duration } from "aws-cdk-lib";
import { Match, Rule, type RuleProps, Schedule } from "aws-cdk-lib/aws-events";
import { LambdaFunction } from "aws-cdk-lib/aws-events-targets";
import type * as lambda from "aws-cdk-lib/aws-lambda";

const TICK: RuleProps = { schedule: Schedule.rate(Duration.minutes(1)) };

export function triggerScale(scale: lambda.Function, clusterName: string): void {
  trigger(scale, {
    Tick: TICK,
    Wake: event("spotfall", ["Spotfall Wake"], { cluster: [clusterName] }),
    LaunchFailure: event("aws.autoscaling", ["EC2 Instance Launch Unsuccessful"]),
    FleetTrouble: {
      eventPattern: {
        source: ["aws.ec2fleet", "aws.ec2spotfleet"],
        detailType: ["EC2 Fleet Error", "EC2 Fleet Information", "EC2 Spot Fleet Error", "EC2 Spot Fleet Information"],
      },
    },
  });
}

export function triggerInterrupt(interrupt: lambda.Function): void {
  trigger(interrupt, {
    Spot: event("aws.ec2", ["EC2 Spot Instance Interruption Warning", "EC2 Instance Rebalance Recommendation"]),
    Maintenance: event("aws.health", ["AWS Health Event"], {
      service: ["EC2"],
      eventTypeCategory: ["scheduledChange"],
    }),
    TerminateHook: event("aws.autoscaling", ["EC2 Instance-terminate Lifecycle Action"], {
      LifecycleHookName: Match.prefix("spotfall"),
    }),
  });
}

export function triggerWatch(watch: lambda.Function): void {
  trigger(watch, { Tick: TICK });
}

function event(source: string, detailType: string[], detail?: Record<string, string[]>): RuleProps {
  return { eventPattern: { source: [source], detailType, detail } };
}

function trigger(target: lambda.Function, rules: Record<string, RuleProps>): void {
  for (const [id, rule] of Object.entries(rules)) {
    new Rule(target, id, { ...rule, targets: [new LambdaFunction(target)] });
  }
}
