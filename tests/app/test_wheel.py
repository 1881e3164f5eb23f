"""The command, from a built wheel and outside the checkout."""

import os
import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.support.command import ROOT


def test_the_wheel_is_whole(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    [info] = site.glob("*.dist-info")
    assert {path.name for path in site.iterdir()} == {"pipeline", info.name}
    assert "pipeline = pipeline.__main__:main" in (info / "entry_points.txt").read_text()
    for path in [*(ROOT / "pipeline").rglob("*.txt"), *(ROOT / "pipeline").rglob("*.j2")]:
        assert (site / path.relative_to(ROOT)).exists()

    done = subprocess.run(
        [sys.executable, "-m", "pipeline", "+op=gemm", "op.shape.M=8", "mode=show"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "# Loop nest" in done.stdout
