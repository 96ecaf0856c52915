# docs/operations.md says what to do about each alert. The rules expect the job "ebs-janitor" and,
# where one Prometheus sees several clusters, a label `cluster` on each series.
groups:
  - name: ebs-janitor
    rules:
      # A cluster whose targets have all gone fires too, for a day.
      - alert: EbsJanitorDown
        expr: |
          max by (cluster) (max_over_time(up{job="ebs-janitor"}[1d])) unless max by (cluster) (up{job="ebs-janitor"} == 1)
          or absent(sum(max_over_time(up{job="ebs-janitor"}[1d])))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No janitor answers Prometheus, so none of the other alerts can fire.

      # Any one replica, since the others can look healthy. By the average, because one that keeps
      # stepping down or restarting is ready for a moment each time.
      - alert: EbsJanitorBlind
        expr: avg_over_time(ebs_janitor_ready[10m]) < 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The janitor on {{ $labels.instance }} cannot read Kubernetes or EC2, or write its journal.

      # Either it should observe and does not, or volumes are due and no step is done. The windows
      # bridge the gaps between terms of the Lease. A series of steps first appears at 1, which
      # increase() does not count.
      - alert: EbsJanitorStalled
        expr: |
          (
            time() - ebs_janitor_last_observation_timestamp_seconds > 2 * ebs_janitor_interval_seconds
            and (max_over_time(ebs_janitor_leader[10m]) == 1 or ebs_janitor_dry_run == 1)
          ) or (
            max_over_time(ebs_janitor_due_volumes[5m]) > 0
            unless ignoring (step, outcome) (
              increase(ebs_janitor_steps_total{outcome="done"}[5m]) > 0
              or (ebs_janitor_steps_total{outcome="done"} unless ebs_janitor_steps_total offset 5m)
            )
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The janitor on {{ $labels.instance }} is alive, but has done no work for half an hour.

      # A dry run takes no Lease.
      - alert: EbsJanitorNoLeader
        expr: max by (cluster) (ebs_janitor_leader) == 0 and min by (cluster) (ebs_janitor_dry_run) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No janitor holds the Lease, so nothing is being cleared.

      - alert: EbsJanitorVolumeFailed
        expr: max by (cluster) (ebs_janitor_failed_volumes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Volumes that the janitor failed to clear: {{ $value }}."

      # A failed step is tried again at least every half hour, so one that lasts keeps this firing.
      - alert: EbsJanitorStepFailing
        expr: sum by (cluster, step) (increase(ebs_janitor_steps_total{outcome="failed"}[1h])) > 0
        for: 90m
        labels: {severity: warning}
        annotations:
          summary: The step {{ $labels.step }} keeps failing.

      - alert: EbsJanitorHoldTooOld
        expr: max by (cluster, reason) (ebs_janitor_oldest_hold_age_seconds{reason!~"keep|protected"}) > 7 * 86400
        for: 1h
        labels: {severity: info}
        annotations:
          summary: An orphan has been held by {{ $labels.reason }} for over a week.

      - alert: EbsJanitorThrottled
        expr: sum by (cluster, action) (rate(ebs_janitor_aws_throttles_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: EC2 has been throttling {{ $labels.action }} for half an hour.

      - alert: EbsJanitorPausedTooLong
        expr: time() - max by (cluster) (ebs_janitor_paused_since_timestamp_seconds and ebs_janitor_paused == 1) > 86400
        labels: {severity: warning}
        annotations:
          summary: The janitor has been paused for over a day.

      - alert: EbsJanitorConfigMismatch
        expr: ebs_janitor_config_mismatch == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The standby on {{ $labels.instance }} is configured differently from the leader.
