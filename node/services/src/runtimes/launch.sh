# shellcheck shell=sh
# Runs a program in /work, then moves each file that it made or changed there to /work/out.
{ [ -e /input ] || ln -s /work /input; } 2>/dev/null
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
find . -path ./out -prune -o -type f \( -links 1 -o -size -16385k \) $newer "$start" -exec sh -c '
    lost=0
    for file; do
        [ -d "out/${file%/*}" ] || mkdir -p "out/${file%/*}"
        if [ -e "out/$file" ]; then
            echo "pitchin: ${file#./} was left behind, because out/${file#./} has its name" >&2
        else
            mv "$file" "out/$file" || lost=1
        fi
    done
    exit $lost' sh {} + || [ $code != 0 ] || code=1
exit $code
