"""`tensortool doctor`."""

import click

from tensortool.cli import results
from tensortool.cli.main import FAILED, command
from tensortool.cli.messages import Reporter


@command("doctor", examples=[("See whether the GPU can be used", "tensortool doctor")])
def doctor() -> None:
    """Describe this installation and check each device.

    Prints versions, the processor's features, the threads, the kernel cache and the GPU, and
    runs each available device on inputs with known answers. The status is 1 if one fails.
    """
    from tensortool.inspection.doctor import examine

    Reporter().announce_compiles()
    findings = list(examine())
    results.print_table(None, [(finding.subject, finding.text) for finding in findings])
    click.get_current_context().exit(FAILED if any(f.is_fault for f in findings) else 0)
