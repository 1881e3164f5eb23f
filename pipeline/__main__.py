"""`python -m pipeline`, and the `pipeline` script."""

import sys


def main() -> int:
    # XGBoost would spend over a second importing scikit-learn, which it can do without.
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
    try:
        from pipeline.app.cli import run_command

        return run_command(sys.argv[1:])
    except KeyboardInterrupt:  # during the imports, before there is anything to keep
        return 130


if __name__ == "__main__":
    sys.exit(main())
