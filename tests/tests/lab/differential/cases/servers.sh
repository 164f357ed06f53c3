# shellcheck shell=bash
# Servers: as root through their packages' scripts, and started directly by an ordinary user.

sales="create table sales (city text, sold int);
       insert into sales values ('Oslo', 3), ('Lima', 4), ('Oslo', 5);
       select current_user, city, sum(sold) from sales group by city order by city"

#: prints postgres|Oslo|8
#: writes sales.csv
case_postgres_service() {
    echo "pg_ctl_options = '--timeout 3600'" >/etc/postgresql/15/main/pg_ctl.conf
    echo 'fsync = off' >>/etc/postgresql/15/main/postgresql.conf
    start_service postgresql
    await pg_isready
    su postgres -c "psql -At -c \"$sales\" -c '\copy sales to /work/out/sales.csv csv'"
    ps -o user= -C postgres | sort -u
}

#: with --user app
#: prints app|Oslo|8
case_postgres_as_a_user() {
    PATH=/usr/lib/postgresql/15/bin:$PATH
    export PGDATA=~/data
    initdb --no-sync --auth=trust >/dev/null
    pg_ctl --silent --timeout 3600 --log /tmp/log -o '-F -k /tmp' start
    psql -At -h localhost -d postgres -c "$sales"
    pg_ctl --silent --timeout 3600 stop
}

#: prints redis 660
case_redis_service() {
    start_service redis-server
    await redis-cli ping
    redis-cli incrby visits 42
    redis-cli save
    stat -c '%U %a' /var/lib/redis/dump.rdb
    service redis-server stop
}

#: with --user app
#: prints 42
case_redis_as_a_user() {
    redis-server --dir ~ --daemonize yes
    await redis-cli ping
    redis-cli incrby visits 42
    redis-cli bgsave
    await test -e ~/dump.rdb
}

#: prints Welcome to nginx
#: prints www-data
#: writes index.html
case_nginx_service() {
    start_service nginx
    await sh -c 'pgrep -u www-data nginx || grep emerg /var/log/nginx/error.log'
    pgrep -u www-data nginx >/dev/null
    curl -sS http://localhost/ | tee out/index.html | grep '<title>'
    ps -o user= -C nginx | sort -u
}

# Images link a server's logs to /dev/stdout and /dev/stderr.
#: with --user app
#: prints GET /missing 404
case_nginx_in_the_foreground() {
    cat >/tmp/nginx.conf <<'END'
daemon off;
pid /tmp/nginx.pid;
error_log /dev/stderr crit;
events {}
http {
    log_format short '$request_method $uri $status';
    access_log /dev/stdout short;
    client_body_temp_path /tmp/a; proxy_temp_path /tmp/b; fastcgi_temp_path /tmp/c;
    uwsgi_temp_path /tmp/d; scgi_temp_path /tmp/e;
    server { listen 80; }
}
END
    nginx -c /tmp/nginx.conf &
    await curl http://127.0.0.1/missing
    kill -QUIT $!
    wait $!
}

#: prints app /dev/pts/0 app:tty
case_ssh_login() {
    echo 'LoginGraceTime 0' >/etc/ssh/sshd_config.d/patient.conf
    start_service ssh
    ssh-keygen -q -t ed25519 -N '' -f /tmp/key
    install -D -m 644 /tmp/key.pub /home/app/.ssh/authorized_keys
    await_port 22
    # shellcheck disable=SC2016
    ssh -qtt -i /tmp/key -o StrictHostKeyChecking=no app@127.0.0.1 \
        'echo $USER $(tty) $(stat -c %U:%G $(tty))'
}

#: prints 3|6
#: writes rows.sql
case_sqlite() {
    sqlite3 /tmp/db 'pragma journal_mode=wal' 'create table t (n)'
    for n in 1 2 3; do sqlite3 /tmp/db '.timeout 3600000' "insert into t values ($n)" & done
    wait
    sqlite3 /tmp/db 'select count(*), sum(n) from t' '.output out/rows.sql' .schema
}
