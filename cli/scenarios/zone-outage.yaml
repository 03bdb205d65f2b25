format: 1
title: A database in one zone, while that zone has no spot
duration: 25m
groups:
  - {name: spot, market: spot, types: [m5.xlarge, m5a.xlarge], zones: [a, b, c], az-rebalance: false}
  - {name: on-demand, types: [m5.xlarge], zones: [a, b, c], az-rebalance: false}
workloads:
  - {name: db, stateful: true, cpu: 3, memory: 8Gi, volume-zone: c, stop-time: 10s}
  - {name: web, replicas: 6, cpu: 1, memory: 1Gi, max-unavailable: 1}
timeline:
  - {at: 2m, outage: {market: spot, zone: c}}
  - {at: 3m, scale: {workload: db, replicas: 1}}
  - {at: 9m, recover: {}}
