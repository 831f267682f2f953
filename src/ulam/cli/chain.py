"""`ulam chain`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import ulam
from ulam.cli.options import Json, Out, Plot, Seed, count
from ulam.core.errors import InputError, ReliabilityWarning

_MOST_MIXED = 500  # states, for which the mixing time is quick


def chain(
    matrix: Annotated[Path, Argument(help="A table of text: a transition matrix, or moves as from, to, probability.")],
    start: Annotated[str | None, Option(metavar="STATE", help="Where --steps and --simulate begin.")] = None,
    steps: Annotated[int | None, count("Also give the law after so many steps.", min=0)] = None,
    simulate: Annotated[int | None, count("Also give a random path of so many steps.", min=0)] = None,
    target: Annotated[
        list[str] | None,
        Option(metavar="STATE", help="Also give the chance of reaching it, and the mean time. May be repeated."),
    ] = None,
    out: Out = None,
    plot: Plot = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Find a Markov chain's classes and stationary law.

    \b
    Example:
      ulam chain weather.csv --start sun --steps 3 --target rain
    """
    from ulam.cli.outputs import Outputs, as_csv
    from ulam.core.progress import Progress
    from ulam.core.sheets import Sheet, abridged

    outputs = Outputs([matrix], out, plot, as_json)
    if (start is None) != (steps is None and simulate is None):
        raise InputError("--start goes with --steps or --simulate, and they with it.")
    with (
        Progress(None) as report,
        warnings.catch_warnings(record=True, action="always", category=ReliabilityWarning) as caught,
    ):
        model = ulam.MarkovChain.read(matrix)
        states = {str(state): state for state in model.states}
        origin, targets = states.get(start or "", start), [states.get(each, each) for each in target or ()]
        report("Solving", 1, 3)
        facts, columns = _structure(model)
        report("Solving", 2, 3)
        asked: dict[str, Any] = {} if steps is None else {"distribution": model.distribution(origin, steps)}
        if targets:
            asked |= {
                "hitting_probability": model.hitting_probability(targets),
                "hitting_time": model.hitting_time(targets),
            }
        path = {} if simulate is None else {"path": model.simulate(simulate, origin, rng=seed)}
    problems = list(
        dict.fromkeys(each.message.problem for each in caught if isinstance(each.message, ReliabilityWarning))
    )
    columns |= asked

    def row(k: int) -> list[str]:
        return [f"{each[k]:.6g}" if isinstance(each[k], float) else str(each[k]) for each in columns.values()]

    heading = _heading(facts) + "".join(f"\nPath: {' '.join(map(str, each.tolist()))}" for each in path.values())
    text = Sheet(heading, abridged(list(columns), len(states), row), problems or None)
    outputs.deliver(text, lambda: facts | asked | path, problems, model.plot, as_csv(lambda: columns))


def _structure(model: ulam.MarkovChain) -> tuple[dict[str, Any], dict[str, Any]]:
    """For JSON, and as columns. With several classes, the column has the law of each state's own."""
    laws, classes = model.stationary_distributions(), model.recurrent_classes
    facts = {
        "states": model.states,
        "stationary": laws[0] if len(laws) == 1 else None,
        "stationary_distributions": laws,
        "recurrent_classes": classes,
        "periods": model.periods,
        "transient_states": model.transient_states,
        "is_reversible": model.is_reversible,
        "mixing_time": model.mixing_time() if len(model.states) <= _MOST_MIXED else None,
    }
    numbers = {state: k + 1 for k, states in enumerate(classes) for state in states}
    membership = [numbers.get(state, "transient") for state in model.states]
    return facts, {"state": model.states, "class": membership, "stationary": laws.sum(axis=0)}


def _heading(facts: dict[str, Any]) -> str:
    periods, transient, steps = facts["periods"], len(facts["transient_states"]), facts["mixing_time"]
    if len(periods) > 1:
        listed = ", ".join(map(str, periods[:8])) + ", …" * (len(periods) > 8)
        classes, outlook = (
            f"{len(periods):,} recurrent classes, with periods {listed}",
            "Each class has a stationary law of its own.",
        )
    elif periods != [1]:
        classes, outlook = f"one recurrent class, of period {periods[0]}", "It cycles, so it never forgets its start."
    else:
        classes = "one recurrent class, which is aperiodic"
        outlook = "It forgets its start" + (f", with a mixing time of {steps:,.0f}." if steps is not None else ".")
    return (
        f"{len(facts['states']):,} states: {classes}{f', and {transient:,} transient' * bool(transient)}.\n"
        f"{outlook} It is {'not ' * (not facts['is_reversible'])}reversible."
    )
