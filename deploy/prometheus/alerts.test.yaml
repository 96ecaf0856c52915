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
      - {series: 'ebs_janitor_ready{instance="a"}', values: 0x20}
      - {series: 'ebs_janitor_ready{instance="b"}', values: 1x9 0x10}
    alert_rule_test:
      - alertname: EbsJanitorBlind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The janitor on a cannot read Kubernetes or EC2.}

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
