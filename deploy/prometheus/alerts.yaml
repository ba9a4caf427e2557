# Prometheus alerts for programs that use kube-elect. With the Prometheus operator, put `groups` under a PrometheusRule's `spec`.
# They expect the label `namespace`, which the usual Pod discovery adds. Each `runbook` is a section of the manual.
groups:
  - name: kube-elect
    rules:
      - alert: NobodyLeads
        # For a group, this fires when no member owns any shard.
        expr: max by (namespace, name) (leader_election_master_status) == 0 and on (namespace, name) kube_elect_terms_total
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No replica leads {{ $labels.name }}."
          runbook: docs/runbook.md#nobody-leads
      - alert: LeaderKeepsChanging
        expr: sum by (namespace, name) (increase(kube_elect_stops_total{reason!="shutdown"}[15m]) unless ignoring (reason) kube_elect_shards) > 5
        labels: { severity: warning }
        annotations:
          summary: "More than five terms of {{ $labels.name }} have ended in 15 minutes."
          runbook: docs/runbook.md#the-leader-keeps-changing
      - alert: ShardHasNoOwner
        # It compares with the last hour, so it also fires for an hour after you lower the count.
        expr: sum by (namespace, name) (kube_elect_shards) < quantile_over_time(0.9, sum by (namespace, name) (kube_elect_shards)[1h:1m])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The members of {{ $labels.name }} own fewer shards than before."
          runbook: docs/runbook.md#a-shard-has-no-owner
      - alert: ElectorsCannotReachTheApiServer
        expr: min by (namespace, name) (kube_elect_degraded) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The requests of every replica of {{ $labels.name }} keep failing."
          runbook: docs/runbook.md#the-api-server-is-down
      - alert: ReconcileHangs
        expr: workqueue_longest_running_processor_seconds > 300
        labels: { severity: warning }
        annotations:
          summary: "A call of {{ $labels.controller }} has been running for over five minutes."
          runbook: docs/runbook.md#a-reconcile-hangs
