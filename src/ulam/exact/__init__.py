"""Laws of one variable, computed without random numbers.

`search` finds the mass, `ends` follows it beyond the reach of floats, `panels` holds it as polynomials, `survey` puts
the three together, `law` answers questions about the result, and `inverse` draws from it.
"""
