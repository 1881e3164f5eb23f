"""A strict stand-in for NVIDIA's driver, under the real `cuda-bindings`.

`libcuda.c` is the library that the bindings load, `driver.py` implements the API, `machine.py` models the
GPUs, and `kernels.py` checks PTX and runs its kernels on the host. These variables configure a process:

FAKE_CUDA_VERSION  the driver's API version; by default 12000, which is driver 525
FAKE_CUDA_FAIL     FUNCTION=STATUS, to make one function fail, as in cuDevicePrimaryCtxRetain=46
"""

import os
import subprocess
from pathlib import Path


def build(folder):
    """Compile the library into the folder, and return the environment variables that make a child load it."""
    source, library = Path(__file__).with_name("libcuda.c"), Path(folder, "libcuda.so.1")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library], check=True)
    search_path = filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
    return {"FAKE_CUDA": "1", "LD_LIBRARY_PATH": os.pathsep.join(search_path)}
