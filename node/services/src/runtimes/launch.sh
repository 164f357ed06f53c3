# shellcheck shell=sh
# Runs a program in /work, then moves each file that it made or changed there to /work/out.
# The arguments are the program's file, and then the command that runs it.
program=${1#./}
shift
# /input has the inputs, and nothing else. Some programs pass over links, so small ones are copied.
input=
if [ ! -e /input ] && mkdir /input 2>/dev/null; then
    input=/input how=
    for entry in * .[!.]* ..?*; do
        if [ "$entry" = out ] || [ "$entry" = "$program" ] || [ ! -e "$entry" ]; then continue; fi
        if [ -z "$how" ]; then
            size=$(du -sk .) how=-Rs
            [ "${size%%[!0-9]*}" -gt 65536 ] || how=-Rp
        fi
        cp "$how" "/work/$entry" /input/
    done
fi
# Each program that is started here costs a short job a few percent.
start=/tmp/.pitchin-start
true 2>/dev/null >$start || start=$(mktemp)
# The time of change also shows a file that was given an old date. BusyBox compares only the time of
# modification, and only in whole seconds.
newer=-cnewer
[ -e /var/lib/dpkg/info/findutils.list ] || find "$start" $newer "$start" 2>/dev/null ||
    { newer=-newer; sleep 1; }
# A program that is stopped gets SIGTERM itself, and its files should still come back.
trap : TERM
"$@"
code=$?
# A large file with several names is a kept input, whose time of change other jobs move.
# A cell's file is pitchin's own, and is rewritten to show its last expression.
find . $input \( -path ./out -o -path ./pitchin_cell.js \) -prune -o \
    -type f \( -links 1 -o -size -16385k \) $newer "$start" -exec sh -c '
    lost=0
    for source; do
        file=$source
        case $source in /input/*) file=.${source#/input} ;; esac
        [ -d "out/${file%/*}" ] || mkdir -p "out/${file%/*}"
        if [ -e "out/$file" ]; then
            echo "pitchin: ${file#./} was left behind, because out/${file#./} has its name" >&2
        else
            mv "$source" "out/$file" || lost=1
        fi
    done
    exit $lost' sh {} + || [ $code != 0 ] || code=1
exit $code
