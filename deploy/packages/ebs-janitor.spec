# Run through ./build, which stages the files and defines the macros.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm

Name: ebs-janitor
Version: %{package_version}
Release: %{package_release}
Summary: Clears the EBS volumes that Kubernetes leaves attached
License: Apache-2.0
AutoReqProv: no
Requires: ca-certificates

%description
Finds the EBS volumes that Kubernetes or OpenShift decided to delete but could
not, proves that nothing needs them, and finishes the job at a pace that leaves
the EC2 API to the cluster. It is installed in dry run, and is not started.

%install
cp -a "%{staged}/." "%{buildroot}"

# The argument is the number of versions that will be left installed.
%post
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  if [ "$1" -gt 1 ]; then
    systemctl try-restart ebs-janitor.service || :
  fi
fi

%preun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
  systemctl disable --now ebs-janitor.service ebs-janitor-sweep.timer || :
  systemctl stop ebs-janitor-sweep.service || :
fi

%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
fi

%files
%defattr(-,root,root,-)
/usr/bin/ebs-janitor
%dir /etc/ebs-janitor
%config(noreplace) /etc/ebs-janitor/config.yaml
/usr/lib/systemd/system/*
/usr/share/ebs-janitor
/usr/share/doc/ebs-janitor
/usr/share/man/man1/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
