import sys
from pathlib import Path

from lendgrid.cli import main

if not sys.flags.safe_path:
    # `python -m` looks in the working folder first, where a node.py or mesh.py would hide ours.
    sys.path[:] = [*sys.path[1:], str(Path(__file__).parents[1])]
main(prog_name="lendgrid")
