# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: down fires only when no replica answers
    interval: 1m
    input_series:
      - {series: 'up{job="ebs-janitor",instance="a"}', values: 0x60}
      - {series: 'up{job="ebs-janitor",instance="b"}', values: 1x29 0x30}
      - {series: 'up{job="other",instance="c"}', values: 1x60}
    alert_rule_test:
      - {alertname: EbsJanitorDown, eval_time: 40m}
      - alertname: EbsJanitorDown
        eval_time: 46m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No janitor answers Prometheus, so none of the other alerts can fire."}

  - name: one blind replica fires and a short outage does not
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_ready{instance="a"}', values: 0x40}
      - {series: 'ebs_janitor_ready{instance="b"}', values: 1x9 0x10 1x20}
    alert_rule_test:
      - alertname: EbsJanitorBlind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The janitor on a cannot read Kubernetes or EC2, or write its journal."}
      - alertname: EbsJanitorBlind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The janitor on a cannot read Kubernetes or EC2, or write its journal."}

  - name: a replica that is mostly not ready fires and one that is mostly ready does not
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_ready{instance="a"}', values: 0x3 1 0x3 1 0x3 1 0x3 1 0x3 1}
      - {series: 'ebs_janitor_ready{instance="b"}', values: 1x3 0 1x3 0 1x3 0 1x3 0 1x3 0}
    alert_rule_test:
      - alertname: EbsJanitorBlind
        eval_time: 24m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The janitor on a cannot read Kubernetes or EC2, or write its journal."}

  - name: a leader or a dry run that stops observing is stalled, even between terms
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_last_observation_timestamp_seconds{instance="a"}', values: 60x60}
      - {series: 'ebs_janitor_interval_seconds{instance="a"}', values: 300x60}
      - {series: 'ebs_janitor_leader{instance="a"}', values: 1x19 0x2 1x19 0x2 1x14}
      - {series: 'ebs_janitor_last_observation_timestamp_seconds{instance="b"}', values: 60x60}
      - {series: 'ebs_janitor_interval_seconds{instance="b"}', values: 300x60}
      - {series: 'ebs_janitor_leader{instance="b"}', values: 0x60}
      - {series: 'ebs_janitor_dry_run{instance="b"}', values: 1x60}
    alert_rule_test:
      - {alertname: EbsJanitorStalled, eval_time: 40m}
      - alertname: EbsJanitorStalled
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The janitor on a is alive, but has done no work for half an hour."}
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "The janitor on b is alive, but has done no work for half an hour."}

  - name: an idle leader with an interval of an hour is not stalled, nor is its standby
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_last_observation_timestamp_seconds{instance="a"}', values: 1x59 3600x59 7200x59}
      - {series: 'ebs_janitor_interval_seconds{instance="a"}', values: 3600x180}
      - {series: 'ebs_janitor_leader{instance="a"}', values: 1x180}
      - {series: 'ebs_janitor_due_volumes{instance="a"}', values: 0x180}
      - {series: 'ebs_janitor_last_observation_timestamp_seconds{instance="b"}', values: 0x180}
      - {series: 'ebs_janitor_interval_seconds{instance="b"}', values: 300x180}
      - {series: 'ebs_janitor_leader{instance="b"}', values: 0x180}
      - {series: 'ebs_janitor_dry_run{instance="b"}', values: 0x180}
      - {series: 'ebs_janitor_due_volumes{instance="b"}', values: 0x180}
    alert_rule_test:
      - {alertname: EbsJanitorStalled, eval_time: 59m}
      - {alertname: EbsJanitorStalled, eval_time: 119m}
      - {alertname: EbsJanitorStalled, eval_time: 179m}

  - name: a failover stalls neither the old leader nor the new one
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_last_observation_timestamp_seconds{instance="a"}', values: 0+60x19 1140x70}
      - {series: 'ebs_janitor_interval_seconds{instance="a"}', values: 300x90}
      - {series: 'ebs_janitor_leader{instance="a"}', values: 1x19 0x70}
      - {series: 'ebs_janitor_last_observation_timestamp_seconds{instance="b"}', values: 0x22 1380+60x67}
      - {series: 'ebs_janitor_interval_seconds{instance="b"}', values: 300x90}
      - {series: 'ebs_janitor_leader{instance="b"}', values: 0x19 1x70}
    alert_rule_test:
      - {alertname: EbsJanitorStalled, eval_time: 22m}
      - {alertname: EbsJanitorStalled, eval_time: 55m}
      - {alertname: EbsJanitorStalled, eval_time: 90m}

  - name: due volumes are stalled if no step is done, or none ever was
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_due_volumes{instance="a"}', values: 3x19 0 3x39}
      - {series: 'ebs_janitor_due_volumes{instance="b"}', values: 3x60}
      - {series: 'ebs_janitor_steps_total{instance="b",step="mark",outcome="done"}', values: 3x60}
      - {series: 'ebs_janitor_steps_total{instance="b",step="snapshot",outcome="postponed"}', values: 0+5x60}
    alert_rule_test:
      - {alertname: EbsJanitorStalled, eval_time: 29m}
      - alertname: EbsJanitorStalled
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The janitor on a is alive, but has done no work for half an hour."}
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "The janitor on b is alive, but has done no work for half an hour."}

  - name: a backlog is not stalled while steps are done, even the first of their kind
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_due_volumes{instance="a"}', values: 500x60}
      - {series: 'ebs_janitor_steps_total{instance="a",step="delete",outcome="done"}', values: 0+2x60}
      - {series: 'ebs_janitor_due_volumes{instance="b"}', values: 1x60}
      - {series: 'ebs_janitor_steps_total{instance="b",step="snapshot",outcome="done"}', values: _x20 1x40}
    alert_rule_test:
      - {alertname: EbsJanitorStalled, eval_time: 31m}
      - {alertname: EbsJanitorStalled, eval_time: 50m}

  - name: a pause is no stall
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_paused{instance="a"}', values: 0x4 1x85}
      - {series: 'ebs_janitor_due_volumes{instance="a"}', values: 3x4 0x85}
      - {series: 'ebs_janitor_last_observation_timestamp_seconds{instance="a"}', values: 0+60x90}
      - {series: 'ebs_janitor_interval_seconds{instance="a"}', values: 300x90}
      - {series: 'ebs_janitor_leader{instance="a"}', values: 1x90}
    alert_rule_test:
      - {alertname: EbsJanitorStalled, eval_time: 35m}
      - {alertname: EbsJanitorStalled, eval_time: 90m}

  - name: no leader ignores a failover and fires on a long vacancy
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_leader{instance="a"}', values: 1x4 0x55}
      - {series: 'ebs_janitor_leader{instance="b"}', values: 0x6 1x22 0x30}
      - {series: 'ebs_janitor_dry_run{instance="a"}', values: 0x60}
      - {series: 'ebs_janitor_dry_run{instance="b"}', values: 0x60}
    alert_rule_test:
      - {alertname: EbsJanitorNoLeader, eval_time: 6m}
      - {alertname: EbsJanitorNoLeader, eval_time: 25m}
      - alertname: EbsJanitorNoLeader
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No janitor holds the Lease, so nothing is being cleared."}

  - name: a dry run needs no leader
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_leader{instance="a"}', values: 0x60}
      - {series: 'ebs_janitor_dry_run{instance="a"}', values: 1x60}
    alert_rule_test:
      - {alertname: EbsJanitorNoLeader, eval_time: 1h}

  - name: a failed volume keeps firing across a failover
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_failed_volumes{instance="a"}', values: 0x19 2x9 stale}
      - {series: 'ebs_janitor_failed_volumes{instance="b"}', values: _x30 2x10}
    alert_rule_test:
      - {alertname: EbsJanitorVolumeFailed, eval_time: 19m}
      - alertname: EbsJanitorVolumeFailed
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Volumes that the janitor failed to clear: 2."}

  - name: a step that keeps failing fires, and one that failed once does not
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_steps_total{step="remember-retained", outcome="failed"}', values: 1x29 2x29 3x29 4x29 5x29 6x29 7x29}
      - {series: 'ebs_janitor_steps_total{step="detach", outcome="failed"}', values: 0x29 1x179}
    alert_rule_test:
      - alertname: EbsJanitorStepFailing
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning, step: remember-retained}
            exp_annotations: {summary: The step remember-retained keeps failing.}

  - name: only holds that are old and not deliberate fire
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_oldest_hold_age_seconds{reason="old"}', values: 604860+60x70}
      - {series: 'ebs_janitor_oldest_hold_age_seconds{reason="young"}', values: 518400+60x70}
      - {series: 'ebs_janitor_oldest_hold_age_seconds{reason="keep"}', values: 9000000+60x70}
      - {series: 'ebs_janitor_oldest_hold_age_seconds{reason="protected"}', values: 9000000+60x70}
    alert_rule_test:
      - alertname: EbsJanitorHoldTooOld
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info, reason: old}
            exp_annotations: {summary: An orphan has been held by old for over a week.}

  - name: lasting throttling fires and a burst does not
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_aws_throttles_total{action="DeleteVolume"}', values: 0+3x40}
      - {series: 'ebs_janitor_aws_throttles_total{action="DetachVolume"}', values: 0+50x5 250x34}
    alert_rule_test:
      - alertname: EbsJanitorThrottled
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, action: DeleteVolume}
            exp_annotations: {summary: EC2 has been throttling DeleteVolume for half an hour.}

  - name: a pause fires after a day and until it is lifted
    interval: 5m
    input_series:
      - {series: 'ebs_janitor_paused{instance="a"}', values: 1x311 0x24}
      - {series: 'ebs_janitor_paused_since_timestamp_seconds{instance="a"}', values: 60x311 0x24}
    alert_rule_test:
      - {alertname: EbsJanitorPausedTooLong, eval_time: 23h}
      - alertname: EbsJanitorPausedTooLong
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The janitor has been paused for over a day.}
      - {alertname: EbsJanitorPausedTooLong, eval_time: 27h}

  - name: a mismatch fires once it outlasts a rollout
    interval: 1m
    input_series:
      - {series: 'ebs_janitor_config_mismatch{instance="a"}', values: 0x70}
      - {series: 'ebs_janitor_config_mismatch{instance="b"}', values: 1x70}
    alert_rule_test:
      - {alertname: EbsJanitorConfigMismatch, eval_time: 30m}
      - alertname: EbsJanitorConfigMismatch
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: The standby on b is configured differently from the leader.}

  - name: a sound cluster does not hide one that is down, gone or has no leader
    interval: 1m
    input_series:
      - {series: 'up{job="ebs-janitor",cluster="sound",instance="a"}', values: 1x60}
      - {series: 'up{job="ebs-janitor",cluster="down",instance="b"}', values: 0x60}
      - {series: 'up{job="ebs-janitor",cluster="gone",instance="c"}', values: 1x10 stale}
      - {series: 'ebs_janitor_leader{cluster="sound"}', values: 1x60}
      - {series: 'ebs_janitor_dry_run{cluster="sound"}', values: 0x60}
      - {series: 'ebs_janitor_leader{cluster="leaderless"}', values: 0x60}
      - {series: 'ebs_janitor_dry_run{cluster="leaderless"}', values: 0x60}
      - {series: 'ebs_janitor_leader{cluster="auditing"}', values: 0x60}
      - {series: 'ebs_janitor_dry_run{cluster="auditing"}', values: 1x60}
    alert_rule_test:
      - alertname: EbsJanitorDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: down}
            exp_annotations: &down {summary: "No janitor answers Prometheus, so none of the other alerts can fire."}
          - exp_labels: {severity: warning, cluster: gone}
            exp_annotations: *down
      - alertname: EbsJanitorNoLeader
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: leaderless}
            exp_annotations: {summary: "No janitor holds the Lease, so nothing is being cleared."}
