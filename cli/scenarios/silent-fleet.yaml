format: 1
title: A fleet that stops filling, under patient and impatient workloads
duration: 12m
groups:
  - {name: fleet, kind: ec2-fleet, market: spot, types: [c5.xlarge, c6i.xlarge], zones: [a, b]}
  - {name: on-demand, types: [c5.xlarge]}
workloads:
  - {name: api, cpu: 1}
  - {name: batch, cpu: 3, annotations: {spotfall/spot-patience: 10m}}
timeline:
  - {at: 0s, outage: {market: spot, launches: stay-open}}
  - {at: 10s, scale: {workload: api, replicas: 6}}
  - {at: 10s, scale: {workload: batch, replicas: 4}}
  - {at: 3m, recover: {}}
