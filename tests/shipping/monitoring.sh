# shellcheck shell=bash
# The alert rules and the dashboard. The Rust tests check their metric names against /metrics.

alerts() {
  yq '.groups[].rules[].alert' deploy/prometheus/alerts.yaml | sort
}

test_alerts_fire_when_they_should() {
  promtool check rules --lint-fatal deploy/prometheus/alerts.yaml
  promtool test rules deploy/prometheus/alerts.test.yaml
}

test_every_alert_is_seen_firing_in_a_test() {
  same "$(alerts)" "$(yq '.tests[].alert_rule_test[] | select(.exp_alerts) | .alertname' \
    deploy/prometheus/alerts.test.yaml | sort -u)"
}

test_every_alert_has_an_action_in_the_manual() {
  same "$(alerts)" "$(grep -oP '^### \KEbsJanitor\w+' docs/operations.md | sort)"
}

test_dashboard_queries_are_valid_promql() {
  jq '{groups: [{name: "dashboard", rules: [.panels[].targets[]
      | {record: "query", expr: (.expr | gsub("\\$__\\w+"; "5m"))}]}]}' \
    deploy/grafana/dashboard.json >"$SCRATCH/rules.yaml"
  promtool check rules --lint=none "$SCRATCH/rules.yaml"
}
