#!/usr/bin/env bash
# stack.sh PHASE...: sources the DevStack plugin as DevStack would, for phases such as stack/extra or unstack.
# The environment stands for local.conf. DevStack's helpers are supplied here, with no systemd and no packages.
# NEXT_PLUGIN is what another plugin runs after ours, in each phase.
set -o errexit

is_service_enabled() {
  local service
  for service; do [[ ,$ENABLED_SERVICES, != *,$service,* ]] || return 0; done
  return 1
}

trueorfalse() { # DEFAULT VARIABLE
  case ${!2,,} in
    1 | yes | true) echo True ;;
    0 | no | false) echo False ;;
    *) echo "$1" ;;
  esac
}

iniget() { # FILE SECTION OPTION
  sed -n "/^\[$2\]/,/^\[/ s/^$3 = *//p" "$1"
}

iniset() { # FILE SECTION OPTION VALUE
  grep -qsx "\[$2\]" "$1" || echo "[$2]" >>"$1"
  sed -i -e "/^\[$2\]/,/^\[/ { /^$3 =/d }" -e "/^\[$2\]/ a $3 = $4" "$1"
}

run_process() { # SERVICE COMMAND
  local command
  read -ra command <<<"$2"
  env -i PATH="$PATH" "${command[@]}" </dev/null >>"$DATA_DIR/$1.log" 2>&1 &
  echo $! >"$DATA_DIR/$1.pid"
}

stop_process() {
  is_service_enabled "$1" || return 0
  local pid
  pid=$(<"$DATA_DIR/$1.pid")
  kill "$pid"
  tail --pid="$pid" --sleep-interval=0.1 --follow /dev/null
}

get_or_create_project() { openstack project create "$1" --domain "$2" --or-show -f value -c id; }
get_or_create_user() { openstack user create "$1" --password "$2" --domain "$3" --or-show -f value -c id; }
get_or_add_user_project_role() { openstack role add "$1" --user "$2" --project "$3"; }
die() { echo "$2" >&2 && exit 1; }
echo_summary() { echo "$*"; }
install_package() { hash "${@/nftables/nft}"; }
sudo() { "$@"; }

source "$KURYR_HOME/devstack/settings"
for phase; do
  IFS=/ read -ra words <<<"$phase"
  source "$KURYR_HOME/devstack/plugin.sh" "${words[@]}"
  eval "${NEXT_PLUGIN:-}"
done
