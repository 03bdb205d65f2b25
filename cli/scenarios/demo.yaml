format: 1
title: A burst of pods, a spot shortage, and the way back
duration: 36m
boot-time: 45s
groups:
  - {name: spot-a, market: spot, types: [m5.xlarge], zones: [a]}
  - {name: spot-b, market: spot, types: [m5.xlarge], zones: [b]}
  - {name: on-demand, types: [m5.xlarge], zones: [a]}
workloads:
  - {name: web, cpu: 1, memory: 2Gi, max-unavailable: 1, stop-time: 3s}
timeline:
  - {at: 10s, scale: {workload: web, replicas: 12}}
  - {at: 3m, outage: {market: spot, launches: fail}}
  - {at: 3m30s, scale: {workload: web, replicas: 18}}
  - {at: 7m, interrupt: {nodes: 1}}
  - {at: 11m, recover: {}}
  - {at: 30m, scale: {workload: web, replicas: 0}}
