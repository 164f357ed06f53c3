# shellcheck shell=bash disable=SC2164
# shellcheck disable=SC2016 # The inner shells expand these.
# Processes, files, devices and the network.

#: exits 42
#: prints to stdout
case_exit_code_and_streams() {
    echo to stdout >/dev/stdout
    echo to stderr >/dev/stderr
    printf '\0\377 and no line end'
    exit 42
}

#: with --user app
#: stdin one two three
#: prints 3
case_standard_input() {
    wc -w /dev/stdin
}

#: exits 139
#: prints before
case_a_crash() {
    echo before
    ulimit -c 0
    exec python3 -c 'import ctypes; ctypes.string_at(0)'
}

#: with --env GREETING=hello --workdir /srv/new
#: prints GREETING=hello
#: prints PWD=/srv/new
case_environment() {
    # Jobs also get PYTHONUNBUFFERED.
    env -u HOSTNAME -u PYTHONUNBUFFERED | sort
    umask
    test "$HOSTNAME" = "$(hostname)"
    env --list-signal-handling true
    ls /proc/self/fd
}

#: prints 143
#: prints 141
case_signals() {
    sleep infinity &
    await pgrep -x sleep
    kill -STOP $!
    kill -CONT $!
    pkill -x sleep
    wait $! 2>/dev/null || echo $?
    yes | head -n 1 || echo $?
}

#: exits 7
#: prints orphan
case_tini() {
    exec tini -s -- sh -c '(echo orphan &) | cat; exit 7'
}

#: prints left running
case_a_daemon_ends_with_the_command() {
    setsid --fork sleep infinity
    echo left running
}

#: prints /dev/pts/0
case_a_terminal() {
    python3 -c 'import pty; pty.spawn(["sh", "-c", "tty; stty size; echo direct >/dev/tty"], stdin_read=lambda _: b"")'
}

#: prints /dev/mqueue directory 1777
case_devices() {
    stat -L -c '%n %F %a' /dev/{null,zero,full,random,urandom,tty,ptmx,pts,shm,mqueue,fd}
    head -c 16 /dev/urandom | wc -c
    cat <(echo substituted)
    echo >/dev/full || echo full
}

#: prints /tmp 1777
case_the_images_folders() {
    stat -c '%n %a' / /etc /var /tmp /var/tmp /run /run/lock /root
    stat -c '%n %h %Y' /usr/bin/perl
}

# Options such as `find -xdev` and `tar --one-file-system` go by these numbers.
#: prints 1 device
case_the_root_is_one_file_system() {
    touch /tmp/new
    echo "$(stat -c %d / /tmp /tmp/new /etc/passwd /usr/bin/perl | sort -u | wc -l) device"
}

#: prints moved
case_changing_the_images_files() {
    mv /usr/share/nginx /usr/share/moved
    rm -r /etc/nginx
    mkdir /etc/nginx
    ln /etc/debian_version /etc/nginx/link
    sed -i 's/^/version /' /etc/nginx/link
    echo '127.0.0.9 added' >>/etc/hosts
    getent hosts added
    ls /etc/nginx /usr/share/moved
}

#: prints user.note="kept"
#: writes tree/deep/a b
#: writes tree/run
case_files_of_every_kind() {
    mkdir -p /tmp/tree/{deep,empty}
    cd /tmp/tree
    echo text >'deep/a b'
    echo unicode >é
    install -m 755 /dev/null run
    ln é hard
    truncate -s 1M sparse
    fallocate -l 64K allocated
    setfattr -n user.note -v kept run
    rsync -aHX . /work/out/tree
    getfattr -d --absolute-names /work/out/tree/run
}

#: prints through a pipe
#: prints locked
case_pipes_and_locks() {
    mkfifo /tmp/pipe
    echo through a pipe >/tmp/pipe &
    cat /tmp/pipe
    flock /tmp/lock flock --nonblock /tmp/lock true || echo locked
}

#: prints Semaphore id: 0
case_system_v_ipc() {
    ipcmk --shmem 4096
    ipcmk --semaphore 2
    ipcmk --queue
    ipcrm --all
}

#: prints write(1, "traced\n", 7)
case_strace() {
    strace -qq -f -e trace=write -o /tmp/trace echo traced
    grep -o 'write.*' /tmp/trace
}

#: prints 19
case_limits_and_priorities() {
    (ulimit -n 512 && ulimit -s unlimited && ulimit -n -s)
    nice -n 40 nice
    ionice -c 3 ionice
    chrt --batch 0 true
}

#: prints unlimited
case_core_files() {
    ulimit -c unlimited
    ulimit -c
}

#: prints Operation not permitted
case_what_docker_refuses_too() {
    for command in 'unshare --mount true' 'unshare --user true' 'hostname other' 'ip link set lo down'; do
        $command 2>&1 || echo "exit $?"
    done
}

#: prints 127.0.0.1/8
#: prints Network is unreachable
case_loopback() {
    ip -4 -brief address show up
    getent hosts 127.0.0.1
    python3 -c 'import socket; print(socket.gethostbyaddr("127.0.0.1")[0])'
    ip route get 192.0.2.1 2>&1 || true
}

#: prints 127.0.0.1:8000
case_listening_sockets() {
    python3 -m http.server --bind 127.0.0.1 8000 >/dev/null 2>&1 &
    await curl http://127.0.0.1:8000/
    ss -Hltn | awk '{ print $1, $4 }'
}

#: with --user app
#: prints 1 received
case_ping() {
    ping -c 1 -W 600 127.0.0.1 | grep -o '1 received'
}

#: prints opened
case_a_raw_socket() {
    python3 -c 'from socket import *; socket(AF_INET, SOCK_RAW, IPPROTO_ICMP); print("opened")'
}

#: prints opened
case_packet_capture() {
    python3 -c 'from socket import *; socket(AF_PACKET, SOCK_RAW); print("opened")'
}

#: prints character special file
case_a_device_node() {
    mknod /tmp/null c 1 3
    stat -c %F /tmp/null
}

#: prints tick
case_clocks() {
    python3 -c 'import ctypes; print("tick", ctypes.CDLL(None).adjtimex(bytes(512)) >= 0)'
    date +%Z
}
