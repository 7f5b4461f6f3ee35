# For `promtool test rules`. The replicas are a and b. Each check lists all that fires.
rule_files: [../../manifests/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: passing faults, a change of leader and a standby raise nothing
    interval: 1m
    input_series:
      - {series: 'green_scheduler_leading{instance="a"}', values: 1x59 0x60}
      - {series: 'green_scheduler_leading{instance="b"}', values: 0x61 1x58}
      - {series: 'green_scheduler_decisions_total{result="SchedulerError"}', values: 0x9 50x110}
      - {series: 'green_scheduler_decisions_total{result="Unschedulable"}', values: 0+9x120}
      - {series: 'green_scheduler_overdue_pods{instance="a"}', values: 3x9 0x110}
      - {series: 'green_scheduler_held_pods{reason="Unschedulable"}', values: 9x120}
      - {series: 'green_scheduler_writes_dropped_total{lane="events"}', values: 0x9 900x110}
      - {series: 'green_scheduler_zone_ready{zone="de"}', values: 0x44 1x75}
      - {series: 'green_scheduler_scaler_ready{namespace="shop", scaler="web"}', values: 0x44 1x75}
      - {series: 'green_scheduler_agents{state="failing"}', values: 1x19 0x100}
      - {series: 'green_agent_node_info{job="agent", instance="c", node="n1"}', values: 1x120}
      - {series: 'green_agent_sensor{job="agent", instance="c", sensor="nvml", state="absent"}', values: 1x120}
      - {series: 'green_agent_sensor{job="agent", instance="c", sensor="ipmi", state="denied"}', values: 1x120}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}

  - name: neither replica leads
    interval: 1m
    input_series:
      - {series: 'green_scheduler_leading{instance="a"}', values: 1x4 0x10}
      - {series: 'green_scheduler_leading{instance="b"}', values: 0x15}
    promql_expr_test:
      - {expr: &firing 'sum without (alertstate, severity) (ALERTS{alertstate="firing"})', eval_time: 7m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="GreenSchedulerDown"}', value: 1}]}

  - name: every replica is gone
    interval: 1m
    input_series:
      - {series: 'green_scheduler_leading{instance="a"}', values: 1x4 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="GreenSchedulerDown"}', value: 1}]}

  - name: pods are stuck, also across a change of leader
    interval: 1m
    input_series:
      - {series: 'green_scheduler_leading{instance="a"}', values: 1x9 0x10}
      - {series: 'green_scheduler_leading{instance="b"}', values: 0x9 1x10}
      - {series: 'green_scheduler_held_pods{instance="a", reason="Unsupported"}', values: 1x9 stale}
      - {series: 'green_scheduler_held_pods{instance="b", reason="Unsupported"}', values: _x10 1x10}
      - {series: 'green_scheduler_decisions_total{instance="a", result="SchedulerError"}', values: 0+6x9 54x10}
      - {series: 'green_scheduler_decisions_total{instance="b", result="SchedulerError"}', values: _x10 6+6x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="GreenBindingsFailing"}', value: 1}
          - {labels: '{alertname="GreenPodsUnsupported"}', value: 1}

  - name: pods are late
    interval: 1m
    input_series:
      - {series: 'green_scheduler_leading{instance="a"}', values: 1x20}
      - {series: 'green_scheduler_overdue_pods{instance="a"}', values: 2x20}
      - {series: 'green_scheduler_overdue_pods{instance="b"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="GreenPodsOverdue"}', value: 1}]}

  - name: writes are lost and agents are silent
    interval: 1m
    input_series:
      - {series: green_scheduler_leading, values: 1x40}
      - {series: 'green_scheduler_writes_dropped_total{lane="events"}', values: 0+5x40}
      - {series: 'green_scheduler_agents{state="failing"}', values: 2x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 29m, exp_samples: []}
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="GreenWritesDropped", lane="events"}', value: 1}
          - {labels: '{alertname="GreenAgentsUnreachable"}', value: 1}

  - name: a zone, two scalers and a sensor are out for an hour
    interval: 1m
    input_series:
      - {series: green_scheduler_leading, values: 1x70}
      - {series: 'green_scheduler_zone_ready{zone="de"}', values: 0x70}
      - {series: 'green_scheduler_zone_ready{zone="fr"}', values: 1x70}
      - {series: 'green_scheduler_priced{kind="GridZone", name="fr"}', values: 0x70}
      - {series: 'green_scheduler_priced{kind="CarbonPolicy", name="default"}', values: 1x70}
      - {series: 'green_scheduler_scaler_ready{namespace="shop", scaler="web"}', values: 0x70}
      - {series: 'green_scheduler_scaler_ready{namespace="green-system", exported_namespace="lab", scaler="web"}', values: 0x70}
      - {series: 'green_agent_node_info{job="agent", instance="c", node="n1"}', values: 1x70}
      - {series: 'green_agent_node_info{job="agent", instance="d", node="n2"}', values: 1x70}
      - {series: 'green_agent_sensor{job="agent", instance="c", sensor="rapl", state="ok"}', values: 1x70}
      - {series: 'green_agent_sensor{job="agent", instance="d", sensor="rapl", state="failing"}', values: 1x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m, exp_samples: []}
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="GreenZoneNotReady", zone="de"}', value: 1}
          - {labels: '{alertname="GreenPricesMissing", kind="GridZone", name="fr"}', value: 1}
          - {labels: '{alertname="GreenScalerNotReady", namespace="shop", scaler="web"}', value: 1}
          - {labels: '{alertname="GreenScalerNotReady", namespace="lab", scaler="web"}', value: 1}
          - {labels: '{alertname="GreenSensorFailing", node="n2", sensor="rapl"}', value: 1}

  - name: one tenant's webhook is down, and its pods are blocked
    interval: 1m
    input_series:
      - {series: green_scheduler_leading, values: 1x20}
      - {series: green_scheduler_stuck, values: 0x20}
      - {series: 'green_scheduler_held_pods{reason="SchedulerError"}', values: 40x20}
      - {series: 'green_scheduler_writes_failing{namespace="shop", lane="bindings", cause="WebhookDown"}', values: 1x20}
      - {series: 'green_scheduler_writes_failing{namespace="shop", lane="statuses", cause="WebhookDown"}', values: 1x20}
      - {series: 'green_scheduler_writes_failing{namespace="green-system", exported_namespace="lab", lane="gates", cause="PolicyDenied"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GreenBindingsFailing"}', value: 1}
          - {labels: '{alertname="GreenWritesFailing", namespace="shop", cause="WebhookDown"}', value: 1}
          - {labels: '{alertname="GreenWritesFailing", namespace="lab", cause="PolicyDenied"}', value: 1}

  - name: each leader in turn gets stuck
    interval: 1m
    input_series:
      - {series: green_scheduler_leading, values: 1x10}
      - {series: green_scheduler_stuck, values: 1 0 1 0 1 0 1 0 1}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="GreenSchedulerStuck"}', value: 1}]}

  - name: a defect is met once, and again two hours later
    interval: 1m
    input_series:
      - {series: green_scheduler_leading, values: 1x140}
      - {series: 'green_scheduler_defects_total{where="attempt"}', values: _x10 1x120 2x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: &defect [{labels: '{alertname="GreenSchedulerDefect", where="attempt"}', value: 1}]}
      - {expr: *firing, eval_time: 80m, exp_samples: []}
      - {expr: *firing, eval_time: 135m, exp_samples: *defect}

  - name: nodes that are off on purpose, a slow boot and a BMC's short outage raise nothing
    interval: 1m
    input_series:
      - {series: green_scheduler_leading, values: 1x60}
      - {series: 'green_scheduler_pool_nodes{pool="metal", state="Off"}', values: 8x60}
      - {series: 'green_scheduler_pool_ready{pool="metal"}', values: 0x10 1x50}
      - {series: 'green_scheduler_pool_node_problem{pool="metal", node="n1", reason="NotBack"}', values: 1x3 stale}
      - {series: 'green_scheduler_pool_node_problem{pool="metal", node="n2", reason="PowerFailed"}', values: 1x10 stale}
      - {series: 'green_scheduler_pool_node_problem{pool="metal", node="n3", reason="SwitchedOn"}', values: 1x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: a node stays away, a BMC fails again at each try, and another pool has no Secret
    interval: 1m
    input_series:
      - {series: green_scheduler_leading, values: 1x30}
      - {series: 'green_scheduler_pool_ready{pool="metal"}', values: 0x30}
      - {series: 'green_scheduler_pool_ready{pool="lab"}', values: 0x30}
      - {series: 'green_scheduler_pool_node_problem{pool="metal", node="n1", reason="NotBack"}', values: 1x30}
      - {series: 'green_scheduler_pool_node_problem{pool="metal", node="n2", reason="PowerFailed"}', values: 1x9 stale 1x19}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 5m, exp_samples: [&away {labels: '{alertname="GreenNodeNotBack", pool="metal", node="n1"}', value: 1}]}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - *away
          - {labels: '{alertname="GreenBmcFailing", pool="metal", node="n2"}', value: 1}
          - {labels: '{alertname="GreenPoolNotReady", pool="lab"}', value: 1}

  - name: a notebook idles on, across a change of leader, while a job gets back to work within the hour
    interval: 1m
    input_series:
      - {series: green_scheduler_leading, values: 1x70}
      - {series: 'green_scheduler_idle_gpu_seconds{instance="a", namespace="lab", pod="notebook"}', values: 900+60x49 stale}
      - {series: 'green_scheduler_idle_gpu_seconds{instance="b", namespace="green-system", pod="b", exported_namespace="lab", exported_pod="notebook"}', values: _x51 3960+60x9 stale}
      - {series: 'green_scheduler_idle_gpu_seconds{instance="a", namespace="ml", pod="train"}', values: 900+60x40 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 44m, exp_samples: []}
      - {expr: *firing, eval_time: 45m, exp_samples: &idle [{labels: '{alertname="GreenGpuIdle", namespace="lab", pod="notebook"}', value: 1}]}
      - {expr: *firing, eval_time: 50m, exp_samples: *idle}
      - {expr: *firing, eval_time: 60m, exp_samples: *idle}
      - {expr: *firing, eval_time: 65m, exp_samples: []}

  - name: a device stays given twice, while other conflicts are avoided
    interval: 1m
    input_series:
      - {series: green_scheduler_leading, values: 1x90}
      - {series: 'green_scheduler_device_conflicts_total{outcome="Avoided"}', values: 1+1x90}
      - {series: 'green_scheduler_device_conflicts_total{outcome="Standing"}', values: _x10 1x80}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="GreenDeviceGivenTwice"}', value: 1}]}
      - {expr: *firing, eval_time: 75m, exp_samples: []}

  - name: a bound stays out of reach across a change of leader, while others hold, pause or recover
    interval: 1m
    input_series:
      - {series: green_scheduler_leading, values: 1x30}
      - {series: 'green_scheduler_node_bound_state{instance="a", node="n1", state="Unreachable"}', values: 1x9 stale}
      - {series: 'green_scheduler_node_bound_state{instance="b", node="n1", state="CannotEnforce"}', values: _x11 1x19}
      - {series: 'green_scheduler_node_bound_state{node="n2", state="Holding"}', values: 1x30}
      - {series: 'green_scheduler_node_bound_state{node="n3", state="Paused"}', values: 1x30}
      - {series: 'green_scheduler_node_bound_state{node="n4", state="NoAgent"}', values: 1x10 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="GreenNodeBoundNotHeld", node="n1"}', value: 1}]}

  - name: nobody nominates clusters for two Workloads, a gate is late for a moment, and Kueue's lists then fail
    interval: 1m
    input_series:
      - {series: green_scheduler_leading, values: 1x30}
      - {series: 'green_scheduler_kueue_overdue_workloads{held_by="Dispatch"}', values: 2x12 0x18}
      - {series: 'green_scheduler_kueue_overdue_workloads{held_by="Gate"}', values: 1x3 0x27}
      - {series: 'green_scheduler_kueue_state{state="Followed"}', values: 1x12 stale}
      - {series: 'green_scheduler_kueue_state{state="Failing"}', values: _x13 1x17}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="GreenWorkloadsOverdue", held_by="Dispatch"}', value: 1}]}
      - {expr: *firing, eval_time: 27m, exp_samples: []}
      - {expr: *firing, eval_time: 28m, exp_samples: [{labels: '{alertname="GreenKueueUnreadable", state="Failing"}', value: 1}]}
