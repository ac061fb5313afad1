from product.interface import FROZEN, describe


def test_the_public_functions_flags_settings_and_routes_are_those_frozen():
    """Whatever has been released must stay. `interface.py` says how to record an addition."""
    assert describe() == FROZEN.read_text().splitlines()
