# Prometheus rules for each state in which an operator leaves work undone. They fit any program that
# uses deltafifo's manager. A replica that is down publishes nothing, so alert on `up` as well.
groups:
  - name: deltafifo
    rules:
      # A resource that only optional controllers need, and that is not installed, counts in neither series.
      # Failures are forgotten only once the watch has been steady, so one that keeps breaking alerts too.
      - alert: WatchFailing
        expr: deltafifo_store_disconnected_sources > 0 or deltafifo_store_consecutive_failures > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The watch of {{ $labels.store }} fails. The log says whether to grant access, install a CRD or check the API server.

      # A healthy watch reconnects every few minutes, even if nothing changes.
      - alert: WatchSilent
        expr: deltafifo_store_last_contact_age_seconds > 15 * 60
        labels: {severity: critical}
        annotations:
          summary: The watch of {{ $labels.store }} is silent. Check the connection to the API server, and any proxy on the way.

      - alert: ObjectRefused
        expr: deltafifo_store_refused_objects > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The store {{ $labels.store }} refuses an object. Correct or delete the one that the log names.

      - alert: ShardWithoutOwner
        expr: deltafifo_vacant_shards > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A shard of {{ $labels.name }} has no owner, so its keys do not run. See what /readyz says on each replica.

      # This is normal during a rollout that changes the shards.
      - alert: WaitingForAnotherLayout
        expr: deltafifo_election_trouble{cause="layout"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A replica of {{ $labels.name }} waits for replicas that have other shards. Finish the rollout, or undo it.

      - alert: ElectionForbidden
        expr: deltafifo_election_trouble{cause="permission"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A replica of {{ $labels.name }} may not use its Leases. Grant the verb that its /readyz names.

      # Go programs publish the next two metrics too. The second line of each rule leaves those programs out.
      - alert: RequestsForbidden
        expr: |
          sum without (code, method, host) (rate(rest_client_requests_total{code="403"}[20m])) > 0
            and on (job, instance) deltafifo_store_sources
        # It is longer than the range, so that a single refusal does not alert.
        for: 25m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps forbidding requests. Grant the permission that the log names.

      - alert: HandlerHung
        expr: |
          workqueue_longest_running_processor_seconds > 10 * 60
            and on (job, instance) deltafifo_store_sources
        labels: {severity: warning}
        annotations:
          summary: A run of {{ $labels.name }} does not end. Find what the key in the log waits for, or set Controller::timeout.

      - alert: KeyParked
        expr: deltafifo_parked > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A key of {{ $labels.name }} is no longer retried. Correct the object that the log or /debug/parked names.

      - alert: KeysWaitLong
        expr: deltafifo_long_waiting_keys > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Keys of {{ $labels.controller }} wait for a store or a write. Repair the watch that the log or /debug/explain names.

      - alert: CleanUpLost
        expr: increase(deltafifo_lost_clean_ups_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A deleted object of {{ $labels.name }} got no clean-up. Remove what it left behind; the log has the details.
