from dataclasses import dataclass, field
from typing import Annotated, Literal

import pytest

from pipeline.base.errors import ConfigError
from pipeline.base.schema import READER


def even(number):
    if number % 2:
        raise ValueError("expected an even number")
    return number


@dataclass(frozen=True)
class Box:
    kind: Literal["box"]
    sides: tuple[int, int]


@dataclass(frozen=True)
class Ball:
    kind: Literal["ball"]
    radius: float = 1.0

    def __post_init__(self):
        if self.radius > 9:
            raise ConfigError("The ball is too large.")


@dataclass(frozen=True)
class Scene:
    body: Box | Ball | None = None
    copies: Annotated[int, even] = 2
    sizes: dict[str, int] = field(default_factory=dict)


def test_values_are_converted():
    data = {"body": {"kind": "box", "sides": ["4", 1e3]}, "sizes": {"M": 2.0}}
    assert READER.read(Scene, data) == Scene(Box("box", (4, 1000)), 2, {"M": 2})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"body": {"kind": "box", "sidez": [1, 2]}}, "unknown key 'body.sidez'. Did you mean 'body.sides'?"),
        ({"radius": 2}, "unknown key 'radius'. Did you mean 'body.radius'?"),
        ({"body": {"kind": "box"}}, "the key 'body.sides' is missing."),
        ({"body": {"kind": "bal"}}, "body.kind: unknown value 'bal'. Did you mean 'ball'?"),
        ({"body": {"kind": "box", "sides": [1]}}, "body.sides: the list [1] has too few values."),
        ({"body": {"kind": "box", "sides": [1, 2, 3]}}, "body.sides: the list [1, 2, 3] has too many"),
        ({"body": {"kind": "ball", "radius": 10**400}}, "body.radius: the number is too large."),
        ({"body": {"kind": "ball", "radius": 10}}, "The ball is too large."),
        ({"copies": 3}, "copies: expected an even number."),
        ({"copies": True}, "copies: expected a number"),
        ({"sizes": {"M": None}}, "sizes.M: cannot be null."),
        ([], "expected a mapping"),
    ],
)
def test_an_error_names_the_key(data, message):
    with pytest.raises(ConfigError) as caught:
        READER.read(Scene, data, "scene.yaml")
    assert str(caught.value).startswith(f"scene.yaml: {message}")
