# Prometheus alerts for programs that use kube-elect. With the Prometheus operator, put `groups` under a PrometheusRule's `spec`.
# They expect the label `namespace`, which the usual Pod discovery adds. Each `runbook` is a section of the manual.
groups:
  - name: kube-elect
    rules:
      - alert: NobodyLeads
        # For a group, this fires when no member owns any shard. It remembers each lock for six hours, so that it fires when
        # every replica is down too. Silence it for that long when you remove a program.
        expr: count by (namespace, name) (count_over_time(kube_elect_terms_total[6h])) unless count by (namespace, name) (leader_election_master_status == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No replica leads {{ $labels.name }}."
          runbook: docs/runbook.md#nobody-leads
      - alert: LeaderKeepsChanging
        # A leader that crashes counts no stop. But each of its terms has a new token, while a rollout gives a Pod only one.
        expr: >-
          sum by (namespace, name) (increase(kube_elect_stops_total{reason!="shutdown"}[15m]) unless ignoring (reason) kube_elect_shards) > 5
          or sum by (namespace, name) (changes(kube_elect_token[30m])) > 4
        labels: { severity: warning }
        annotations:
          summary: "The terms of {{ $labels.name }} keep ending, or its leaders keep crashing."
          runbook: docs/runbook.md#the-leader-keeps-changing
      - alert: ShardHasNoOwner
        # The second half is for a shard that a member lists but does not work on, which the others cannot see. It compares
        # with the last hour, so it also fires for an hour after you lower the count.
        expr: >-
          min by (namespace, name) (kube_elect_leaderless_seconds and kube_elect_shards) > 0
          or sum by (namespace, name) (kube_elect_shards) < quantile_over_time(0.9, sum by (namespace, name) (kube_elect_shards)[1h:1m])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Some shards of {{ $labels.name }} have no owner."
          runbook: docs/runbook.md#a-shard-has-no-owner
      - alert: ElectorsCannotReachTheApiServer
        expr: min by (namespace, name) (kube_elect_degraded) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The requests of every replica of {{ $labels.name }} keep failing."
          runbook: docs/runbook.md#the-api-server-is-down
      - alert: ReconcileHangs
        # Go's operators have the first of these metrics too.
        expr: workqueue_longest_running_processor_seconds > 300 and on (job, instance) kube_elect_terms_total
        labels: { severity: warning }
        annotations:
          summary: "A call of {{ $labels.controller }} has been running for over five minutes."
          runbook: docs/runbook.md#a-reconcile-hangs
      - alert: CacheIsStale
        expr: kube_elect_informer_stale_seconds > 60
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A replica of {{ $labels.name }} may be missing changes to {{ $labels.resource }}."
          runbook: docs/runbook.md#a-cache-is-stale
      - alert: LeaderHasNoDeputy
        expr: kube_elect_deputies == 0 and on (job, instance, name) leader_election_master_status == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The leader of {{ $labels.name }} has no deputy, so an outage of the API server would end its term."
          runbook: docs/runbook.md#the-leader-has-no-deputy
