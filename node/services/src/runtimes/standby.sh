# shellcheck shell=sh
# The shell's side of python/standby.py, which describes the files. It starts no process.

# Reads the standby's next line into $answer. A signal ends a read early, and is no reason to stop.
hear_standby() {
    until heard=$stops; read -r answer <&4; do
        [ "$heard" != "$stops" ] || return
    done
}

# Has the standby in the folder $1 run the cell, and sets $code. The files that the cell changes
# are then newer than the file $2. It fails, with nothing done, if no standby is free.
ask_standby() {
    read -r round 2>/dev/null <"$1/round" && [ -p "$1/$round.answers" ] || return
    set -C
    true 2>/dev/null >"$1/$round.claim"
    is_taken=$? stops=0
    set +C
    [ $is_taken = 0 ] || return
    # Opened for writing too, a named pipe does not wait for its other end.
    # shellcheck disable=SC2094
    command exec 3<>"$1/$round.calls" 5<>"$1/$round.answers" 4<"$1/$round.answers" 5>&- || return
    # The standby takes copies of the streams, since each redirection below replaces one for a moment.
    exec 6<&0 7>&1 8>&2
    echo "$$ $2" >&3
    trap 'stops=$((stops + 1)); echo >&3' INT TERM HUP
    code=1
    if hear_standby; then
        if hear_standby; then
            code=$answer
        else
            echo "pitchin: the process that waited for this cell was killed, so its result is unknown" >&2
        fi
    elif [ $stops = 0 ]; then
        code=
    fi
    trap : INT TERM
    trap - HUP
    exec 3>&- 4<&- 6<&- 7>&- 8>&-
    [ -n "$code" ]
}
