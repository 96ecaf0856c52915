apiVersion: v2
name: ebs-janitor
description: Finds and safely clears the EBS volumes that Kubernetes and OpenShift leave attached on AWS
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [aws, ebs, storage, cleanup]
