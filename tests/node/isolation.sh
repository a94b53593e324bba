# shellcheck shell=bash
# Keeps a kubelet, which expects to own its machine, from changing the host.

NODE_IP=10.244.0.1
SERVICE_RANGE=10.96.0.0/24

isolate() {
  # First, because `mount` keeps notes there.
  mount --no-mtab -t tmpfs tmpfs /run
  own_cgroups
  own_files
  own_sysctls
  own_network
  hostname node
}

# `bind` confines the change to this mount; without it, the host's file system would change.
read_only() {
  mount -o remount,bind,ro "$1"
}

# Mounted afresh, each hierarchy shows only the child cgroup that `run` made.
own_cgroups() {
  local controllers hierarchies=()
  while IFS=: read -r _ controllers _; do
    [[ -z $controllers || ! -d /sys/fs/cgroup/${controllers#name=} ]] || hierarchies+=("$controllers")
  done </proc/self/cgroup
  umount --recursive /sys
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controllers in "${hierarchies[@]}"; do
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done
  read_only /sys
}

own_files() {
  mount --bind "$WORK" "$WORK"
  : >"$WORK/resolv.conf"
  mount --bind "$WORK/resolv.conf" /etc/resolv.conf
  mount -t tmpfs tmpfs /var/lib
  mount --bind "$WORK/logs" /var/log
  mount --bind /dev/null /dev/kmsg
  read_only /
}

# The kubelet insists on these values, which are the whole machine's. It reads plain files instead.
own_sysctls() {
  local setting file
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  read_only /proc/sys
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
}

own_network() {
  ip link set lo up
  # A bridge without an address of its own takes a port's, and changes it when that pod ends.
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip address add "$NODE_IP/24" dev cni0
  ip link set cni0 up
  ip route add "$SERVICE_RANGE" dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
}
