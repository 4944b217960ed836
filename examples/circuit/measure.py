"""One ngspice run: measure.py NETLIST.

Prints what the netlist measures as JSON. Needs `ngspice` (on Debian: apt install ngspice).
"""

import json
import re
import subprocess
import sys


def measure(netlist: str) -> dict[str, float]:
    printed = subprocess.run(["ngspice", "-b", netlist], stdout=subprocess.PIPE, text=True, check=True).stdout
    print(printed)  # for the run's log
    found = dict(re.findall(r"^result (\w+) (\S+)", printed, re.MULTILINE))
    if distortion := re.search(r"THD: *(\S+) %", printed):
        found["distortion"] = distortion[1]
    return {name: float(value) for name, value in found.items()}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
