# Each alert fires on its state, and not a minute sooner than it should.
rule_files: [../../examples/operator/alerts.yaml]
tests:
  - name: a watch that is cut off
    interval: 1m
    input_series:
      - series: deltafifo_store_disconnected_sources{store="Shop.example.com"}
        values: 0x9 1x50
    alert_rule_test:
      - {alertname: WatchFailing, eval_time: 14m}
      - alertname: WatchFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, store: Shop.example.com}
            exp_annotations:
              summary: The watch of Shop.example.com fails. The log says whether to grant access, install a CRD or check the API server.

  - name: a first list that keeps failing
    interval: 1m
    input_series:
      - series: deltafifo_store_consecutive_failures{store="Shop.example.com"}
        values: 0x9 1+2x50
    alert_rule_test:
      - {alertname: WatchFailing, eval_time: 14m}
      - alertname: WatchFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, store: Shop.example.com}
            exp_annotations:
              summary: The watch of Shop.example.com fails. The log says whether to grant access, install a CRD or check the API server.

  - name: a watch that neither delivers nor reconnects
    interval: 1m
    input_series:
      - series: deltafifo_store_last_contact_age_seconds{store="Shop.example.com"}
        values: 0+60x60
    alert_rule_test:
      - {alertname: WatchSilent, eval_time: 15m}
      - alertname: WatchSilent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, store: Shop.example.com}
            exp_annotations:
              summary: The watch of Shop.example.com is silent. Check the connection to the API server, and any proxy on the way.

  - name: an object that does not decode
    interval: 1m
    input_series:
      - series: deltafifo_store_refused_objects{store="Shop.example.com"}
        values: 0x9 1x50
    alert_rule_test:
      - {alertname: ObjectRefused, eval_time: 14m}
      - alertname: ObjectRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, store: Shop.example.com}
            exp_annotations:
              summary: The store Shop.example.com refuses an object. Correct or delete the one that the log names.

  - name: a shard that nobody takes
    interval: 1m
    input_series:
      - series: deltafifo_vacant_shards{name="shop-operator"}
        values: 0x9 1x50
    alert_rule_test:
      - {alertname: ShardWithoutOwner, eval_time: 11m}
      - alertname: ShardWithoutOwner
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, name: shop-operator}
            exp_annotations:
              summary: A shard of shop-operator has no owner, so its keys do not run. See what /readyz says on each replica.

  - name: a rollout that is stuck
    interval: 1m
    input_series:
      - series: deltafifo_election_trouble{name="shop-operator", cause="layout"}
        values: 0x9 1x50
    alert_rule_test:
      - {alertname: WaitingForAnotherLayout, eval_time: 24m}
      - alertname: WaitingForAnotherLayout
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, name: shop-operator, cause: layout}
            exp_annotations:
              summary: A replica of shop-operator waits for replicas that have other shards. Finish the rollout, or undo it.

  - name: a replica that may not patch Leases
    interval: 1m
    input_series:
      - series: deltafifo_election_trouble{name="shop-operator", cause="permission"}
        values: 0x9 1x50
    alert_rule_test:
      - {alertname: ElectionForbidden, eval_time: 11m}
      - alertname: ElectionForbidden
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, name: shop-operator, cause: permission}
            exp_annotations:
              summary: A replica of shop-operator may not use its Leases. Grant the verb that its /readyz names.

  - name: a write that is forbidden at each retry
    interval: 1m
    input_series:
      - series: deltafifo_store_sources{store="Shop.example.com"}
        values: 1x60
      - series: rest_client_requests_total{code="403", method="PATCH"}
        values: 1x9 2x15 3x15 4x15
    alert_rule_test:
      - {alertname: RequestsForbidden, eval_time: 34m}
      - alertname: RequestsForbidden
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The API server keeps forbidding requests. Grant the permission that the log names.

  - name: a run that never ends
    interval: 1m
    input_series:
      - series: deltafifo_store_sources{store="Shop.example.com"}
        values: 1x60
      - series: workqueue_longest_running_processor_seconds{name="shops", controller="shops"}
        values: 0+60x60
    alert_rule_test:
      - {alertname: HandlerHung, eval_time: 10m}
      - alertname: HandlerHung
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, name: shops, controller: shops}
            exp_annotations:
              summary: A run of shops does not end. Find what the key in the log waits for, or set Controller::timeout.

  - name: a key that failed permanently
    interval: 1m
    input_series:
      - series: deltafifo_parked{name="shops", controller="shops"}
        values: 0x9 1x50
    alert_rule_test:
      - {alertname: KeyParked, eval_time: 14m}
      - alertname: KeyParked
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, name: shops, controller: shops}
            exp_annotations:
              summary: A key of shops is no longer retried. Correct the object that the log or /debug/parked names.

  - name: keys that wait for a store
    interval: 1m
    input_series:
      - series: deltafifo_long_waiting_keys{controller="shops"}
        values: 0x9 3x50
    alert_rule_test:
      - {alertname: KeysWaitLong, eval_time: 14m}
      - alertname: KeysWaitLong
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, controller: shops}
            exp_annotations:
              summary: Keys of shops wait for a store or a write. Repair the watch that the log or /debug/explain names.

  - name: a single lost clean-up
    interval: 1m
    input_series:
      - series: deltafifo_lost_clean_ups_total{name="shops"}
        values: 0x9 1x50
    alert_rule_test:
      - {alertname: CleanUpLost, eval_time: 9m}
      - alertname: CleanUpLost
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, name: shops}
            exp_annotations:
              summary: A deleted object of shops got no clean-up. Remove what it left behind; the log has the details.
