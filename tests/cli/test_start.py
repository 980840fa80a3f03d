"""The command loads only what it uses, since loading is most of a small export's time."""

import subprocess
import sys


def test_an_export_with_no_server_loads_no_http_library():
    code = "import sys, exportjobs.cli.export, exportjobs.cli.local; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "exportjobs.client.transport" in loaded
    assert not {"requests", "urllib3", "werkzeug"} & set(loaded)
