# Boots Debian's kernel in QEMU, for softroce-vm and softroce-pair. A guest has this machine's files
# read-only, and the current directory writable. It caches both, so it may miss later changes here.
# shellcheck shell=bash
PATH=$PATH:/usr/sbin:/sbin
cache=${VM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/softroce-vm}

fetch_kernel() {
    local package draft=$cache/draft
    echo "softroce-vm: unpacking Debian's kernel into $cache" >&2
    rm -rf "$draft"
    mkdir -p "$draft/lists/partial"
    # Package lists of its own: the system's may be stale, and only root could renew them.
    local apt=(-o "Dir::State::Lists=$draft/lists" -o "Dir::Cache=$draft"
        -o "APT::Sandbox::User=$(id -un)")
    apt-get -qq "${apt[@]}" update 2>/dev/null
    package=$(apt-cache "${apt[@]}" depends linux-image-amd64 |
        awk '/Depends: linux-image/ {print $2}')
    [ -n "$package" ] || { echo "softroce-vm: apt has no linux-image-amd64" >&2; exit 125; }
    (cd "$draft" && apt-get -qq "${apt[@]}" download "$package" && dpkg -x ./*.deb kernel)
    depmod -b "$draft/kernel" "$(ls "$draft/kernel/lib/modules")"
    mv "$draft/kernel" "$cache/kernel"
    rm -rf "$draft"
}

# crc32 is asked for by name at run time, so rdma_rxe does not list it as a dependency.
modules=(virtio_pci virtio_net 9pnet_virtio 9p crc32_generic rdma_rxe rdma_ucm dummy veth overlay)
initrd=$cache/initrd-$(cksum <"${BASH_SOURCE[0]}" | cut -d' ' -f1).cpio

build_initrd() {
    local root=$cache/draft version
    version=$(ls "$cache/kernel/lib/modules")
    rm -rf "$root"
    mkdir -p "$root"/{bin,mod,proc,host,uncovered}
    cp /bin/busybox "$root/bin/"
    modprobe -d "$cache/kernel" -S "$version" --show-depends -a "${modules[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
        while read -r file; do cp "$file" "$root/mod/"; basename "$file"; done >"$root/mod/order"
    cat >"$root/init" <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in $(cat /mod/order); do insmod "/mod/$module"; done
options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$options,ro,cache=loose" root /host
mount --bind /host /uncovered
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t cgroup2 cgroup /host/sys/fs/cgroup
echo +memory >/host/sys/fs/cgroup/cgroup.subtree_control
mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm /host/dev/job
for dir in tmp run dev/shm; do mount -t tmpfs -o size=100% tmpfs "/host/$dir"; done
ln -s /proc/self/fd /host/dev/fd
mount -t 9p -o "$options" job /host/dev/job
# The tests' Python is in the user's cache, which may lie under one of those.
tools=$(cat /host/dev/job/tools)
if [ -d "/uncovered$tools" ] && [ ! -d "/host$tools" ]; then
    mkdir -p "/host$tools" && mount --bind "/uncovered$tools" "/host$tools"
fi
work=$(cat /host/dev/job/cwd)
mkdir -p "/host$work"
mount -t 9p -o "$options,cache=loose" work "/host$work"
exec switch_root /host /bin/bash /dev/job/boot
INIT
    chmod +x "$root/init"
    (cd "$root" && find . | cpio -o -H newc --quiet) >"$initrd.tmp"
    mv "$initrd.tmp" "$initrd"
    rm -rf "$root"
}

# prepare_vm JOB: fills the cache, and the directory JOB, which a guest has at /dev/job.
prepare_vm() {
    mkdir -p "$cache"
    {
        flock 9
        [ -d "$cache/kernel" ] || fetch_kernel
        [ -f "$initrd" ] || build_initrd
    } 9>"$cache/lock"
    pwd -P >"$1/cwd"
    echo "${XDG_CACHE_HOME:-$HOME/.cache}/muster" >"$1/tools"
    cat >"$1/boot" <<BOOT
export PATH=$(printf %q "$PATH") HOME=/tmp SOFTROCE_VM=1
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 # looking for them reads every installed package
ulimit -l unlimited
ip link set lo up
cd $(printf %q "$(pwd -P)") && bash /dev/job/main
sync
exec /bin/busybox reboot -f
BOOT
}

# exec_vm JOB [QEMU_OPTION...]: becomes a guest that runs the script JOB/main, with its console on
# the standard streams. It ends with its parent, even one that is killed.
exec_vm() {
    # These are for speed. Emulation takes `rep movsb` a byte at a time, is slow at page tables and
    # AVX, and translates a program anew at each address where it is loaded.
    local cpu=max,-erms,-fsrm,-la57,-pku,-smap,-smep,-avx,-avx2
    local kernel='mitigations=off norandmaps init_on_alloc=0'
    exec setpriv --pdeathsig TERM timeout --foreground "${VM_TIMEOUT:-600}" \
        qemu-system-x86_64 -accel "${VM_ACCEL:-tcg}" -cpu "$cpu" \
        -m "${VM_MEMORY:-4G}" -smp "${VM_CPUS:-2}" -nodefaults -nic none -display none -no-reboot \
        -serial stdio -kernel "$cache"/kernel/boot/vmlinuz-* -initrd "$initrd" \
        -append "console=ttyS0 quiet loglevel=0 panic=-1 $kernel" \
        -virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap \
        -virtfs "local,path=$(pwd -P),mount_tag=work,security_model=none" \
        -virtfs "local,path=$1,mount_tag=job,security_model=none" "${@:2}"
}
