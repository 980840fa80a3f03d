#!/usr/bin/env python3
"""Submit an export, watch it with a progress bar, and save the verified file: `exportjobs export` as a script.

scripts/poll.py --url http://127.0.0.1:8000 --rows 40000 -o orders.csv
"""

from exportjobs.cli.export import export

if __name__ == "__main__":
    export()
