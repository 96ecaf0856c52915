by: kube-system/ebs-janitor
protect:
  namespaces:
  - prod-*
  tags:
    backup: "true"
retention: 30d
v: 1
