"""Functions that tests send to Dask workers, which must be able to import them."""

import sys
from dataclasses import replace

from pipeline.codegen.hardware.host import host_target


def chip_by_name():
    """Return a target that is named after the worker, as if each worker had a different chip."""
    return replace(host_target(1), chip=sys.argv[sys.argv.index("--name") + 1])
