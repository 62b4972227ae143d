# Shows each alert firing and staying quiet: `promtool test rules alerts.test.yml`.
rule_files: [alerts.yml]
tests:
  - name: a restart and another job's target are no outage
    interval: 1m
    input_series:
      - series: 'up{job="bidtally",instance="a"}'
        values: 1 0 1 0x5 1x5
      - series: 'up{job="other",instance="b"}'
        values: 0x15
    alert_rule_test:
      - { eval_time: 1m, alertname: BidtallyDown, exp_alerts: [] }
      - eval_time: 6m
        alertname: BidtallyDown
        exp_alerts:
          - exp_labels: { severity: critical, job: bidtally, instance: a }
            exp_annotations:
              summary: "a is not answering scrapes"
      - { eval_time: 10m, alertname: BidtallyDown, exp_alerts: [] }

  - name: a sink is stale past ten minutes, until it catches up
    interval: 1m
    input_series:
      - series: 'bidtally_sink_behind_seconds{sink="s3"}'
        values: 0+60x14 0x5
      - series: 'bidtally_sink_behind_seconds{sink="sql"}'
        values: 600x20
    alert_rule_test:
      - { eval_time: 10m, alertname: BidtallySinkStale, exp_alerts: [] }
      - eval_time: 12m
        alertname: BidtallySinkStale
        exp_alerts:
          - exp_labels: { severity: critical, sink: s3 }
            exp_annotations:
              summary: "Sink s3 is 12m 0s behind"
      - { eval_time: 16m, alertname: BidtallySinkStale, exp_alerts: [] }

  - name: a sink that fails briefly is left to its retries
    interval: 1m
    input_series:
      - series: 'bidtally_sink_up{sink="s3"}'
        values: 0 0 0 1 0x7 1x5
    alert_rule_test:
      - { eval_time: 2m, alertname: BidtallySinkFailing, exp_alerts: [] }
      - eval_time: 10m
        alertname: BidtallySinkFailing
        exp_alerts:
          - exp_labels: { severity: warning, sink: s3 }
            exp_annotations:
              summary: "Sink s3 is failing, and `bidtally status` says why"
      - { eval_time: 13m, alertname: BidtallySinkFailing, exp_alerts: [] }

  - name: so is a source
    interval: 1m
    input_series:
      - series: 'bidtally_source_up{source="logs"}'
        values: 0 0 0 1 0x7 1x5
    alert_rule_test:
      - { eval_time: 2m, alertname: BidtallySourceFailing, exp_alerts: [] }
      - eval_time: 10m
        alertname: BidtallySourceFailing
        exp_alerts:
          - exp_labels: { severity: warning, source: logs }
            exp_annotations:
              summary: "Source logs is failing, and `bidtally status` says why"
      - { eval_time: 13m, alertname: BidtallySourceFailing, exp_alerts: [] }

  - name: rejects of all causes count against all records, and an idle stream is quiet
    interval: 1m
    input_series:
      - series: 'bidtally_records_rejected_total{stream="bad",cause="type"}'
        values: 0+30x20
      - series: 'bidtally_records_rejected_total{stream="bad",cause="syntax"}'
        values: 0+20x20
      - series: 'bidtally_records_accepted_total{stream="bad"}'
        values: 0+950x20
      - series: 'bidtally_records_filtered_total{stream="bad"}'
        values: 0x20
      - series: 'bidtally_records_rejected_total{stream="good",cause="type"}'
        values: 0+5x20
      - series: 'bidtally_records_accepted_total{stream="good"}'
        values: 0+95x20
      - series: 'bidtally_records_filtered_total{stream="good"}'
        values: 0+900x20
      - series: 'bidtally_records_rejected_total{stream="idle",cause="type"}'
        values: 7x20
      - series: 'bidtally_records_accepted_total{stream="idle"}'
        values: 0x20
      - series: 'bidtally_records_filtered_total{stream="idle"}'
        values: 0x20
    alert_rule_test:
      - { eval_time: 9m, alertname: BidtallyRejectsHigh, exp_alerts: [] }
      - eval_time: 15m
        alertname: BidtallyRejectsHigh
        exp_alerts:
          - exp_labels: { severity: warning, stream: bad }
            exp_annotations:
              summary: "Stream bad rejects 5% of its records"

  - name: refusals show for a small stream beside a large one, and for one of large batches
    interval: 1m
    input_series:
      - series: 'bidtally_requests_refused_total{job="a",stream="small"}'
        values: 0+5x20
      - series: 'bidtally_records_accepted_total{job="a",stream="small"}'
        values: 0x20
      - series: 'bidtally_records_filtered_total{job="a",stream="small"}'
        values: 0x20
      - series: 'bidtally_requests_refused_total{job="a",stream="large"}'
        values: 0+5x20
      - series: 'bidtally_records_accepted_total{job="a",stream="large"}'
        values: 0+9000x20
      - series: 'bidtally_records_filtered_total{job="a",stream="large"}'
        values: 0x20
      - series: 'bidtally_requests_refused_total{job="a",stream="idle"}'
        values: 7x20
      - series: 'bidtally_records_accepted_total{job="a",stream="idle"}'
        values: 0x20
      - series: 'bidtally_records_filtered_total{job="a",stream="idle"}'
        values: 0x20
      - series: 'bidtally_replies_total{job="a",listener="ingest",status="204"}'
        values: 0+9000x20
      - series: 'bidtally_requests_refused_total{job="b",stream="batches"}'
        values: 0+5x20
      - series: 'bidtally_records_accepted_total{job="b",stream="batches"}'
        values: 0+90000x20
      - series: 'bidtally_records_filtered_total{job="b",stream="batches"}'
        values: 0x20
      - series: 'bidtally_replies_total{job="b",listener="ingest",status="200"}'
        values: 0+90x20
    alert_rule_test:
      - { eval_time: 9m, alertname: BidtallyRequestsRefused, exp_alerts: [] }
      - eval_time: 15m
        alertname: BidtallyRequestsRefused
        exp_alerts:
          - exp_labels: { severity: warning, job: a, stream: small }
            exp_annotations:
              summary: "Stream small refuses over 1% of its requests, and `bidtally status` says why"
          - exp_labels: { severity: warning, job: b, stream: batches }
            exp_annotations:
              summary: "Stream batches refuses over 1% of its requests, and `bidtally status` says why"

  - name: a wrong pixel URL is an alarm, and one typing error, a scanner or a favicon is none
    interval: 1m
    input_series:
      - series: 'bidtally_requests_misdirected_total{job="wrong",cause="unknown_stream"}'
        values: 0+1x20
      - series: 'bidtally_requests_misdirected_total{job="wrong",cause="unknown_route"}'
        values: 0+500x20
      - series: 'bidtally_replies_total{job="wrong",listener="ingest",status="200"}'
        values: 0+9499x20
      - series: 'bidtally_replies_total{job="wrong",listener="ingest",status="404"}'
        values: 0+501x20
      - series: 'bidtally_requests_misdirected_total{job="right",cause="unknown_stream"}'
        values: 0 0 1x18
      - series: 'bidtally_requests_misdirected_total{job="right",cause="unknown_route"}'
        values: 0+5x20
      - series: 'bidtally_replies_total{job="right",listener="ingest",status="200"}'
        values: 0+1000x20
      - series: 'bidtally_replies_total{job="right",listener="ingest",status="404"}'
        values: 0+500x20
    alert_rule_test:
      - { eval_time: 9m, alertname: BidtallyUnknownStream, exp_alerts: [] }
      - eval_time: 15m
        alertname: BidtallyUnknownStream
        exp_alerts:
          - exp_labels: { severity: warning, job: wrong }
            exp_annotations:
              summary: "Requests keep coming for a stream that the config lacks, and `bidtally status` names it"
      - { eval_time: 9m, alertname: BidtallyUnknownRoute, exp_alerts: [] }
      - eval_time: 15m
        alertname: BidtallyUnknownRoute
        exp_alerts:
          - exp_labels: { severity: warning, job: wrong }
            exp_annotations:
              summary: "5% of ingest requests have a wrong or unreadable URL"

  - name: a disk is low under a tenth
    interval: 1m
    input_series:
      - series: 'bidtally_disk_free_bytes{instance="a"}'
        values: 10x9 5x9 50x5
      - series: 'bidtally_disk_total_bytes{instance="a"}'
        values: 100x25
    alert_rule_test:
      - { eval_time: 9m, alertname: BidtallyDiskLow, exp_alerts: [] }
      - eval_time: 16m
        alertname: BidtallyDiskLow
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: "The data folder's disk has 5% free"
      - { eval_time: 21m, alertname: BidtallyDiskLow, exp_alerts: [] }

  - name: a data folder keeps failing
    interval: 1m
    input_series:
      - series: 'bidtally_storage_errors{instance="a"}'
        values: 0 1 0 2x3 0x3
    alert_rule_test:
      - { eval_time: 1m, alertname: BidtallyStorageFailing, exp_alerts: [] }
      - eval_time: 5m
        alertname: BidtallyStorageFailing
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: "The data folder is failing, and `bidtally status` says why"
      - { eval_time: 8m, alertname: BidtallyStorageFailing, exp_alerts: [] }

  - name: a reload was refused
    interval: 1m
    input_series:
      - series: 'bidtally_reload_failing{instance="a"}'
        values: 0 1 0 1x6 0x3
    alert_rule_test:
      - { eval_time: 1m, alertname: BidtallyReloadRefused, exp_alerts: [] }
      - eval_time: 9m
        alertname: BidtallyReloadRefused
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: "The server runs an older config than its file, and the log says why"

  - name: an edge cannot send
    interval: 1m
    input_series:
      - series: 'bidtally_edge_unsent_seconds{instance="a"}'
        values: 0+60x9 0x5
      - series: 'bidtally_edge_unsent_seconds{instance="b"}'
        values: 3x15
    alert_rule_test:
      - { eval_time: 5m, alertname: BidtallyEdgeBacklog, exp_alerts: [] }
      - eval_time: 7m
        alertname: BidtallyEdgeBacklog
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: "This edge has counts 7m 0s old that Kafka lacks"
      - { eval_time: 11m, alertname: BidtallyEdgeBacklog, exp_alerts: [] }

  - name: an edge's lost folder is an alert until it is acknowledged
    interval: 1m
    input_series:
      - series: 'bidtally_cluster_losses{job="bidtally", instance="a"}'
        values: 0 1x60 0x5
      - series: 'bidtally_cluster_losses{job="bidtally", instance="b"}'
        values: 0 1x60 0x5
    alert_rule_test:
      - { eval_time: 0m, alertname: BidtallyEdgeDataLost, exp_alerts: [] }
      - eval_time: 60m
        alertname: BidtallyEdgeDataLost
        exp_alerts:
          - exp_labels: { severity: critical, job: bidtally }
            exp_annotations:
              summary: "Edges have lost a data folder, and `bidtally status` names them: 1"
      - { eval_time: 63m, alertname: BidtallyEdgeDataLost, exp_alerts: [] }

  - name: events that a sink has lost are an alert until the loss is accepted
    interval: 1m
    input_series:
      - series: 'bidtally_sink_lost_events{job="bidtally", instance="a", sink="rows"}'
        values: 0 5x60 0x5
    alert_rule_test:
      - { eval_time: 0m, alertname: BidtallySinkLostEvents, exp_alerts: [] }
      - eval_time: 60m
        alertname: BidtallySinkLostEvents
        exp_alerts:
          - exp_labels: { severity: critical, job: bidtally, instance: a, sink: rows }
            exp_annotations:
              summary: "Sink rows has lost booked events, up to 5 of them"
      - { eval_time: 63m, alertname: BidtallySinkLostEvents, exp_alerts: [] }

  - name: events for expired windows are an alert for an hour
    interval: 1m
    input_series:
      - series: 'bidtally_rollup_expired_events_total{job="prod", rollup="sites"}'
        values: 3x10 7x80
    alert_rule_test:
      - { eval_time: 10m, alertname: BidtallyEventsSetAside, exp_alerts: [] }
      - eval_time: 15m
        alertname: BidtallyEventsSetAside
        exp_alerts:
          - exp_labels: { severity: warning, job: prod }
            exp_annotations:
              summary: "Events came for expired windows in the last hour, and the log names their rollups"
      - { eval_time: 80m, alertname: BidtallyEventsSetAside, exp_alerts: [] }

  - name: a partition that catches up after a handover has no backlog
    interval: 1m
    input_series:
      - series: 'bidtally_partition_lag_messages{partition="totals-000"}'
        values: 9000 4000 10 5000x7 0x5
    alert_rule_test:
      - { eval_time: 1m, alertname: BidtallyPartitionBacklog, exp_alerts: [] }
      - eval_time: 9m
        alertname: BidtallyPartitionBacklog
        exp_alerts:
          - exp_labels: { severity: warning, partition: totals-000 }
            exp_annotations:
              summary: "Partition totals-000 has 5000 messages yet to take"
      - { eval_time: 12m, alertname: BidtallyPartitionBacklog, exp_alerts: [] }

  - name: unowned partitions are one alert for the cluster, and a handover is none
    interval: 1m
    input_series:
      - series: 'bidtally_cluster_partitions_unowned{job="prod",instance="a"}'
        values: 0 4 0 4x4 0x3
      - series: 'bidtally_cluster_partitions_unowned{job="prod",instance="b"}'
        values: 0 4 0 4x4 0x3
    alert_rule_test:
      - { eval_time: 1m, alertname: BidtallyPartitionsUnowned, exp_alerts: [] }
      - eval_time: 6m
        alertname: BidtallyPartitionsUnowned
        exp_alerts:
          - exp_labels: { severity: critical, job: prod }
            exp_annotations:
              summary: "No merger owns 4 of the partitions"
      - { eval_time: 9m, alertname: BidtallyPartitionsUnowned, exp_alerts: [] }

  - name: a partition may take a while to load
    interval: 1m
    input_series:
      - series: 'bidtally_partition_serving{partition="totals-000"}'
        values: 0 0 0 1 0x7 1x5
    alert_rule_test:
      - { eval_time: 2m, alertname: BidtallyPartitionNotServing, exp_alerts: [] }
      - eval_time: 10m
        alertname: BidtallyPartitionNotServing
        exp_alerts:
          - exp_labels: { severity: critical, partition: totals-000 }
            exp_annotations:
              summary: "Partition totals-000 has an owner, and is not serving"
      - { eval_time: 13m, alertname: BidtallyPartitionNotServing, exp_alerts: [] }

  - name: overspend in two shards is one alert, which ends with the trouble
    interval: 1m
    input_series:
      - series: 'bidtally_ledger_campaigns_overspent{job="prod",partition="ledger-000"}'
        values: 0 0 1x8 0x5
      - series: 'bidtally_ledger_campaigns_overspent{job="prod",partition="ledger-001"}'
        values: 0 0 2x8 0x5
    alert_rule_test:
      - { eval_time: 4m, alertname: BidtallyOverspend, exp_alerts: [] }
      - eval_time: 9m
        alertname: BidtallyOverspend
        exp_alerts:
          - exp_labels: { severity: warning, job: prod }
            exp_annotations:
              summary: "Campaigns are over 1% past a budget, and `bidtally status` names some of the 3"
      - { eval_time: 13m, alertname: BidtallyOverspend, exp_alerts: [] }

  - name: a balance is below zero until a deposit comes
    interval: 1m
    input_series:
      - series: 'bidtally_ledger_accounts_below_zero{job="prod"}'
        values: 0 1 0 2x7 0x5
    alert_rule_test:
      - { eval_time: 1m, alertname: BidtallyBalanceBelowZero, exp_alerts: [] }
      - eval_time: 9m
        alertname: BidtallyBalanceBelowZero
        exp_alerts:
          - exp_labels: { severity: warning, job: prod }
            exp_annotations:
              summary: "Prepaid accounts are below zero, and `bidtally status` names some of the 2"
      - { eval_time: 13m, alertname: BidtallyBalanceBelowZero, exp_alerts: [] }

  - name: events may come a little before their campaign
    interval: 1m
    input_series:
      - series: 'bidtally_ledger_waiting_events{job="prod"}'
        values: 40x4 0 700x20 0x5
    alert_rule_test:
      - { eval_time: 4m, alertname: BidtallyEventsWaiting, exp_alerts: [] }
      - eval_time: 24m
        alertname: BidtallyEventsWaiting
        exp_alerts:
          - exp_labels: { severity: warning, job: prod }
            exp_annotations:
              summary: "Events wait for a campaign or a rate, and are not billed: 700"
      - { eval_time: 29m, alertname: BidtallyEventsWaiting, exp_alerts: [] }

  - name: old expiries are no news when a shard moves to another owner
    interval: 1m
    input_series:
      - series: 'bidtally_ledger_expired_events_total{job="prod",instance="a",partition="ledger-000"}'
        values: 50x5 stale
      - series: 'bidtally_ledger_expired_events_total{job="prod",instance="b",partition="ledger-000"}'
        values: _x6 50x5 80x80
    alert_rule_test:
      - { eval_time: 10m, alertname: BidtallyEventsExpired, exp_alerts: [] }
      - eval_time: 15m
        alertname: BidtallyEventsExpired
        exp_alerts:
          - exp_labels: { severity: warning, job: prod }
            exp_annotations:
              summary: "Waiting events expired in the last hour, and will never be billed"
      - { eval_time: 80m, alertname: BidtallyEventsExpired, exp_alerts: [] }

  - name: a joined row that is not booked is news for an hour
    interval: 1m
    input_series:
      - series: 'bidtally_join_unbooked_total{job="prod",stream="billed"}'
        values: 5x10 6x80
    alert_rule_test:
      - { eval_time: 10m, alertname: BidtallyJoinedRowsUnbooked, exp_alerts: [] }
      - eval_time: 15m
        alertname: BidtallyJoinedRowsUnbooked
        exp_alerts:
          - exp_labels: { severity: warning, job: prod, stream: billed }
            exp_annotations:
              summary: "Rows of billed were not booked in the last hour, and `bidtally status` says why"
      - { eval_time: 80m, alertname: BidtallyJoinedRowsUnbooked, exp_alerts: [] }

  - name: a price may come some minutes after its impression
    interval: 1m
    input_series:
      - series: 'bidtally_ledger_campaigns_unpriced{job="prod"}'
        values: 1x4 0 2x20 0x5
    alert_rule_test:
      - { eval_time: 4m, alertname: BidtallyImpressionsUnpriced, exp_alerts: [] }
      - eval_time: 24m
        alertname: BidtallyImpressionsUnpriced
        exp_alerts:
          - exp_labels: { severity: warning, job: prod }
            exp_annotations:
              summary: "Campaigns lack over 1% of their prices, and `bidtally status` names some of the 2"
      - { eval_time: 29m, alertname: BidtallyImpressionsUnpriced, exp_alerts: [] }

  - name: a dispute stands until it is settled
    interval: 1m
    input_series:
      - series: 'bidtally_ledger_disputed_impressions{job="prod"}'
        values: 0 0 4x8 0x5
    alert_rule_test:
      - { eval_time: 1m, alertname: BidtallyPricesDisputed, exp_alerts: [] }
      - eval_time: 9m
        alertname: BidtallyPricesDisputed
        exp_alerts:
          - exp_labels: { severity: warning, job: prod }
            exp_annotations:
              summary: "Disputed prices wait to be settled: 4"
      - { eval_time: 13m, alertname: BidtallyPricesDisputed, exp_alerts: [] }

  - name: refusals for money are no failure, and lasting refusals for faults are
    interval: 1m
    input_series:
      - series: 'bidtally_ledger_decisions_total{job="prod",reason="allowed"}'
        values: 0+300x60
      - series: 'bidtally_ledger_decisions_total{job="prod",reason="daily_budget"}'
        values: 0+600x60
      - series: 'bidtally_ledger_decisions_total{job="prod",reason="unavailable"}'
        values: 0x19 0+100x20 2000x19
    alert_rule_test:
      - { eval_time: 18m, alertname: BidtallyDecisionsFailing, exp_alerts: [] }
      - eval_time: 38m
        alertname: BidtallyDecisionsFailing
        exp_alerts:
          - exp_labels: { severity: critical, job: prod, reason: unavailable }
            exp_annotations:
              summary: "Bidders get `unavailable` for 10% of their candidates"
      - { eval_time: 50m, alertname: BidtallyDecisionsFailing, exp_alerts: [] }
