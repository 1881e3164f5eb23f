"""The command line: flags, sweeps and exit statuses."""

import argparse
import io
import os
import signal
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from omegaconf import OmegaConf

from pipeline.app.config.compose import DATA_FOLDERS, data_options, group_options
from pipeline.app.config.requests import make_requests
from pipeline.app.folders import DISK_FULL
from pipeline.app.job import Job
from pipeline.app.statuses import BAD_INPUT, DONE, FAILED, INTERRUPTED
from pipeline.app.terminal.console import Console
from pipeline.base.errors import ConfigError, TilewrightError, UserError, suggestion
from pipeline.base.yaml_text import dump_yaml


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}. See --help.")


def run_command(arguments: Sequence[str]) -> int:
    """Run the command and return its exit status. An expected failure prints one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for characters that the terminal cannot encode
    console = Console()
    with _sigterm_as_ctrl_c(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: console.warn(str(message))
        return _reporting_errors(lambda: _dispatch(arguments, console), console)


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """Turn SIGTERM into KeyboardInterrupt inside the `with` block.

    Later SIGTERMs are ignored, because `timeout` signals the process and then its whole group.
    """

    def interrupt(*_: object) -> NoReturn:
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _reporting_errors(action: Callable[[], int], console: Console) -> int:
    try:
        return action()
    except KeyboardInterrupt:
        console.warn("interrupted. Everything measured so far is kept.")
        return INTERRUPTED
    except TilewrightError as error:
        console.error(str(error))
        return BAD_INPUT if isinstance(error, UserError) else FAILED
    except BrokenPipeError:  # the reader has gone, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        advice = " Free some space, or choose another output_dir." if error.errno in DISK_FULL else ""
        console.error(f"{place}{error.strerror or error}.{advice}")
        return FAILED


def _dispatch(arguments: Sequence[str], console: Console) -> int:
    flags = _parse_flags(arguments)
    if flags.help:
        console.print(_help(flags.config_dir))
        return DONE
    requests = make_requests(flags.overrides, flags.config_dir, flags.multirun)
    if flags.cfg:
        shown = (_show_config(Job(request, console), flags.cfg, flags.package) for request in requests)
        console.print("---\n".join(shown).rstrip())
        return DONE
    if requests[0].varied is None:
        return _run(Job(requests[0], console))
    from pipeline.app.sweep.run import run_sweep

    return run_sweep(requests, console, lambda job: _reporting_errors(partial(_run, job), console))


def _parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse Hydra's flags, which may stand anywhere among the overrides."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    flags = [
        parser.add_argument("--help", "-h", action="store_true"),
        parser.add_argument("--multirun", "-m", action="store_true"),
        parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"]),
        parser.add_argument("--package", "-p"),
        parser.add_argument("--resolve", action="store_true"),  # what --cfg shows is always resolved
        parser.add_argument("--config-dir", "-cd", type=lambda text: Path(text).expanduser()),
    ]
    parsed, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        hint = suggestion(unknown[0], [flag.option_strings[0] for flag in flags])
        raise ConfigError(f"Unknown flag {unknown[0]}; a setting is written KEY=VALUE, with no dashes.{hint}")
    return parsed


def _run(job: Job) -> int:
    with job:
        import_module(f"pipeline.app.modes.{job.config.mode}").run(job)
    return DONE


def _show_config(job: Job, part: str, package: str | None) -> str:
    data: Any = {} if part == "hydra" else job.settings_data()
    if part != "job":
        data = {"hydra": OmegaConf.to_container(job.request.hydra)} | data
    for key in package.split(".") if package else ():
        if not isinstance(data, dict) or key not in data:
            raise ConfigError(f"--package {package}: the config has no such key.")
        data = data[key]
    return dump_yaml(data)


def _help(config_dir: Path | None) -> str:
    options = {key: data_options(key, config_dir) for key in DATA_FOLDERS} | group_options(config_dir)
    lines = [
        textwrap.fill(", ".join(names), 100, initial_indent=f"  {key + '=':<14}", subsequent_indent=" " * 16)
        for key, names in options.items()
    ]
    return (Path(__file__).parent / "help.txt").read_text().format(options="\n".join(filter(None, lines)))
