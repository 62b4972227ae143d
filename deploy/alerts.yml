# Prometheus alert rules for bidtally: list this file under `rule_files`.
# After a change, run `promtool test rules alerts.test.yml`.
groups:
  - name: bidtally
    rules:
      - alert: BidtallyDown
        expr: up{job=~"bidtally.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not answering scrapes"

      - alert: BidtallySinkStale
        expr: bidtally_sink_behind_seconds > 600
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Sink {{ $labels.sink }} is {{ $value | humanizeDuration }} behind"

      - alert: BidtallySinkFailing
        expr: bidtally_sink_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Sink {{ $labels.sink }} is failing, and `bidtally status` says why"

      - alert: BidtallySinkLostEvents
        expr: bidtally_sink_lost_events > 0
        labels: { severity: critical }
        annotations:
          summary: "Sink {{ $labels.sink }} has lost booked events, up to {{ $value }} of them"

      - alert: BidtallyEventsSetAside
        expr: >
          sum by (job) (increase(bidtally_rollup_expired_events_total[1h])) > 0
          or sum by (job) (increase(bidtally_partition_expired_events_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Events came for expired windows in the last hour, and the log names their rollups"

      - alert: BidtallySourceFailing
        expr: bidtally_source_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Source {{ $labels.source }} is failing, and `bidtally status` says why"

      - alert: BidtallyRejectsHigh
        expr: |
          sum by (job, stream) (rate(bidtally_records_rejected_total[5m]))
            / (
              sum by (job, stream) (rate(bidtally_records_rejected_total[5m]))
              + sum by (job, stream) (rate(bidtally_records_accepted_total[5m]))
              + sum by (job, stream) (rate(bidtally_records_filtered_total[5m]))
            ) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Stream {{ $labels.stream }} rejects {{ $value | humanizePercentage }} of its records"

      # Requests are not counted by stream, but a stream has no more of them than it has records,
      # or than the listener has replies.
      - alert: BidtallyRequestsRefused
        expr: |
          sum by (job, stream) (rate(bidtally_requests_refused_total[5m]))
            > 0.01 * sum by (job, stream) (
              rate(bidtally_records_accepted_total[5m]) + rate(bidtally_records_filtered_total[5m])
            )
          or sum by (job, stream) (rate(bidtally_requests_refused_total[5m]))
            > on (job) group_left 0.01 * sum by (job) (rate(bidtally_replies_total{listener="ingest"}[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Stream {{ $labels.stream }} refuses over 1% of its requests, and `bidtally status` says why"

      - alert: BidtallyUnknownStream
        expr: sum by (job) (rate(bidtally_requests_misdirected_total{cause="unknown_stream"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Requests keep coming for a stream that the config lacks, and `bidtally status` names it"

      # Scanners try other paths of any public address, so these count only as a share.
      - alert: BidtallyUnknownRoute
        expr: |
          sum by (job) (rate(bidtally_requests_misdirected_total{cause="unknown_route"}[5m]))
            / sum by (job) (rate(bidtally_replies_total{listener="ingest"}[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of ingest requests have a wrong or unreadable URL"

      - alert: BidtallyDiskLow
        expr: bidtally_disk_free_bytes / bidtally_disk_total_bytes < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The data folder's disk has {{ $value | humanizePercentage }} free"

      - alert: BidtallyStorageFailing
        expr: bidtally_storage_errors > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The data folder is failing, and `bidtally status` says why"

      - alert: BidtallyReloadRefused
        expr: bidtally_reload_failing > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The server runs an older config than its file, and the log says why"

  - name: bidtally-ledger
    rules:
      - alert: BidtallyOverspend
        expr: sum by (job) (bidtally_ledger_campaigns_overspent) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Campaigns are over 1% past a budget, and `bidtally status` names some of the {{ $value }}"

      - alert: BidtallyBalanceBelowZero
        expr: sum by (job) (bidtally_ledger_accounts_below_zero) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Prepaid accounts are below zero, and `bidtally status` names some of the {{ $value }}"

      - alert: BidtallyEventsWaiting
        expr: sum by (job) (bidtally_ledger_waiting_events) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Events wait for a campaign or a rate, and are not billed: {{ $value }}"

      - alert: BidtallyEventsExpired
        expr: sum by (job) (increase(bidtally_ledger_expired_events_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Waiting events expired in the last hour, and will never be billed"

      - alert: BidtallyJoinedRowsUnbooked
        expr: sum by (job, stream) (increase(bidtally_join_unbooked_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Rows of {{ $labels.stream }} were not booked in the last hour, and `bidtally status` says why"

      - alert: BidtallyImpressionsUnpriced
        expr: sum by (job) (bidtally_ledger_campaigns_unpriced) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Campaigns lack over 1% of their prices, and `bidtally status` names some of the {{ $value }}"

      - alert: BidtallyPricesDisputed
        expr: sum by (job) (bidtally_ledger_disputed_impressions) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Disputed prices wait to be settled: {{ $value }}"

      - alert: BidtallyDecisionsFailing
        expr: |
          sum by (job, reason) (rate(bidtally_ledger_decisions_total{reason=~"unavailable|unknown_campaign"}[5m]))
            / on (job) group_left sum by (job) (rate(bidtally_ledger_decisions_total[5m])) > 0.01
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Bidders get `{{ $labels.reason }}` for {{ $value | humanizePercentage }} of their candidates"

  - name: bidtally-cluster
    rules:
      - alert: BidtallyEdgeBacklog
        expr: bidtally_edge_unsent_seconds > 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "This edge has counts {{ $value | humanizeDuration }} old that Kafka lacks"

      - alert: BidtallyEdgeDataLost
        expr: max by (job) (bidtally_cluster_losses) > 0
        labels: { severity: critical }
        annotations:
          summary: "Edges have lost a data folder, and `bidtally status` names them: {{ $value }}"

      - alert: BidtallyPartitionBacklog
        expr: bidtally_partition_lag_messages > 1000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Partition {{ $labels.partition }} has {{ $value }} messages yet to take"

      - alert: BidtallyPartitionsUnowned
        expr: max by (job) (bidtally_cluster_partitions_unowned) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No merger owns {{ $value }} of the partitions"

      - alert: BidtallyPartitionNotServing
        expr: bidtally_partition_serving == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Partition {{ $labels.partition }} has an owner, and is not serving"
