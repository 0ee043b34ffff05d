"""`tensortool resize`."""

from typing import Any

from tensortool.cli import options as shared
from tensortool.cli.commands.upsample import resize_of, resize_options
from tensortool.cli.main import command


@command(
    "resize",
    everyday=(
        "--size",
        "--scale-factor",
        "--fit",
        "--shrink-only",
        "--size-from",
        "--spacing",
        "--like",
        "--labels",
        "--output",
        "--recursive",
    ),
    examples=[
        ("Shrink a picture", "tensortool resize photo.jpg --fit 200,200 -o small.jpg"),
        (
            "Give a label mask the size of its photograph",
            "tensortool resize mask.png --size-from photo.jpg -o full.png",
        ),
        ("Give a CT voxels of 1 mm", "tensortool resize ct.nii.gz --spacing 1 -o fine.nii.gz"),
        ("Resize a data set", "tensortool resize photos/ -r --short-side 256 -o small/"),
        (
            "Take a model's scores back to masks, by the --report of prepare",
            "tensortool resize scores.npy --undo placed.jsonl --argmax C \\\n"
            "  --format png -o masks/",
        ),
    ],
)
@resize_options(
    shared.mode(default="the one that the data calls for"),
    shared.filter_option(
        "--antialias/--no-antialias",
        default=None,
        help="Widen the filter when shrinking. On, unless --convention is given.",
    ),
    shared.filter_option(
        "--premultiply-alpha/--no-premultiply-alpha",
        default=None,
        help="Weight colours by alpha, to avoid halos. On, unless --convention is given.",
    ),
    shared.arithmetic(default_convention="none; one gives just that library's result"),
    labels=shared.labels("Labels"),
)
def resize(**options: Any) -> None:
    """Resize pictures, masks, scans and maps as each needs.

    Give one of the sizes. Pictures get Lanczos, labels a vote, and measurements the mean of what
    each output covers, or linear interpolation where they grow. To match PyTorch or another
    library exactly, take upsample.
    """
    from tensortool.cli.job import run_job
    from tensortool.ops.auto import AutoResize

    asked, options = resize_of(options)
    operator = AutoResize(
        asked,
        options["labels"],
        options["antialias"],
        options["premultiply_alpha"],
        is_exact=options["convention"] is not None,
        keeps_palette=options["palette"] == "keep",
        keeps_nan=options["nodata"] == "none",
    )
    drafts = operator.drafts and not (options["layout"] or options["slice"])
    run_job(operator, options | {"choose": operator.for_input, "drafts_jpegs": drafts})
