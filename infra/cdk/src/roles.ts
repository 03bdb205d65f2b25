import { CfnAccessEntry } from "aws-cdk-lib/aws-eks";
import { ManagedPolicy, type PolicyStatement, Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import type { Construct } from "constructs";

import type { Settings } from "./props";

/** The groups that infra/kubernetes/rbac.yaml binds. */
const KUBERNETES_GROUPS = { Writer: "spotfall:writer", Reader: "spotfall:reader", Watch: "spotfall:watcher" } as const;

/** A role for functions, and the access entry that lets it into the cluster. */
export function createRole(
  scope: Construct,
  name: keyof typeof KUBERNETES_GROUPS,
  settings: Settings,
  statements: PolicyStatement[],
): Role {
  const role = new Role(scope, `${name}Role`, { assumedBy: new ServicePrincipal("lambda.amazonaws.com") });
  for (const statement of statements) {
    role.addToPolicy(statement);
  }
  if (settings.vpc) {
    role.addManagedPolicy(ManagedPolicy.fromAwsManagedPolicyName("service-role/AWSLambdaVPCAccessExecutionRole"));
  }
  if (settings.createAccessEntries) {
    new CfnAccessEntry(scope, `${name}AccessEntry`, {
      clusterName: settings.clusterName,
      principalArn: role.roleArn,
      kubernetesGroups: [KUBERNETES_GROUPS[name]],
    });
  }
  return role;
}
