# ebs-janitor's configuration, with every key at its default.
# Unknown or repeated keys, and durations without a unit (s, m, h, d), are refused.

# The NAME in kubernetes.io/cluster/NAME tags. If null, it is taken from the tags of the nodes' instances, if they
# agree. If no name is known, the janitor leaves alone every volume that has any cluster's tag.
clusterName: null

# The AWS region. If null, it is taken from AWS_REGION or the AWS profile, or else from the nodes' region label.
region: null

# Judge and report, but write nothing to AWS or Kubernetes. Read an audit before you change this.
dryRun: true

# The time between full listings. The janitor also watches Kubernetes, so it finds new orphans sooner.
interval: 5m

# How long a volume must stay released, or an attachment or a VolumeAttachment must stay stale, before the janitor acts
# on it.
gracePeriod: 30m

detach:
  timeout: 6m # how long to wait for a plain detach; a forced detach then gets the same time again
  force: true # a forced detach does not flush writes, and can block the device name until a reboot
  pollInterval: 5s # the time between reads of the volumes that the janitor is working on

# An attached volume gets one snapshot before its detach, and an incremental one once it is free.
snapshot:
  enabled: true # without a snapshot, `ebs-janitor restore` has nothing to work from
  # How long a snapshot is kept after its volume is deleted. The longest of these applies: this value, the
  # retention that the snapshot was taken with, and the retentions that the cluster's janitors have published.
  retention: 7d

limits:
  # EC2's own limits are shared with the cluster's driver, so stay well below them.
  reads: { perSecond: 5, burst: 20 }
  writes: { perSecond: 2, burst: 5 }
  deletesPerHour: 100 # for the whole cluster, across hosts and restarts

# The janitor leaves alone every volume that matches any entry here. Names may hold the wildcards * and ?. Quote a name
# that starts with a wildcard. The section may be at most 64 KiB.
#
# The service publishes this section in the cluster, and commands on every machine add it to their own. A --once sweep
# also publishes it, unless it is empty, and replaces what the last --once published.
protect:
  namespaces: [] # such as [payments, prod-*]
  tags: {} # such as {team: payments}; "*" matches every value
  storageClasses: []

# Volumes that Kubernetes decided to delete, and could not.
released:
  action: delete # report | detach (Kubernetes then deletes) | delete
  # Take the PV over when its grace period ends, which stops the provisioner's retries. If this is false, a detach waits
  # for its snapshot to complete, and Kubernetes may delete the volume before the janitor has a snapshot of the free
  # disk.
  #
  # A released PV that has ebs-janitor/keep, on itself or on its volume, is taken over at once, whatever the action.
  #
  # Run `ebs-janitor uninstall` before you remove the last janitor, and `ebs-janitor hand-back` before a downgrade.
  takeOver: true

# Volumes that this cluster provisioned and that no PV names. A disk whose Retain PV was
# deleted before a janitor saw it looks just the same, so review these with --plan.
untracked:
  action: report # report | delete
  gracePeriod: 7d
  maxShare: 0.5 # if more than this share of the cluster's volumes has no PV, none of them is deleted

# Volumes that are still needed, but are attached to a node where no pod uses them. They are never deleted.
staleAttachments:
  action: report # report | detach

# VolumeAttachments that are being deleted, or whose PV or Node is gone, when EC2 shows that the volume is not attached
# there.
staleRecords:
  action: report # report | delete

# Pods past their deletion deadline on a stopped or terminated instance.
stuckPods:
  action: report # report | delete

# Claims that nothing has used for a long time. Under `delete`, the owner is warned, and then the claim
# and its volume are deleted, with a snapshot. Under `report`, an audit shows what would expire and when.
idle:
  action: report # report | delete
  # The namespaces whose idle claims expire, such as [ci-*]. A claim also expires if it or its namespace has the
  # annotation ebs-janitor/expire-after: DURATION, which then replaces `after`. If the claim's PV is Retain, the
  # annotation must be on the claim itself.
  namespaces: []
  after: 30d # how long a claim must be unused before it expires
  warning: 7d # the minimum time between the warning and the deletion
  retention: 30d # how long the claim's snapshot is kept, also after `discard pvc/NAME`

# Costs come from AWS's Price List. For a region that is named here, they are instead a multiple of
# the built-in us-east-1 list prices: {eu-west-1: 1.1, "*": 1.2}.
prices: {}

leaderElection:
  # The namespace of the Lease and the shared state. Without this key the service uses kube-system, and commands search
  # all namespaces for the janitors' Lease.
  namespace: kube-system
  leaseDuration: 15s

# Posts digests to a webhook. The topics are `marked` (new orphans), `expiring` (idle claims whose owners were warned or
# reminded) and `finished` (volumes that were cleared, or that failed).
notify:
  urlFile: null # a file that holds the webhook's URL; if null, $EBS_JANITOR_WEBHOOK_URL is used if it is set
  format: json # json | slack

# Where the service answers /healthz, /readyz and /metrics.
listen: 127.0.0.1:9750

# The folder for the journal. If null, it is $STATE_DIRECTORY, or else ~/.local/state/ebs-janitor.
stateDir: null
