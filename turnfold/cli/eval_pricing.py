"""The options that say how `turnfold eval` prices requests."""

import functools
import math
from collections.abc import Callable
from typing import Any

import click

from turnfold.evaluation.metering import USUAL_REQUESTS, Pricing
from turnfold.evaluation.pricing import CacheRule, Prices

_PRICES = {
    "input": "Of a million input tokens of the chat's model, in any currency. Default: 2.",
    "cached": "Of a million that are read from the cache. Default: a tenth of the input price.",
    "cache_write": "Of a million that are written to it, in all. Default: the input price.",
    "summarizer_input": "Default: a tenth of the input price.",
    "summarizer_output": "Default: five times the summarizer's input price.",
}


class Amount(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """Unlike click's FloatRange, it refuses nan and inf."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if not 0 <= number <= 1e12:
            self.fail(f"{value!r}; expected a plain number, 0 or more, as in 2 or 0.25.", param, ctx)
        return number


_OPTIONS = [
    *(
        click.option(f"--{name.replace('_', '-')}-price", type=Amount(), metavar="PRICE", help=text)
        for name, text in _PRICES.items()
    ),
    click.option(
        "--cache-seconds",
        type=Amount(),
        metavar="SECONDS",
        help=f"How long an unused prefix stays cached; 0 for no cache. Default: {CacheRule.seconds}.",
    ),
    click.option(
        "--cache-least-tokens",
        type=click.IntRange(0),
        metavar="TOKENS",
        help=f"The shortest prefix that is cached. Default: {CacheRule.least_tokens}.",
    ),
    click.option(
        "--max-priced",
        type=click.IntRange(1),
        help=f"Price only the first conversations. Default: until they hold {USUAL_REQUESTS:,} requests.",
    ),
    click.option("--skip-cost", is_flag=True, help="Price nothing, which is quicker."),
]


def pricing_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `pricing`, which is None with --skip-cost."""

    @functools.wraps(command)
    def with_pricing(*, skip_cost: bool, max_priced: int | None, **others: Any) -> None:
        prices = {name: others.pop(f"{name}_price") for name in _PRICES}
        cache = {name: others.pop(f"cache_{name}") for name in ("seconds", "least_tokens")}
        if skip_cost and any(each is not None for each in (*prices.values(), *cache.values(), max_priced)):
            raise click.UsageError("--skip-cost prices nothing. Leave out either it or the pricing options.")
        if prices["input"] == 0:
            raise click.UsageError(
                "--input-price is 0, which leaves nothing to compare. Give a price above 0."
            )
        rule = CacheRule(**{name: value for name, value in cache.items() if value is not None})
        pricing = None if skip_cost else Pricing(Prices.with_defaults(**prices), rule, max_priced)
        command(pricing=pricing, **others)

    for option in reversed(_OPTIONS):
        with_pricing = option(with_pricing)
    return with_pricing
