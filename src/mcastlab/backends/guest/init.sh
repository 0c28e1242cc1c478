#!/busybox sh
# The guest's first process. It mounts the host's files, and hands over to the agent.
set -e
/busybox mkdir -p /bin /host /proc
/busybox mount -t proc proc /proc
/busybox --install -s /bin
# Sets: output, python, packages, modules, modprobe.
. /settings

for module in /modules/*; do
    [ ! -e "$module" ] || insmod "$module" || true
done
share=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$share,ro,cache=loose" host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
mount -t tmpfs -o mode=755 tmpfs /host/run
mkdir -p /host/dev/pts /host/dev/shm /host/dev/net
# Opening it loads the module. udev would have made it.
[ -e /host/dev/net/tun ] || mknod -m 666 /host/dev/net/tun c 10 200
mount -t devpts devpts /host/dev/pts
mount -t tmpfs tmpfs /host/dev/shm
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr

# The host's temporary files stay visible, and what the guest writes there stays in its memory.
for folder in tmp var/tmp; do
    scratch=/host/run/scratch/$folder
    mkdir -p "$scratch/upper" "$scratch/work"
    chmod 1777 "$scratch/upper"
    mount -t overlay -o "lowerdir=/host/$folder,upperdir=$scratch/upper,workdir=$scratch/work" overlay "/host/$folder"
done
if [ -n "$output" ]; then
    mkdir -p "/host$output"
    mount -t 9p -o "$share" output "/host$output"
fi

# The kernel asks for modules as it needs them, and they are not where modprobe would look.
ln -s "$modules" /host/run/modules
printf '#!/bin/sh\nexec %s -d /run/modules "$@"\n' "$modprobe" >/host/run/modprobe
chmod +x /host/run/modprobe
echo /run/modprobe >/proc/sys/kernel/modprobe
agent='import sys; sys.path += sys.argv[1:]; from mcastlab.backends.guest.agent import serve; serve()'
exec switch_root /host "$python" -I -S -c "$agent" "$packages"
