"""The entry point of `python -m pipeline` and of the `pipeline` script."""

import gc
import sys


def main() -> int:
    # XGBoost imports scikit-learn if it is installed, which adds a second or more to a search, and has no
    # setting to prevent that. The command never uses scikit-learn, so it hides the package. The Python API
    # does not, because its caller may need the package.
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
    gc.set_threshold(50_000)  # Imports and the search make many objects, and few of them form cycles.
    try:
        from pipeline.app.cli import run_command

        return run_command(sys.argv[1:])
    except KeyboardInterrupt:  # during the imports, before there is anything to keep
        return 130
    finally:
        gc.freeze()  # Python's last collection would take a few tenths of a second.


if __name__ == "__main__":
    sys.exit(main())
