# shellcheck shell=sh
# Runs a notebook cell, then copies the files that it made or changed in the working folder.
# The arguments are the language, the folder for the copies, and the command that runs the cell.
# It comes after runtimes/standby.sh. Each program that is started here costs a short cell a fifth of its time.
language=$1 out=$2 start=$2.start
shift 2
max_files=100 max_mib=100

# /work outlasts a stop of the workspace, and /dev/shm does not.
has_run=/work/.pitchin-cell-$language is_live=/dev/shm/.pitchin-cell-$language
if [ -e "$has_run" ] && [ ! -e "$is_live" ]; then
    echo "pitchin: the workspace had stopped, so the variables and imports of earlier cells are gone; its files are kept" >&2
fi
true 2>/dev/null >"$is_live" && true 2>/dev/null >"$has_run"

is_empty() {
    set -- "$1"/* "$1"/.[!.]* "$1"/..?*
    for entry; do
        if [ -e "$entry" ] || [ -h "$entry" ]; then return 1; fi
    done
}

if [ ! -d "$out" ] || [ -h "$out" ] || ! is_empty "$out"; then
    rm -rf "$out" && mkdir -p "$out" || exit
fi
true >"$start" || exit
# BusyBox compares only the time of modification, and only in whole seconds. An empty file notes
# that this find can do better.
newer=-cnewer
[ -e "$out$newer" ] || { find "$start" $newer "$start" 2>/dev/null && true >"$out$newer"; } ||
    { newer=-newer; sleep 1; }
# A cell that is interrupted gets the signal itself, and its files should still come back.
trap : INT TERM
if ! ask_standby "$out.$language" "$start"; then
    "$@"
    code=$?
fi

count=0
find . \( -name '.?*' -o -name __pycache__ -o -name node_modules \) -prune -o -type f $newer "$start" -print 2>/dev/null |
    while IFS= read -r file; do
        count=$((count + 1))
        if [ $count -gt $max_files ]; then
            echo "pitchin: only $max_files of the cell's files are returned as outputs" >&2
            break
        elif [ "$(wc -c <"$file")" -gt $((max_mib << 20)) ]; then
            echo "pitchin: ${file#./} is not returned as an output, because it is over $max_mib MiB" >&2
        elif [ -e "$out/$file" ]; then
            echo "pitchin: ${file#./} is not returned as an output, because a figure has its name" >&2
        else
            mkdir -p "$out/${file%/*}" && cp "$file" "$out/$file"
        fi
    done
# This saves the node a request for the folder.
if [ "$code" -le 1 ] && is_empty "$out"; then code=$((code + 100)); fi
exit "$code"
