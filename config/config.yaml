# ebs-janitor's configuration, with every key at its default.
# Unknown or repeated keys, and durations without a unit (s, m, h, d), are refused.

# The NAME in kubernetes.io/cluster/NAME tags. null: from the nodes' instance tags, where
# they agree. With no name, a volume that has any cluster's tag is held as another's.
clusterName: null

# null: AWS_REGION or the AWS profile, else the nodes' region label.
region: null

# Judge and report, but write nothing to AWS or Kubernetes. Read an audit before you change this.
dryRun: true

# Between full listings. Watches find new orphans sooner.
interval: 5m

# How long a released volume, a stale attachment or a stale record must stay so before it is touched.
gracePeriod: 30m

detach:
  timeout: 6m # for a plain detach, and as long again for a forced one
  force: true # force skips flushing, and can wedge the device name until a reboot
  pollInterval: 5s # between reads of the volumes in flight

# An attached volume gets one snapshot before its detach, and an incremental one once it is free.
snapshot:
  enabled: true # without a snapshot, `ebs-janitor restore` has nothing to work from
  retention: 7d # after the deletion; the longest of this, the snapshot's own and the published ones counts

limits:
  # EC2's own limits are shared with the cluster's driver, so stay well below them.
  reads: { perSecond: 5, burst: 20 }
  writes: { perSecond: 2, burst: 5 }
  deletesPerHour: 100 # for the whole cluster, across hosts and restarts

# A volume that matches any of these is held. Names may hold * and ?; quote one that starts so.
# At most 64 KiB. The service publishes it in the cluster, and commands on every machine add it to their own.
# A --once also publishes it if its file has this key. Even an empty one replaces that of the last --once.
protect:
  namespaces: [] # such as [payments, prod-*]
  tags: {} # such as {team: payments}; "*" matches every value
  storageClasses: []

# Volumes that Kubernetes decided to delete, and could not.
released:
  action: delete # report | detach (Kubernetes then deletes) | delete
  # Become the PV's deleter once it is due, which ends the provisioner's retries. Without this, a
  # detach waits for its snapshot to complete, and Kubernetes may delete on that snapshot alone.
  # A released PV with ebs-janitor/keep on it or on its volume is taken over at once, whatever the action.
  # Run `ebs-janitor uninstall` before you remove the last janitor, and `hand-back` before a downgrade.
  takeOver: true

# Volumes that this cluster provisioned and that no PV names. A disk whose Retain PV was
# deleted before a janitor saw it looks just the same, so review these with --plan.
untracked:
  action: report # report | delete
  gracePeriod: 7d
  maxShare: 0.5 # above this share of the cluster's volumes, none is deleted

# Wanted volumes that are attached to a node that does not want them. Never deleted.
staleAttachments:
  action: report # report | detach

# VolumeAttachments that are being deleted, or whose PV or Node is gone, and that EC2 contradicts.
staleRecords:
  action: report # report | delete

# Pods past their deletion deadline on a stopped or terminated instance.
stuckPods:
  action: report # report | delete

# Claims that nothing has used for a long time. Under `delete`, the owner is warned, and then the claim
# and its volume are deleted, with a snapshot. Under `report`, an audit shows what would expire and when.
idle:
  action: report # report | delete
  # Such as [ci-*]. The annotation ebs-janitor/expire-after: DURATION on a claim or its namespace
  # also brings it in, and replaces `after`. A claim whose PV is Retain needs that annotation itself.
  namespaces: []
  after: 30d # without any use
  warning: 7d # at least, between the warning and the deletion
  retention: 30d # of the snapshot, also for `discard pvc/NAME`

# Costs come from AWS's Price List. For a region that is named here, they are instead a multiple of
# the built-in us-east-1 list prices: {eu-west-1: 1.1, "*": 1.2}.
prices: {}

leaderElection:
  # Holds the Lease and the shared state. Without this key the service uses kube-system, and
  # commands search all namespaces for the janitors' Lease.
  namespace: kube-system
  leaseDuration: 15s

# Digests of what was marked, deleted or failed.
notify:
  urlFile: null # a file that holds the webhook's URL. null: $EBS_JANITOR_WEBHOOK_URL, if set
  format: json # json | slack

# Where the service answers /healthz, /readyz and /metrics.
listen: 127.0.0.1:9750

# The journal's folder. null: $STATE_DIRECTORY, else ~/.local/state/ebs-janitor.
stateDir: null
