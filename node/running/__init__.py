"""Runs units: a warm runner for each slot and job, inside a sandbox.

    daemon                   trusted                untrusted
    Runner ── Channel ────── guardian ── sandbox ── program ── unit
       └───── Workspace

The program starts units and gathers what they print. The guardian ends every process below it when
the daemon hangs up or dies. The workspace moves files in and out. See docs/sandbox.md.
"""

from node.running.choosing import choose_sandbox
from node.running.runner import Runner
from node.running.sandbox import Sandbox
from node.running.tasks import Finished, Input, Output, Setup, Task

__all__ = ["Finished", "Input", "Output", "Runner", "Sandbox", "Setup", "Task", "choose_sandbox"]
