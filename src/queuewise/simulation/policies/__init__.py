"""The scheduling policies. A new one is a module with a `Recipe`, and a line here that says where that is.

This file imports none of them, so that the command line can name the policies without waiting for Numba.
"""

POLICIES = {
    "fcfs": "easy:FCFS",
    "easy": "easy:EASY",
    "sjbf": "easy:SJBF",
    "conservative": "conservative:CONSERVATIVE",
    "priority-easy": "easy:PRIORITY_EASY",
    "weighted": "weighted:WEIGHTED",
    "multifactor": "multifactor:MULTIFACTOR",
    "site": "easy:SITE",
    "first-price": "easy:FIRST_PRICE",
    "first-reward": "easy:FIRST_REWARD",
    "genetic": "genetic:GENETIC",
    "optimal": "optimal:OPTIMAL",
}
