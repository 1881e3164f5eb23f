"""Generates docs/keys.md: the keys and their meanings from the typed config, and the defaults from conf/."""

import inspect
import re
from dataclasses import MISSING, fields, is_dataclass
from typing import Literal, get_args, get_origin

import yaml

from pipeline.app.config.schema import Config
from pipeline.base.schema import key_types
from tests.support.command import ROOT

HEAD = """# Keys

<!-- Generated from the typed config by `pytest tests/test_docs.py --update-golden`. Do not edit. -->

These are the keys that [the command](configuration.md) and [the Python API](python.md) take.
"""
COLUMNS = "| Key | Default | Meaning |\n|---|---|---|"
FIELD = re.compile(r"((?:^    # .*\n)*)^    (\w+): [^#\n]*(?:# (.*))?$", re.MULTILINE)


def key_table():
    types, (defaults, groups) = key_types(Config), shipped_config()
    meanings = {}
    for prefix, classes in {"": [Config], **{f"{key}.": each for key, each in types.items()}}.items():
        for cls in filter(is_dataclass, classes):
            for above, name, beside in FIELD.findall(inspect.getsource(cls)):
                if comment := " ".join(above.replace("    #", "").split()) or beside:
                    meanings.setdefault(prefix + name, comment)
            for field in fields(cls):
                if field.default is not MISSING and not is_dataclass(field.default):
                    defaults.setdefault(prefix + field.name, field.default)

    def row(key):
        choices = [f"`{x}`" for each in types[key] if get_origin(each) is Literal for x in get_args(each)]
        is_tag = key.endswith(".kind")  # It tells the classes of a union apart, and each has its own choices.
        meaning = meanings[key] + (f" One of {', '.join(choices)}." if choices and not is_tag else "")
        return f"| `{key}` | {written(defaults[key]) if key in defaults else ''} | {meaning} |"

    sections = [key for key in types if "." not in key and is_dataclass(types[key][0])]
    lines = [HEAD, COLUMNS, *(row(key) for key in types if "." not in key and key not in sections)]
    for section in sections:
        intro = meanings[section]
        if section in groups:
            files = sorted(path.stem for path in (ROOT / "conf" / section).glob("*.yaml"))
            intro += f" `{section}=` selects a file of these keys: {', '.join(f'`{x}`' for x in files)}."
            intro += f" The default is `{groups[section]}`."
        lines += [f"\n## {section}\n\n{intro}\n", COLUMNS]
        lines += [row(key) for key in types if key.startswith(f"{section}.")]
    return "\n".join(lines) + "\n"


def shipped_config():
    """Return each key's default, and the default file of each group."""
    root = yaml.safe_load((ROOT / "conf/config.yaml").read_text())
    groups = {group: name for entry in root.pop("defaults")[1:] for group, name in entry.items()}
    return dict(flattened(root | {group: group_file(group, name) for group, name in groups.items()})), groups


def group_file(group, name):
    values = yaml.safe_load((ROOT / "conf" / group / f"{name}.yaml").read_text())
    bases = [group_file(group, base) for base in values.pop("defaults", []) if base != "_self_"]
    return {key: value for each in (*bases, values) for key, value in each.items()}


def flattened(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def written(value):
    if variable := re.fullmatch(r"\$\{oc\.env:(\w+),'?(.*?)'?\}", str(value)):
        return f"`${variable[1]}`, or else `{variable[2]}`"
    return f"`{yaml.safe_dump(value, default_flow_style=True).splitlines()[0]}`"
