# shellcheck shell=sh
# Installs the Python packages that are its arguments. With few retries, a refused host fails fast.
PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --quiet --disable-pip-version-check --no-input \
    --retries 2 -- "$@" && exit
