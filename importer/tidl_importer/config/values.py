"""The types of value that only convert.txt has."""

from enum import Enum
from pathlib import Path
from typing import Literal, NamedTuple

from tidl_importer.config.steps import Step
from tidl_proto.errors import excerpt
from tidl_proto.files import typed_path
from tidl_proto.values import Parser, Setting, choice, flag, integer, integers, numbers
from tidl_runtime.yolo import FAMILIES

# The highest group number that a config may give; it fits in a byte.
_MAX_GROUP = 254
# Models take values no larger than pixels, and the usual divisors start near 57.
_LIKELY_DIVISOR = 8
# Four times a pixel's range.
_FARTHEST_MEAN = 1024

USUAL_CHOICES = """add what the model was trained with. The usual choices are:
    0..1           inScale = 1/255
    -1..1          inMean = 127.5
                   inScale = 1/127.5
    torchvision    inMean = 123.675 116.28 103.53
                   inScale = 1/58.395 1/57.12 1/57.375
    plain 0..255   inScale = 1"""


def size(limit: int) -> Parser[int | None]:
    """TI's configs write -1 for a size that is not set."""
    return lambda setting: None if setting.text == "-1" else integer(1, limit)(setting)


def percent(most: int) -> Parser[float]:
    def parse(setting: Setting) -> float:
        values = numbers(setting._replace(written=setting.text.rstrip("% ")))
        if len(values) != 1 or not (values[0] == 0 or 1 <= values[0] <= most):
            hint = f"give 0, or a percentage from 1 to {most}, as in 25"
            raise setting.error(f"is {excerpt(setting.text)}", hint)
        return values[0]

    return parse


def positive(hint: str) -> Parser[float]:
    def parse(setting: Setting) -> float:
        values = numbers(setting)
        if len(values) != 1 or values[0] <= 0:
            raise setting.error("is not one positive number", hint)
        return values[0]

    return parse


def means(setting: Setting) -> list[float]:
    values = numbers(setting)
    largest = max(map(abs, values), default=0)
    if largest > _FARTHEST_MEAN:
        raise setting.error("is far outside 0..255", "give it in pixel units")
    if 0 < largest < 1:
        in_pixels = " ".join(f"{255 * value:.6g}" for value in values)
        raise setting.error(
            "is for values of 0..1, and must be in pixel units, 0..255",
            f"write inMean = {in_pixels}, and make inScale 1 / (255 x the deviation)",
        )
    return values


def factors(setting: Setting) -> list[float]:
    values = numbers(setting)
    for text, value in zip(setting.items(), values, strict=True):
        if value == 0:
            raise setting.error(
                "is 0", "give a factor such as 1/255 or 0.0039, with a decimal point"
            )
        if abs(value) >= _LIKELY_DIVISOR and "/" not in text:
            raise setting.error(
                f"multiplies each pixel by {text}; to divide, write 1/{text} (or, if you do mean"
                f" to multiply, {text}/1)",
                USUAL_CHOICES,
            )
    return values


def steps(setting: Setting) -> set[Step]:
    known = {step.value: step for step in Step}
    names = [name.lower() for name in setting.items()]
    for name in names:
        if name not in known:
            raise setting.error(f"names {excerpt(name)}", f"give any of {', '.join(known)}")
    return {known[name] for name in names}


def groups(setting: Setting) -> list[int] | Literal["auto"]:
    return "auto" if setting.text.lower() == "auto" else integers(0, _MAX_GROUP)(setting)


def dynamic_style(setting: Setting) -> None:
    if integer(0, 1)(setting) != 1:
        raise setting.error("is 0", "TI's runtime supports only 1")


def real_weights(setting: Setting) -> None:
    if flag(setting):
        raise setting.error("asks for random weights", "remove it; `tidl check` needs no weights")


class ResizeType(Enum):
    EXACT = "0"
    SHORTER = "1"
    LETTERBOX = "3"


resize_type = choice(
    {kind.value: kind for kind in ResizeType} | {kind.name.lower(): kind for kind in ResizeType}
)


def colour(setting: Setting) -> tuple[int, int, int]:
    """Blue, green and red, as OpenCV orders them."""
    values = integers(0, 255)(setting)
    if len(values) not in (1, 3):
        raise setting.error(f"has {len(values)} values", "give one grey, or red, green and blue")
    red, green, blue = values if len(values) == 3 else values * 3
    return blue, green, red


def share(setting: Setting) -> float:
    values = numbers(setting)
    if len(values) != 1 or not 0 <= values[0] <= 1:
        raise setting.error(f"is {excerpt(setting.text)}", "give one number from 0 to 1, as in 0.4")
    return values[0]


class Decoder(NamedTuple):
    """One of ours or, with a `file`, the user's function."""

    name: str
    file: Path | None = None


def decoder(setting: Setting) -> Decoder:
    ours = ("ssd", *FAMILIES)
    if setting.text.lower() in ours:
        return Decoder(setting.text.lower())
    file, _, function = (part.strip() for part in setting.text.rpartition(":"))
    if not file.lower().endswith(".py") or not function.isidentifier():
        hint = f"give one of {', '.join(ours)}, or your own FILE.py:FUNCTION"
        raise setting.error(f"is {excerpt(setting.text)}", hint)
    return Decoder(function, typed_path(file))
