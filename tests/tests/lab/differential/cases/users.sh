# shellcheck shell=bash disable=SC2164
# shellcheck disable=SC2016 # The inner shells expand these.
# Users, owners and packages.

#: prints memcache
#: prints VERSION 1.
case_apt_adds_a_user() {
    open_mirror
    apt-get -qq install memcached >/dev/null
    getent passwd memcache
    start_service memcached
    await_port 11211
    exec 3<>/dev/tcp/127.0.0.1/11211
    printf 'version\r\nquit\r\n' >&3
    cat <&3
    ps -o user= -C memcached | sort -u
}

#: prints root:crontab 2755
#: prints app:crontab 600
case_dpkg_adds_a_group() {
    dpkg --install /srv/mirror/cron-daemon-common.deb >/dev/null
    dpkg --install /srv/mirror/cron.deb >/dev/null
    stat -c '%U:%G %a' /usr/bin/crontab
    echo '@daily true' | su app -c 'crontab -'
    stat -c '%U:%G %a' /var/spool/cron/crontabs/app
}

#: prints ann:ann
case_useradd() {
    useradd --create-home --groups users ann
    echo ann:secret | chpasswd
    id ann
    stat -c %U:%G /home/ann
    runuser -u ann -- touch /home/ann/file
}

#: prints app /home/app
case_su() {
    su - app -c 'echo $USER $PWD; id'
}

#: with --user app
#: prints uid=0(root)
case_sudo() {
    sudo id
    sudo -u postgres whoami
}

#: prints uid=1500(app)
#: writes mine
case_gosu() {
    exec gosu app sh -c 'id; echo $HOME >out/mine'
}

#: prints uid=65534(nobody)
case_setpriv() {
    setpriv --reuid=nobody --regid=nogroup --clear-groups --inh-caps=-all id
}

#: with --user app
#: prints uid=1500(app) gid=1500(app)
#: writes note
case_a_named_user() {
    echo "$HOME" | tee ~/note >out/note
    echo "uid=$(id -u)($(id -un)) gid=$(id -g)($(id -gn))"
}

#: with --user app
#: prints sudo users
case_supplementary_groups() {
    id -Gn
    chgrp users ~
}

#: with --user 1500:1500
#: prints 1500:1500
case_a_numeric_user() {
    touch /tmp/file
    stat -c %u:%g /tmp/file
    id -G
}

#: with --user app
#: exits 1
#: prints 640 root
case_a_user_is_kept_from_roots_files() {
    stat -c '%a %U' /etc/shadow
    touch /etc/new
}

#: prints 70:71
case_tar_keeps_owners() {
    cd /tmp
    touch file
    tar -c --owner=70 --group=71 file | tar -x -C /var/tmp
    stat -c %u:%g /var/tmp/file
}

# Go's module cache and Bazel's output are read-only like this.
#: prints unreadable
case_root_ignores_modes() {
    mkdir -p /tmp/cache/module
    echo unreadable >/tmp/cache/module/file
    chmod -R 0 /tmp/cache
    cat /tmp/cache/module/file
    rm -r /tmp/cache
    echo 'ann ALL=(ALL) ALL' >>/etc/sudoers
}

#: prints cap_net_bind_service=ep
case_file_capabilities() {
    cp /usr/bin/true /usr/local/bin/server
    setcap cap_net_bind_service=ep /usr/local/bin/server
    getcap /usr/local/bin/server
    server
}

#: prints user:app:r--
case_access_lists() {
    install -m 600 /etc/debian_version /tmp/file
    setfacl -m u:app:r /tmp/file
    getfacl -p /tmp/file
    su app -c 'cat /tmp/file'
}

#: prints inside
case_chroot() {
    mkdir /tmp/root
    # shellcheck disable=SC2046
    cp --parents /bin/echo $(ldd /bin/echo | grep -o '/[^ ]*') /tmp/root
    chroot /tmp/root /bin/echo inside
}

#: with --user app
#: prints root/root
case_fakeroot() {
    cd
    fakeroot sh -ec 'touch file; chown 0:0 file; mknod node c 1 3; tar -c --mtime=@0 file node' | tar -tv
}
