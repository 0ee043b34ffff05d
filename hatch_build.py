"""The wheel's build hook: compile the commonest kernels, so that a first job need not."""

import os
import shutil
import subprocess
import sys

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

INSTALLED = "tensortool/backends/cpu/compile/installed"
FILL = """
from tensortool.backends.cpu.compile import cache, target
from tensortool.inspection.precompile import precompile
from tensortool.core.resources import Resources

precompile(cache.INSTALLED, [target.runnable().name], True, Resources())
"""


class Hook(BuildHookInterface):
    """The wheel still suits any machine, since one of another level compiles on first use."""

    def initialize(self, version, build_data):
        if os.environ.get("TENSORTOOL_PRECOMPILE") == "0":
            return
        if version != "editable":
            self.clean([version])
        if subprocess.run([sys.executable, "-c", FILL], cwd=self.root).returncode:
            self.app.display_warning("no kernels were compiled; jobs will compile their own")
        build_data["artifacts"].append(f"/{INSTALLED}")

    def clean(self, versions):
        """Kernels of earlier sources would only fill the wheel."""
        shutil.rmtree(os.path.join(self.root, INSTALLED), ignore_errors=True)
