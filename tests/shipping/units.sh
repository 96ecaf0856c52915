# shellcheck shell=bash
# The systemd units, and the MachineConfig that carries one. systemd reads them but runs nothing.

units=$SCRATCH/etc/systemd/system
machine_config=deploy/openshift/machineconfig.yaml

# verify PROGRAM...: checks every unit in $units, on a host that has only these programs.
verify() {
  local program
  for program in "$@"; do
    install -D /bin/true "$SCRATCH$program"
  done
  # Without --recursive-errors, a misspelt key is only a warning.
  systemd-analyze verify --recursive-errors=no --man=no --root="$SCRATCH" "$units"/*.{service,timer}
}

# The part of a unit that sets its user, credentials and sandbox.
sandbox() {
  sed -n '/^User=/,/^\[/p' "$1" | grep -E '^\w+='
}

machine_unit() {
  yq --output-format=json . "$machine_config" |
    jq --join-output ".spec.config.systemd.units[] | select(.name == \"$1\") | $2"
}

shopt -s nullglob

test_units_are_valid() {
  install -D --mode=644 --target-directory="$units" systemd/*
  verify /usr/bin/ebs-janitor /bin/sh
}

test_services_have_an_exposure_of_at_most_two() {
  systemd-analyze security --offline=true --threshold=20 systemd/ebs-janitor.service
  systemd-analyze security --offline=true --threshold=20 systemd/ebs-janitor-sweep.service
}

test_both_services_have_the_same_sandbox_and_credentials() {
  local service
  service=$(sandbox systemd/ebs-janitor.service)
  same "$service" "$(sandbox systemd/ebs-janitor-sweep.service)"
}

test_every_credential_is_named_to_the_janitor() {
  local loaded
  loaded=$(grep -oP '^LoadCredential=\K[^:]+' systemd/ebs-janitor.service)
  same "$loaded" "$(grep -oP '^Environment=\w+=/run/credentials/%n/\K.*' systemd/ebs-janitor.service)"
}

test_machine_config_carries_the_current_unit() {
  machine_unit ebs-janitor.service .contents | diff --unified systemd/ebs-janitor.service -
  contains "ebs-janitor:$(crate_version)" "$(machine_unit ebs-janitor-install.service .contents)"
}

test_machine_config_units_are_valid_without_a_writable_usr() {
  mkdir -p "$units/ebs-janitor.service.d"
  machine_unit ebs-janitor-install.service .contents >"$units/ebs-janitor-install.service"
  machine_unit ebs-janitor.service .contents >"$units/ebs-janitor.service"
  machine_unit ebs-janitor.service '.dropins[].contents' >"$units/ebs-janitor.service.d/openshift.conf"
  verify /usr/local/bin/ebs-janitor /bin/sh /usr/bin/podman /usr/sbin/restorecon
}
