# Chart values that take every optional branch of the templates.
image:
  repository: registry.example/ebs-janitor
  tag: "1"
  pullSecrets: [{name: registry}]
config:
  dryRun: false
  idle: {action: delete, namespaces: ["ci-*"]}
  stuckPods: {action: delete}
  limits: {deletesPerHour: 1000000}
  protect: {namespaces: [payments], tags: {backup: "true"}}
serviceAccount:
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/ebs-janitor"}
awsCredentialsSecret: aws
awsWebIdentity: {roleArn: "arn:aws:iam::111122223333:role/ebs-janitor"}
allowRestore: true
drill: {subjects: [{kind: User, name: sre}], namespace: default}
webhookSecret: webhook
podMonitor: {enabled: true, labels: {release: monitoring}}
prometheusRule: {rules: "groups: []", labels: {release: monitoring}}
env: [{name: RUST_LOG, value: debug}]
volumes: [{name: extra, emptyDir: {}}]
volumeMounts: [{name: extra, mountPath: /extra}]
podAnnotations: {prometheus.io/scrape: "true"}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
priorityClassName: system-cluster-critical
