# What each machine of softroce-pair runs: it sets up the networks, then serves `on`.
# shellcheck shell=bash
set -eu
read -r shared </dev/job/path
mkdir -p "$shared"
mount --bind /dev/job "$shared"
export SOFTROCE_PAIR=$shared

read -r mac </sys/class/net/eth0/address
number=${mac: -1}
machines=([1]=aggregator [2]=workers)
echo "${machines[number]}" >/proc/sys/kernel/hostname

# Otherwise Linux answers on any interface for the addresses of all.
echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
echo 2 >/proc/sys/net/ipv4/conf/all/arp_announce
ip -batch - <<NETWORKS
link set eth0 name control up
link set eth1 name rail0 mtu 4200 up
link set eth2 name rail1 mtu 4200 up
address add 192.0.2.$number/24 dev control
address add 198.51.100.$number/24 dev rail0
address add 203.0.113.$number/24 dev rail1
NETWORKS
rdma link add rxe0 type rxe netdev rail0
rdma link add rxe1 type rxe netdev rail1

declare -A inputs # the descriptor that feeds each call

# run CALL: in a process group of its own, so that a signal reaches all that it starts.
run() {
    for input in "${inputs[@]}"; do
        exec {input}>&-
    done
    trap - PIPE
    setsid bash "$1/command" <&0 >>"$1/stdout" 2>>"$1/stderr" &
    echo $! >"$1/group"
    wait $!
    echo $? >"$1/status"
}

set +e
trap : PIPE # a command may end before its input does
: >"/dev/job/${machines[number]}.ready"
while read -r request call text; do
    input=${inputs[$call]:-}
    case $request in
    run) exec {input}> >(run "/dev/job/$call") && inputs[$call]=$input ;;
    input) echo "$text" >&"$input" ;;
    end-input) exec {input}>&- && unset "inputs[$call]" ;;
    stop) kill -TERM -- "-$(<"/dev/job/$call/group")" ;;
    esac
done
