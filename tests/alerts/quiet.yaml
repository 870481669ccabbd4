# No alert fires at any time in these hours.
rule_files: [../../examples/operator/alerts.yaml]
tests:
  - name: a healthy replica, whose quiet watch reconnects every ten minutes
    interval: 1m
    input_series:
      - series: deltafifo_store_sources{store="Shop.example.com"}
        values: 1x60
      - series: deltafifo_store_last_contact_age_seconds{store="Shop.example.com"}
        values: 0+60x10 0+60x10 0+60x10 0+60x10 0+60x10 0+60x5
      - series: deltafifo_store_disconnected_sources{store="Shop.example.com"}
        values: 0x60
      - series: deltafifo_store_consecutive_failures{store="Shop.example.com"}
        values: 0x60
      - series: deltafifo_store_refused_objects{store="Shop.example.com"}
        values: 0x60
      - series: deltafifo_vacant_shards{name="shop-operator"}
        values: 0x60
      - series: deltafifo_election_trouble{name="shop-operator", cause="layout"}
        values: 0x60
      - series: deltafifo_election_trouble{name="shop-operator", cause="permission"}
        values: 0x60
      - series: rest_client_requests_total{code="200"}
        values: 0+30x60
      - series: workqueue_longest_running_processor_seconds{name="shops", controller="shops"}
        values: 2x60
      - series: deltafifo_parked{name="shops", controller="shops"}
        values: 0x60
      - series: deltafifo_long_waiting_keys{controller="shops"}
        values: 0x60
      - series: deltafifo_lost_clean_ups_total{name="shops"}
        values: 0x60
    promql_expr_test: &nothing_fired
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 1h
        exp_samples: []

  - name: an optional controller whose CRD is missing
    interval: 1m
    input_series:
      - series: deltafifo_store_sources{store="Voucher.example.com"}
        values: 1x60
      - series: deltafifo_store_absent_sources{store="Voucher.example.com"}
        values: 1x60
      - series: deltafifo_store_disconnected_sources{store="Voucher.example.com"}
        values: 0x60
      - series: deltafifo_store_consecutive_failures{store="Voucher.example.com"}
        values: 0x60
      - series: deltafifo_store_last_contact_age_seconds{store="Voucher.example.com"}
        values: 0x60
      - series: rest_client_requests_total{code="404"}
        values: 0+2x60
    promql_expr_test: *nothing_fired

  - name: a restart of the API server, a failover and a rollout
    interval: 1m
    input_series:
      - series: deltafifo_store_sources{store="Shop.example.com"}
        values: 1x60
      - series: deltafifo_store_disconnected_sources{store="Shop.example.com"}
        values: 0x9 1 1 0x48
      - series: deltafifo_store_consecutive_failures{store="Shop.example.com"}
        values: 0x9 4 7 0x48
      - series: rest_client_requests_total{code="403"}
        values: 1x9 3x50
      - series: deltafifo_long_waiting_keys{controller="shops"}
        values: 0x9 5 5 0x48
      - series: deltafifo_vacant_shards{name="shop-operator"}
        values: 0x9 2 0x49
      - series: deltafifo_election_trouble{name="shop-operator", cause="layout"}
        values: 0x9 1x9 0x40
    promql_expr_test: *nothing_fired

  - name: a Go program with metrics of the same names
    interval: 1m
    input_series:
      - series: deltafifo_store_sources{job="ours", store="Shop.example.com"}
        values: 1x60
      - series: rest_client_requests_total{job="theirs", code="403"}
        values: 0+5x60
      - series: workqueue_longest_running_processor_seconds{job="theirs"}
        values: 0+60x60
    promql_expr_test: *nothing_fired
