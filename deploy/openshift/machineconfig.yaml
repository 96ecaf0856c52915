# Puts the service on the masters of OpenShift 4.13 or later. Applying it reboots them in turn.
# Set IMAGE below. The service starts once /etc/ebs-janitor holds config.yaml and kubeconfig; they
# are left out of here because a MachineConfig keeps no secrets, and every edit of one reboots.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 99-master-ebs-janitor
  labels:
    machineconfiguration.openshift.io/role: master
spec:
  config:
    ignition:
      version: 3.2.0
    systemd:
      units:
        # The binary is too large for a MachineConfig, so it is copied out of the image.
        - name: ebs-janitor-install.service
          contents: |
            [Unit]
            Description=Copy ebs-janitor out of its image
            Wants=network-online.target
            After=network-online.target
            StartLimitIntervalSec=0

            [Service]
            Type=oneshot
            RemainAfterExit=yes
            Restart=on-failure
            RestartSec=1min
            Environment=IMAGE=localhost/ebs-janitor:0.2.0
            ExecStart=/usr/bin/podman create --replace --name ebs-janitor-install --authfile /var/lib/kubelet/config.json ${IMAGE}
            ExecStart=/usr/bin/podman cp ebs-janitor-install:/usr/local/bin/ebs-janitor /usr/local/bin/ebs-janitor
            ExecStart=/usr/bin/podman rm ebs-janitor-install
            ExecStart=/usr/sbin/restorecon /usr/local/bin/ebs-janitor
        - name: ebs-janitor.service
          enabled: true
          dropins:
            - name: 10-openshift.conf
              contents: |
                [Unit]
                Wants=ebs-janitor-install.service
                After=ebs-janitor-install.service
                ConditionPathExists=/etc/ebs-janitor/config.yaml
                ConditionPathExists=/etc/ebs-janitor/kubeconfig

                [Service]
                # /usr/bin is read-only here.
                ExecStart=
                ExecStart=/usr/local/bin/ebs-janitor --config /etc/ebs-janitor/config.yaml
                ExecReload=
                ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
                ExecReload=/usr/local/bin/ebs-janitor --config /etc/ebs-janitor/config.yaml check-config
          # A copy of systemd/ebs-janitor.service.
          contents: |
            [Unit]
            Description=Clear orphaned EBS volumes
            Documentation=man:ebs-janitor(1)
            Wants=network-online.target
            After=network-online.target time-sync.target
            # It must outlast any outage, so systemd never gives up restarting it.
            StartLimitIntervalSec=0

            [Service]
            Type=notify
            ExecStart=/usr/bin/ebs-janitor --config /etc/ebs-janitor/config.yaml
            ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
            # The service refuses a bad file by itself, and this makes `systemctl reload` fail too.
            ExecReload=/usr/bin/ebs-janitor --config /etc/ebs-janitor/config.yaml check-config
            WatchdogSec=90s
            Restart=always
            RestartSec=10s
            # A refused configuration needs a person.
            RestartPreventExitStatus=2
            # Stopping takes up to 30 s.
            TimeoutStopSec=45s

            # Both units share this user and folder. The journal is /var/lib/ebs-janitor/journal.jsonl.
            User=ebs-janitor
            DynamicUser=yes
            StateDirectory=ebs-janitor
            StateDirectoryMode=0700
            UMask=0077

            # systemd copies these in at each start, so the originals can be readable by root alone.
            LoadCredential=kubeconfig:/etc/ebs-janitor/kubeconfig
            LoadCredential=aws-credentials:/etc/ebs-janitor/aws-credentials
            # Without that file, an empty one leaves the AWS SDK to use the instance profile.
            SetCredential=aws-credentials:\n
            Environment=KUBECONFIG=/run/credentials/%n/kubeconfig
            Environment=AWS_SHARED_CREDENTIALS_FILE=/run/credentials/%n/aws-credentials
            EnvironmentFile=-/etc/ebs-janitor/environment

            # DynamicUser already makes the file system read-only and forbids gaining privileges.
            CapabilityBoundingSet=
            LockPersonality=yes
            MemoryDenyWriteExecute=yes
            PrivateDevices=yes
            ProcSubset=pid
            ProtectClock=yes
            ProtectControlGroups=yes
            ProtectHome=yes
            ProtectHostname=yes
            ProtectKernelLogs=yes
            ProtectKernelModules=yes
            ProtectKernelTunables=yes
            ProtectProc=invisible
            RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX
            RestrictNamespaces=yes
            RestrictRealtime=yes
            SystemCallArchitectures=native
            SystemCallErrorNumber=EPERM
            SystemCallFilter=@system-service
            SystemCallFilter=~@privileged @resources

            [Install]
            WantedBy=multi-user.target
