"""The `roost.tool` decorator."""

import roost as package


def test_a_marked_function_stays_as_it_was():
    assert package.tool(double := lambda x: 2 * x) is package.tool(name="twice", timeout=5)(double) is double
    assert double(2) == 4
