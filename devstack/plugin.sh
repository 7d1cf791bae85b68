# shellcheck shell=bash
# DevStack sources this once for each phase, with the phase in $1 and $2.

# shellcheck source=lib/kuryr
source "$KURYR_HOME/devstack/lib/kuryr"

if is_service_enabled kuryr-kubernetes kuryr-daemon; then
  case "$1/${2:-}" in
    stack/pre-install) install_package iptables nftables ;;
    stack/install) setup_develop "$KURYR_HOME" ;;
    stack/post-config)
      echo_summary "Configuring kuryr-pool"
      kuryr_configure
      ;;
    stack/extra)
      echo_summary "Starting kuryr-pool"
      kuryr_start
      ;;
    unstack/*) kuryr_stop ;;
    clean/*) kuryr_clean ;;
  esac
fi
