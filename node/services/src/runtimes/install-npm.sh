# shellcheck shell=sh
# Installs the Node packages that are its arguments. They get a tree of their own, so that their
# dependencies replace none of the runtime's libraries, and are linked into /node_modules.
set -e
for package; do
    shift
    [ -d "/node_modules/$package" ] || set -- "$@" "$package"
done
[ $# != 0 ] || exit 0
tree=/opt/pitchin-packages
mkdir -p $tree /usr/local/bin
cd $tree
[ -e package.json ] || echo '{}' >package.json
# With short pauses between retries, a refused host fails fast.
npm install --loglevel error --no-audit --no-fund --no-update-notifier \
    --fetch-retry-mintimeout 100 --fetch-retry-maxtimeout 1000 -- "$@"
for name in $(node -p 'Object.keys(require("./package.json").dependencies).join(" ")'); do
    link=/node_modules/$name
    mkdir -p "${link%/*}"
    rm -rf "$link"
    ln -s "$tree/node_modules/$name" "$link"
done
for program in "$tree"/node_modules/.bin/*; do
    [ ! -e "$program" ] || command -v "${program##*/}" >/dev/null || ln -s "$program" /usr/local/bin
done
