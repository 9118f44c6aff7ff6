# shellcheck shell=bash
# Sourced by a test bed, which sets STATE to an empty folder. Gives it private network, mount, PID,
# UTS, IPC and cgroup namespaces with no route out. Its cgroups nest under the caller's, so the
# caller's limits still hold. Needs root.

# Prints the folder of each of this process's cgroups, for either version of cgroups.
own_cgroups() {
  local controllers path
  while IFS=: read -r _ controllers path; do
    if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
      [[ -n $controllers ]] || echo "/sys/fs/cgroup$path"
    elif [[ -n $controllers && -d /sys/fs/cgroup/${controllers#name=}$path ]]; then
      echo "/sys/fs/cgroup/${controllers#name=}$path"
    fi
  done </proc/self/cgroup
}

# Runs a command as PID 1 of new namespaces, in the background. It must call isolate_init.
isolate_up() {
  local own group
  for own in $(own_cgroups); do
    group=$own/${STATE##*/}
    mkdir "$group"
    echo "$group" >>"$STATE/cgroups"
    if [[ -f $own/cpuset.cpus && ! -f $own/cgroup.controllers ]]; then
      cat "$own/cpuset.cpus" >"$group/cpuset.cpus"
      cat "$own/cpuset.mems" >"$group/cpuset.mems"
    fi
  done
  (
    while read -r group; do echo "$BASHPID" >"$group/cgroup.procs"; done <"$STATE/cgroups"
    # Everything inside ends with this script, even if it is killed.
    exec env -i PATH="$PATH" HOME="$STATE" STATE="$STATE" setpriv --pdeathsig KILL \
      unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc "$@"
  ) </dev/null >"$STATE/log" 2>&1 &
  ISOLATED_PID=$!
}

isolate_init() {
  (($$ == 1)) || { echo "not inside the namespaces" >&2; exit 1; }
  local version_2 hierarchies each
  version_2=$(find /sys/fs/cgroup -maxdepth 1 -name cgroup.controllers)
  hierarchies=$(cut -d: -f2 /proc/self/cgroup)
  ip link set lo up
  umount --recursive /sys/fs/cgroup
  mount -t sysfs sysfs /sys
  if [[ -n $version_2 ]]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # A cgroup with children holds no process of its own.
    mkdir /sys/fs/cgroup/init
    echo 1 >/sys/fs/cgroup/init/cgroup.procs
  else
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for each in $hierarchies; do
      mkdir "/sys/fs/cgroup/${each#name=}"
      mount -t cgroup -o "${each/#name=/none,name=}" cgroup "/sys/fs/cgroup/${each#name=}"
    done
  fi
  for each in /run /var/lib /var/log /dev/shm; do mount -t tmpfs tmpfs "$each"; done
  mkdir "$STATE/etc" "$STATE/etc-work"
  mount -t overlay overlay -o "lowerdir=/etc,upperdir=$STATE/etc,workdir=$STATE/etc-work" /etc
  # dockerd and the kubelet set these for the whole machine, so they get plain files in their place.
  for each in kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 kernel/panic=10 \
    kernel/panic_on_oops=1 vm/overcommit_memory=1 vm/panic_on_oom=0; do
    echo "${each#*=}" >"/run/${each##*/}"
    mount --bind "/run/${each##*/}" "/proc/sys/${each%=*}"
  done
  mount --make-rshared /
}

# Prints the path of the network namespace.
isolated_network() {
  echo "/proc/$ISOLATED_PID/ns/net"
}

# Ends every process inside, and removes the cgroups.
isolate_down() {
  if [[ -n ${ISOLATED_PID:-} ]]; then
    kill -KILL "$ISOLATED_PID" 2>/dev/null || true
    wait "$ISOLATED_PID" 2>/dev/null || true
  fi
  [[ -f $STATE/cgroups ]] || return 0
  local group left
  for _ in {1..100}; do
    left=
    while read -r group; do
      [[ ! -d $group ]] || find "$group" -depth -type d -exec rmdir {} + 2>/dev/null || left=$group
    done <"$STATE/cgroups"
    [[ -n $left ]] || return 0
    sleep 0.1
  done
  echo "cannot remove the cgroup $left" >&2
  return 1
}
