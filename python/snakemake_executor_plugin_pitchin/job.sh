#!/bin/sh
# The command of every job. It needs only a POSIX shell and its usual utilities.
#
# plan.sh, beside this file, defines `prepare`, `run_stages`, `return_outputs` and `return_logs` in
# terms of the functions below. In /work/out the job leaves:
#
#   declared/N   the Nth output or log
#   undeclared/  the other files that it made or changed, by their absolute paths
#   links        each symbolic link's path and target, separated by NUL; pitchin returns few links
#   times.STEP   for each repeat of a benchmark, the uptime before and after, and the CPU times
#   failed       the step that failed, and its exit code

control=/work/.job
mirror=/work/.mirror
out=/work/out
running=

fail() {
    printf '%s\n' "$@" >&2
    exit 125
}

# Makes all that the mirror has under the folder $1 appear at its absolute path too.
expose() {
    for entry in "$mirror$1"/* "$mirror$1"/.[!.]* "$mirror$1"/..?*; do
        [ -e "$entry" ] || continue
        path=${entry#"$mirror"}
        [ "$path" != "$out" ] || continue
        if [ -d "$entry" ] && [ -d "$path" ]; then
            expose "$path"
        elif ! ln -sf "$entry" "$path" 2>/dev/null && ! cmp -s "$entry" "$path"; then
            fail "$path cannot be put at its path, which is read-only in this image" \
                "hint: move it out of the system's folders, or add \`localrule: True\` to the rule"
        fi
    done
}

# Enters the working directory $1, by that name unless the image has a folder of its own there.
enter() {
    mkdir -p "$mirror$1" && expose "" && cd "$mirror$1" || exit
    # shellcheck disable=SC3013 # Every shell has -ef and -ot.
    if [ "$1" -ef . ]; then cd "$1" || exit; fi
    : >"$control/started"
}

# Runs the command in the file $2 with the shell $1.
timed() (
    read -r before _ </proc/uptime
    "$1" "$2" || exit
    read -r after _ </proc/uptime
    {
        echo "$before $after"
        times
    } >>"$out/times.$step"
)

# start STEP SHELL THREADS REPEATS: starts a step in the background. Its failure ends the job.
start() {
    (
        step=$1 shell=$2 repeat=0
        if [ "$shell" = bash ] && ! command -v bash >/dev/null; then
            echo "This image has no bash, so the rule runs in sh." >&2
            shell="sh"
        fi
        export OMP_NUM_THREADS="$3" GOTO_NUM_THREADS="$3" OPENBLAS_NUM_THREADS="$3" MKL_NUM_THREADS="$3"
        export VECLIB_MAXIMUM_THREADS="$3" NUMEXPR_NUM_THREADS="$3"
        export TMPDIR=/tmp TMP=/tmp TEMPDIR=/tmp TEMP=/tmp
        while [ "$repeat" -lt "$4" ]; do
            timed "$shell" "$control/$step.$repeat.sh" || {
                echo "$step $?" >>"$out/failed"
                kill -USR1 $$
                exit
            }
            repeat=$((repeat + 1))
        done
    ) &
    running="$running $!"
}

# Starts a service, which runs until the job ends.
serve() {
    others=$running
    start "$@"
    running=$others
}

await_file() {
    until [ -e "$1" ]; do sleep 0.1; done
}

await_stage() {
    for process in $running; do
        wait "$process" || give_up
    done
    running=
}

return_file() {
    if [ -e "$2" ] || [ -L "$2" ]; then
        mv -- "$2" "$out/declared/$1" || exit
    fi
}

# Returns all that is left in the mirror once the files that were sent are gone.
return_undeclared() {
    command -v xargs >/dev/null || {
        echo "This image has no xargs, so only declared files come back." >&2
        return
    }
    xargs -0 rm -rf <"$control/discarded"
    # shellcheck disable=SC2016 # The inner shell expands these.
    xargs -0 sh -c 'for file; do [ "$file" -ot "$0" ] && printf "%s\0" "$file"; done' \
        "$control/started" <"$control/mentioned" | xargs -0 rm -f
    cd / && mv "$mirror" "$out/undeclared" || exit
}

list_links() {
    command -v find >/dev/null || return 0
    # shellcheck disable=SC2016 # The inner shell expands these.
    find "$out" -type l -exec sh -c \
        'for link; do printf "%s\0%s\0" "$link" "$(readlink "$link")" && rm "$link"; done' sh {} + >"$out/links"
}

# A failed job returns its logs, and its outputs only for --keep-incomplete.
salvage() {
    trap '' USR1 TERM
    [ -z "$keep_incomplete" ] || return_outputs
    return_logs
    list_links
}

give_up() {
    salvage
    code=1
    [ ! -s "$out/failed" ] || read -r _ code <"$out/failed"
    exit "$code"
}

keep_incomplete=
mkdir -p "$out/declared"
# shellcheck source=/dev/null
. "$control/plan.sh"
prepare
trap give_up USR1
trap 'salvage; wait; exit 143' TERM
run_stages
trap '' USR1
rm -f "$out/failed"
return_outputs
return_logs
[ -n "${shadow-}" ] || return_undeclared
list_links
