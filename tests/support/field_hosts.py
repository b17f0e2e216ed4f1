"""Builds the hosts of tests/field, each written as its differences from the healthy host."""

from pathlib import Path

import yaml

from tests.support.field_steps import clusters, containers, driver, system
from tests.support.healthy_driver import BUS_IDS, DRIVER, KERNEL, LIBRARIES, MODULE

FOLDER = Path(__file__).parents[1] / "field"
WORDS = {"$DRIVER": DRIVER, "$KERNEL": KERNEL, "$LIBRARIES": LIBRARIES, "$MODULE": MODULE}
WORDS |= {"$GPU0": BUS_IDS[0], "$GPU1": BUS_IDS[1], "$OPERATOR": containers.OPERATOR}
STEPS = {
    name: step
    for module in (system, driver, containers, clusters)
    for name, step in vars(module).items()
    if getattr(step, "__module__", None) == module.__name__
}


def cases(pattern):
    text = "".join(path.read_text() for path in sorted(FOLDER.glob(f"{pattern}.yaml")))
    for word, value in WORDS.items():
        text = text.replace(word, value)
    return yaml.load(text, yaml.CSafeLoader)


def build(host, steps):
    """Each step is a function's name, or a mapping from one to its argument."""
    for step in steps:
        if isinstance(step, str):
            STEPS[step](host)
        else:
            [(name, argument)] = step.items()
            STEPS[name](host, argument)
