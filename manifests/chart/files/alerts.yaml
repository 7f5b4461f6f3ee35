# docs/guides/alerts.md says what to do about each. Only the leader reports on the cluster, so `max` gives its
# view, whichever replica it is.
groups:
  - name: green-scheduler
    rules:
      - alert: GreenSchedulerDown
        expr: absent(green_scheduler_leading == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of green-scheduler leads.
          description: >-
            Its pods get no nodes, and its scheduling gates stay on. Read the replicas' logs.
            `kubectl green release -A` starts the waiting pods without them.

      - alert: GreenSchedulerStuck
        # A restart or a rescue ends the term, so the gauge rests at 0 until the next leader is stuck too.
        expr: max(max_over_time(green_scheduler_stuck[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The leader of green-scheduler can schedule for nobody.
          description: >-
            `kubectl green doctor` says why. The rescue starts overdue pods meanwhile, if it can bind.

      - alert: GreenBindingsFailing
        expr: >-
          sum(rate(green_scheduler_decisions_total{result="SchedulerError"}[5m])) > 0
          or max(green_scheduler_held_pods{reason="SchedulerError"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Bindings or their volumes keep failing.
          description: The FailedScheduling event of each such pod quotes the cause.

      - alert: GreenPodsOverdue
        expr: max(green_scheduler_overdue_pods) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Deferred pods are late.
          description: >-
            {{ $value }} pod(s) have no node although their latest start is past.
            `kubectl green explain POD` says what each lacks.

      - alert: GreenPodsUnsupported
        expr: max(green_scheduler_held_pods{reason="Unsupported"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods ask for something that green-scheduler cannot honour.
          description: >-
            {{ $value }} pod(s) have the status Unsupported, and will never start.
            Give their workloads to the default scheduler.

      - alert: GreenWorkloadsOverdue
        expr: max by (held_by) (green_scheduler_kueue_overdue_workloads) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Kueue's Workloads wait for green-scheduler in vain.
          description: >-
            {{ $value }} Workload(s) should have passed the {{ $labels.held_by }} by now.
            `kubectl green doctor` names them, and says why.

      - alert: GreenKueueUnreadable
        expr: max by (state) (green_scheduler_kueue_state{state=~"OtherVersion|Failing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The scheduler cannot read Kueue's objects.
          description: >-
            Its Workloads are neither planned nor dispatched, and those that are gated may stay so.
            The leader's log says why.

      - alert: GreenWritesFailing
        # Without honorLabels, Prometheus renames the tenant's namespace to exported_namespace.
        expr: >-
          max by (namespace, cause) (
          label_replace(green_scheduler_writes_failing, "namespace", "$1", "exported_namespace", "(.+)")
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The scheduler's writes to one namespace are refused or hang.
          description: >-
            `kubectl green doctor -n {{ $labels.namespace }}` quotes the webhook or the policy.
            Other namespaces are not affected.

      - alert: GreenWritesDropped
        expr: sum by (lane) (rate(green_scheduler_writes_dropped_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The scheduler keeps losing writes to the API server.
          description: Its {{ $labels.lane }} are refused, or come faster than they can be written. Read the leader's log.

      - alert: GreenSchedulerDefect
        # The second half is for the first defect of a kind, whose series has no earlier value.
        expr: >-
          sum by (where) (increase(green_scheduler_defects_total[1h])) > 0
          or sum by (where) (green_scheduler_defects_total unless green_scheduler_defects_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: The scheduler survived an exception.
          description: Its log has the traceback, and names the object. Please report it.

      - alert: GreenZoneNotReady
        expr: max by (zone) (green_scheduler_zone_ready) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A GridZone gets no current data.
          description: >-
            Once the last good data of {{ $labels.zone }} runs out, no pod waits for it and its carbon is not counted.
            `kubectl get gridzone {{ $labels.zone }} -o wide` says why.

      - alert: GreenPricesMissing
        expr: max by (kind, name) (green_scheduler_priced) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A source of prices gives no current data.
          description: >-
            Costs may be incomplete, since the prices of the {{ $labels.kind }} {{ $labels.name }} are missing.
            `kubectl green doctor` says why.
      - alert: GreenScalerNotReady
        # Without honorLabels, Prometheus renames the scaler's namespace to exported_namespace.
        expr: >-
          max by (namespace, scaler) (
          label_replace(green_scheduler_scaler_ready, "namespace", "$1", "exported_namespace", "(.+)")
          ) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A CarbonAwareScaler cannot do what it was asked.
          description: >-
            `kubectl describe carbonawarescaler {{ $labels.scaler }} -n {{ $labels.namespace }}` says why.

      - alert: GreenNodeNotBack
        expr: max by (pool, node) (green_scheduler_pool_node_problem{reason="NotBack"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node that was switched off has not come back.
          description: >-
            {{ $labels.node }} was switched on, and is not Ready after twice its bootTime. Look at its console.
            Another node is woken in its place, if the pool has one.

      - alert: GreenBmcFailing
        # The problem clears for a moment whenever the node is tried again, or the leader changes.
        expr: >-
          max by (pool, node) (
          max_over_time(green_scheduler_pool_node_problem{reason=~"PowerFailed|StayedOn"}[5m])
          ) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: A node's power cannot be controlled.
          description: >-
            {{ $labels.node }} cannot be switched off, or if it is off, it cannot be woken.
            `kubectl green consolidate` quotes the error.

      - alert: GreenPoolNotReady
        # The two alerts above name the node, so they stand in for this one.
        expr: >-
          max by (pool) (green_scheduler_pool_ready) == 0
          unless on (pool) green_scheduler_pool_node_problem{reason=~"NotBack|PowerFailed|StayedOn"}
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: A ConsolidationPolicy cannot do what it was asked.
          description: >-
            `kubectl describe consolidationpolicy {{ $labels.pool }}` says why.

      - alert: GreenNodeBoundNotHeld
        # The reason may change, and the problem clears for a moment whenever the leader does.
        expr: >-
          max by (node) (
          max_over_time(green_scheduler_node_bound_state{state!~"Within|Holding|Pending|Down|Paused|Observing"}[2m])
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A node is not held within its PowerProfile's limits.
          description: >-
            {{ $labels.node }} may be hotter, or draw more, than its bound. `kubectl green status` says why.

      - alert: GreenAgentsUnreachable
        expr: max(green_scheduler_agents{state="failing"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The scheduler cannot read some node agents.
          description: >-
            {{ $value }} node(s) are ranked without readings, and their energy is estimated.
            The leader's log names them.

      - alert: GreenSensorFailing
        expr: >-
          max by (node, sensor) (
          green_agent_sensor{state="failing"}
          * on (job, instance) group_left (node) max by (job, instance, node) (green_agent_node_info)
          ) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A node's sensor is there, but cannot be read.
          description: The sensor {{ $labels.sensor }} of {{ $labels.node }} fails. The agent's log says how.

      - alert: GreenDeviceGivenTwice
        expr: >-
          sum(increase(green_scheduler_device_conflicts_total{outcome!="Avoided"}[1h])) > 0
          or sum(green_scheduler_device_conflicts_total{outcome!="Avoided"}
          unless green_scheduler_device_conflicts_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: Two schedulers have given out the same device.
          description: Two pods share a device, or one of them cannot start. Run kubectl green doctor.

      - alert: GreenGpuIdle
        # Without honorLabels, Prometheus renames the idle pod's namespace and name, and adds the scheduler's.
        # The range carries the alert through a change of leader.
        expr: >-
          max by (namespace, pod) (
          label_replace(label_replace(max_over_time(green_scheduler_idle_gpu_seconds[3m]),
          "namespace", "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)")
          ) >= 3600
        labels: {severity: info}
        annotations:
          summary: A pod holds GPUs and does not use them.
          description: >-
            {{ $labels.namespace }}/{{ $labels.pod }} has left GPUs idle for {{ $value | humanizeDuration }}. They draw
            power, and no other pod can have them. `kubectl green top pods -n {{ $labels.namespace }}` shows how many.
