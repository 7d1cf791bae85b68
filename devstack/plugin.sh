# shellcheck shell=bash
# DevStack sources this once for each phase, with the phase in $1 and $2.

# shellcheck source=lib/kuryr
source "$KURYR_HOME/devstack/lib/kuryr"

if is_service_enabled kuryr-kubernetes kuryr-daemon; then
  case "$1/${2:-}" in
    stack/pre-install)
      kuryr_check_order
      install_package iptables nftables
      ;;
    stack/install) kuryr_install ;;
    stack/post-config)
      echo_summary "Configuring kuryr-pool"
      kuryr_configure
      kuryr_keep_flannel_out
      ;;
    stack/extra)
      echo_summary "Starting kuryr-pool"
      unset -f kubectl
      kuryr_start
      ;;
    unstack/*) kuryr_stop ;;
    clean/*) kuryr_clean ;;
  esac
fi
