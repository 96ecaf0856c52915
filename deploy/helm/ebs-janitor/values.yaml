image:
  # No image is published. Build one from deploy/Containerfile, push it, and name it here.
  repository: localhost/ebs-janitor
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One leads and the rest stand by.
replicas: 2

# The janitor's configuration file: any key of config/config.yaml. The roles follow it.
config:
  # While true, the janitor is granted nothing that writes.
  dryRun: true
  # `delete` also grants the deletion of claims and of their finished pods.
  idle:
    action: report
  # `delete` also grants the deletion of pods.
  stuckPods:
    action: report
  # It holds the Lease and the shared state, whatever namespace the chart is installed in.
  leaderElection:
    namespace: kube-system
  # The kubelet probes the pod's address. On an IPv6 cluster use "[::]:9750".
  listen: 0.0.0.0:9750

# text or json
logFormat: json

serviceAccount:
  # For IRSA: {eks.amazonaws.com/role-arn: ROLE}. EKS Pod Identity needs no annotation.
  annotations: {}

# For clusters with neither: a Secret whose key `credentials` is an AWS credentials file.
awsCredentialsSecret: ""

# For ROSA, and OpenShift with STS: the role to assume, with a projected token for this audience.
awsWebIdentity:
  roleArn: ""
  audience: openshift

# Lets the service account create PVs, so that `sudo ebs-janitor restore` works on a host that has its kubeconfig.
# Whoever can create a PV can mount a node's files, so leave it off for a janitor in a pod.
allowRestore: false

# Who may run `ebs-janitor drill`. The service account never gets these roles. They allow creating, changing and
# deleting any PV, because RBAC cannot know the names of the drill's, so remove the subjects after the drill.
drill:
  # As in a RoleBinding: [{kind: User, name: NAME}] or [{kind: Group, name: NAME}]
  subjects: []
  # Where the drill may make its claim. Give the same to --namespace.
  namespace: default

# A Secret whose key `url` is the webhook to notify.
webhookSecret: ""

# Outside kube-system, a FlowSchema gives the Lease the API server's priority for leader election, so that the
# janitor's own listings cannot delay a renewal.
flowSchema: true

# These two need the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  # The text of a rules file: --set-file prometheusRule.rules=deploy/prometheus/alerts.yaml
  rules: ""
  labels: {}

# Memory grows with the cluster, so set a limit only after measuring.
resources:
  requests:
    cpu: 10m
    memory: 128Mi

env: []
volumes: []
volumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
