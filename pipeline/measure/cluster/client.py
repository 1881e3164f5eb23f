"""Connects to a Dask scheduler, or starts one on this machine."""

import logging
import re
from contextlib import ExitStack
from pathlib import Path

import distributed

from pipeline.base.errors import ConfigError
from pipeline.measure.runner import RunnerError, RunnerSettings


def connect(settings: RunnerSettings, stack: ExitStack) -> distributed.Client:
    """Connect to the Dask cluster in `settings`, or start a local one. Closing `stack` closes both."""
    address, security = settings.address, _security(settings)
    if address and not re.fullmatch(r"(\w+://)?[^/\s]+:\d{1,5}/?", address):
        raise ConfigError(f"runner.address={address}: write it as tcp://HOST:PORT or tls://HOST:PORT.")
    if not address:
        # Dask's worker processes would need a `__main__` guard, so use threads. Kernels run in a child.
        cluster = distributed.LocalCluster(
            host="127.0.0.1", protocol="tcp", processes=False, n_workers=1, threads_per_worker=1,
            dashboard_address=None, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, memory_limit=0,
            silence_logs=logging.CRITICAL,
        )  # fmt: skip
        address = stack.enter_context(cluster).scheduler_address
    try:
        client = distributed.Client(
            address, timeout=settings.connect_timeout, security=security, set_as_default=False
        )
    except (ValueError, TypeError) as error:
        fix = "Write it as tcp://HOST:PORT"
        if address.startswith("tls:"):
            fix = "Give runner.tls_ca_file, runner.tls_cert and runner.tls_key"
        raise ConfigError(f"runner.address={address}: {error}. {fix}.") from None
    except (OSError, RuntimeError) as error:
        raise RunnerError(
            f"The Dask scheduler at {address} cannot be reached: {error}. Check runner.address, and that "
            "`dask scheduler` runs there."
        ) from None
    stack.callback(client.close, 2)
    return client


def _security(settings: RunnerSettings) -> distributed.Security | None:
    """Return the TLS settings, or None to use Dask's own configuration."""
    files = {"tls_ca_file": settings.tls_ca_file, "tls_cert": settings.tls_cert, "tls_key": settings.tls_key}
    for key, path in files.items():
        if path and not Path(path).is_file():
            raise ConfigError(f"runner.{key}: there is no file {path}.")
    if not any(files.values()):
        return None
    if not (settings.address or "").startswith("tls://") or not (settings.tls_ca_file and settings.tls_cert):
        raise ConfigError("TLS needs runner.address=tls://HOST:PORT, runner.tls_ca_file and runner.tls_cert.")
    return distributed.Security(
        tls_ca_file=settings.tls_ca_file, tls_client_cert=settings.tls_cert, tls_client_key=settings.tls_key
    )
