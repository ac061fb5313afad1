import re

from product.interface import FROZEN, describe


def test_the_public_functions_flags_settings_and_routes_are_those_frozen():
    """`interface.py` says how to record an addition."""
    assert describe() == FROZEN.read_text().splitlines()


def _facts(lines):
    """Each name, flag or field with its owner. A positional argument also has its place."""
    facts = set()
    for line in lines:
        if call := re.fullmatch(r"(.*?)\((.*)\)", line):
            by_place, _, by_name = call[2].partition("*, ")
            places = enumerate(by_place.removesuffix(", ").split(", "))
            facts |= {(call[1], place, argument.partition("=")[0]) for place, argument in places}
            facts |= {
                (call[1], each) for each in (*by_place.split(", "), *by_name.split(", ")) if "=" in each
            }
        else:
            owner, _, names = line.partition(": ")
            facts |= {(owner, name) for name in ("", *names.split())}
    return facts


def test_the_released_interface_only_grows():
    released = FROZEN.with_name("interface-released.txt").read_text().splitlines()
    assert _facts(released) - _facts(FROZEN.read_text().splitlines()) == set()
    assert _facts(released) - _facts(line.replace("k=10", "count=10") for line in released)
