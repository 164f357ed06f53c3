# shellcheck shell=sh
# Follows a failed install. pip's default index keeps its files on a second host, which pip never
# asks for if the first is refused. Asking for it here lets one refusal name both.
status=$?
python3 - >/dev/null 2>&1 <<'END'
from urllib.request import Request, urlopen
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI

options, _ = create_command("install").parse_args([])
indexes = [url.rstrip("/") for url in [options.index_url, *options.extra_index_urls]]
if not options.no_index and PyPI.simple_url in indexes:
    urlopen(Request("https://" + PyPI.file_storage_domain, method="HEAD"), timeout=5)
END
exit $status
