# shellcheck shell=bash
# The .deb and the .rpm, made from the debug binary. They are installed in a scratch root, except
# that root in CI, whose machine is disposable, installs the .deb on the system itself.

root=$SCRATCH/root
packages=$SHARED/packages

# Release 1 is the tree as it stands. Release 2 has another default configuration, which is when a
# package manager is tempted to replace the operator's.
build_packages_once() {
  local binary
  if [[ -d $packages ]]; then
    return
  fi
  binary=$(janitor_binary)
  deploy/packages/build "$binary" "$SCRATCH/built"

  mkdir "$SCRATCH/next"
  cp -r LICENSE config deploy docs systemd "$SCRATCH/next"
  echo '# A later default.' >>"$SCRATCH/next/config/config.yaml"
  PACKAGE_RELEASE=2 "$SCRATCH/next/deploy/packages/build" "$binary" "$SCRATCH/built"
  mv "$SCRATCH/built" "$packages"
}

# has_every_file ZSH_FOLDER LISTING
has_every_file() {
  local path
  for path in /usr/bin/ebs-janitor /etc/ebs-janitor/config.yaml \
    /usr/lib/systemd/system/ebs-janitor{.service,-sweep.service,-sweep.timer} \
    /usr/share/man/man1/ebs-janitor{,-audit}.1.gz \
    /usr/share/ebs-janitor/{config.schema.json,alerts.yaml,iam/enforce.json} \
    /usr/share/bash-completion/completions/ebs-janitor \
    /usr/share/fish/vendor_completions.d/ebs-janitor.fish "/usr/share/zsh/$1/_ebs-janitor"; do
    contains "$path" "$2"
  done
}

# lives_through INSTALL UPGRADE REMOVE: three functions that act on $root.
lives_through() {
  local config=$root/etc/ebs-janitor/config.yaml journal=$root/var/lib/ebs-janitor/journal.jsonl

  "$1"
  same true "$(yq .dryRun "$config")"
  same "ebs-janitor $(crate_version)" "$("$root/usr/bin/ebs-janitor" --version)"

  echo 'gracePeriod: 2h' >"$config"
  install -D <(echo entry) "$journal"
  "$2"
  same 'gracePeriod: 2h' "$(<"$config")"
  same entry "$(<"$journal")"

  "$3"
  [[ ! -e $root/usr/bin/ebs-janitor && ! -e $root/usr/lib/systemd/system/ebs-janitor.service ]]
  same entry "$(<"$journal")"
}

run_dpkg() {
  local options=()
  if [[ -n $root ]]; then
    options=(--root="$root" --log=/dev/null "--force-not-root,script-chrootless,depends,bad-path")
  fi
  dpkg "${options[@]}" "$@"
}

install_deb() {
  run_dpkg --install "$packages"/*-1_*.deb
}

# dpkg asks which configuration to keep, and this takes its default answer.
upgrade_deb() {
  run_dpkg --force-confdef --install "$packages"/*-2_*.deb
  same "$(crate_version)-2" "$(run_dpkg --status ebs-janitor | grep -oP '^Version: \K.*')"
}

remove_deb() {
  run_dpkg --remove ebs-janitor
  [[ -e $root/etc/ebs-janitor/config.yaml ]]
  run_dpkg --purge ebs-janitor
  [[ ! -e $root/etc/ebs-janitor ]]
}

# Relocated, because rpm's own --root needs chroot. Scriptlets would act on this host, so none runs.
run_rpm() {
  rpm --dbpath "$SCRATCH/rpmdb" --nodeps --noscripts --noplugins "$@"
}

put_rpm() {
  run_rpm --upgrade --badreloc --relocate "/etc=$root/etc" --relocate "/usr=$root/usr" "$1"
}

install_rpm() {
  put_rpm "$packages"/*-1.*.rpm
}

upgrade_rpm() {
  put_rpm "$packages"/*-2.*.rpm
  contains 'A later default' "$(<"$root/etc/ebs-janitor/config.yaml.rpmnew")"
}

remove_rpm() {
  run_rpm --erase ebs-janitor
  [[ -e $root/etc/ebs-janitor/config.yaml.rpmsave ]]
}

test_packages_carry_units_configuration_manual_and_completions() {
  build_packages_once
  has_every_file vendor-completions "$(dpkg-deb --contents "$packages"/*-1_*.deb)"
  has_every_file site-functions "$(rpm --dbpath "$SCRATCH/rpmdb" --query --list --package "$packages"/*-1.*.rpm)"
}

test_deb_installs_dry_and_keeps_configuration_and_state() {
  build_packages_once
  if ((EUID == 0)) && [[ ${CI:-} == true ]]; then
    if compgen -G '/etc/ebs-janitor' || compgen -G '/var/lib/ebs-janitor'; then
      echo 'This machine has an ebs-janitor of its own, which the test would remove.' >&2
      return 1
    fi
    root=
    trap 'dpkg --purge ebs-janitor; rm -rf /etc/ebs-janitor /var/lib/ebs-janitor' EXIT
  else
    mkdir -p "$root"/var/lib/dpkg/{info,updates}
  fi
  lives_through install_deb upgrade_deb remove_deb
}

test_rpm_installs_dry_and_keeps_configuration_and_state() {
  build_packages_once
  lives_through install_rpm upgrade_rpm remove_rpm
}

# Shows which systemctl commands dpkg's scripts give on a host that runs systemd.
test_deb_restarts_on_upgrade_and_stops_only_on_removal() {
  build_packages_once
  mkdir -p "$root"/var/lib/dpkg/{info,updates} "$root/run/systemd/system"
  install -D <(printf '#!/bin/sh\necho "$*" >>%q\n' "$SCRATCH/calls") "$SCRATCH/bin/systemctl"
  PATH=$SCRATCH/bin:$PATH

  install_deb
  same daemon-reload "$(<"$SCRATCH/calls")"
  upgrade_deb
  remove_deb
  same 'try-restart ebs-janitor.service
disable --now ebs-janitor.service ebs-janitor-sweep.timer
stop ebs-janitor-sweep.service' "$(grep -v daemon-reload "$SCRATCH/calls")"
}
