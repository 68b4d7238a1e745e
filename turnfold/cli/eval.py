"""`turnfold eval`"""

import json
import re
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import click

from turnfold.cli.embedded import stopping_on_signals, uses_model
from turnfold.cli.eval_pricing import Amount, pricing_options
from turnfold.cli.eval_report import print_results
from turnfold.cli.import_ import read_options
from turnfold.cli.terminal import console, inert
from turnfold.errors import InvalidFile, InvalidPolicy
from turnfold.evaluation.answering import Answerer
from turnfold.evaluation.built_in import FACTS
from turnfold.evaluation.labels import read_facts
from turnfold.evaluation.loading import load_samples
from turnfold.evaluation.metering import Pricing
from turnfold.evaluation.methods import METHODS, Method
from turnfold.evaluation.plan import Plan
from turnfold.evaluation.planting import plant_all
from turnfold.evaluation.results import Results, results, shown_facts
from turnfold.evaluation.run import evaluate
from turnfold.evaluation.samples import Sample
from turnfold.plugins import load_plugins
from turnfold.policy.definition import PRESETS, Policy
from turnfold.policy.files import read_policies
from turnfold.settings import LOCAL_MODEL, Settings
from turnfold.summarizers.configured import configured_endpoint
from turnfold.transfer.records import ReadOptions
from turnfold.transfer.write import readable_json

_DEFAULT_BUDGET = 3000
_DEFAULT_CONVERSATIONS = 20
_LEAST_BUDGET = 50
_FILE = click.Path(path_type=Path)
_COUNT = click.IntRange(1)


def _budgets(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[int]:
    budgets = set()
    for value in values:
        for part in value.split(","):
            # In 3,000 or 1,500 the comma is a thousands separator, and must not make two budgets.
            if not re.fullmatch(r"[1-9][0-9]{0,8}", part.strip()) or int(part) < _LEAST_BUDGET:
                raise click.BadParameter(
                    f"{value!r}; expected tokens, {_LEAST_BUDGET} or more, as in 3000 or 1000,3000,8000."
                )
            budgets.add(int(part))
    return sorted(budgets)


@click.command("eval")
@click.argument("file", type=_FILE)
@click.option(
    "--budget",
    "budgets",
    metavar="TOKENS",
    multiple=True,
    callback=_budgets,
    help=f"One or several, as in 1000,3000. Default: the policy's max_tokens, else {_DEFAULT_BUDGET}; "
    "twice its token_threshold if it has quiet folds.",
)
@click.option(
    "--recall-tokens", type=click.IntRange(0), metavar="TOKENS", help="Caps what each read recalls."
)
@click.option("--preset", type=click.Choice(list(PRESETS)), help="A ready policy, in place of --policy.")
@click.option("--policy", "policy_file", type=_FILE, help="A policy in TOML, as for `turnfold policy apply`.")
@click.option("--policy-name", metavar="NAME", help="Which policy, if that file holds several.")
@click.option("--model", metavar="NAME", help="The summarizer, or local. Default: TURNFOLD_MODEL.")
@click.option("--plant", is_flag=True, help="Plant facts, even though FILE has questions.")
@click.option("--facts", "facts_file", type=_FILE, help="Plant these facts in place of the built-in ones.")
@click.option("--max-facts", type=_COUNT, default=8, show_default=True, help="For each conversation.")
@click.option("--skip-questions", is_flag=True, help="Ask none of FILE's questions; measure only the facts.")
@click.option("--shown-facts", "shown_file", type=_FILE, help="Write the facts shown here, as JSON Lines.")
@click.option("--answer-model", metavar="NAME", help="Also ask this model the questions, and score it.")
@click.option(
    "--answer-from", type=click.Choice(METHODS), multiple=True, help="Ask with these contexts only."
)
@click.option("--max-answers", type=_COUNT, help="Ask only the first questions of each conversation.")
@click.option("--conversation", "ids", metavar="ID", multiple=True, help="Play only these.")
@click.option(
    "--max-conversations",
    type=_COUNT,
    help=f"Takes the longest. Default: {_DEFAULT_CONVERSATIONS}; with the local summarizer, all that are "
    "labelled with filler, preferences or values.",
)
@click.option("--max-turns", type=_COUNT, help="Play only the first turns of each, planted ones included.")
@click.option(
    "--fold-seconds",
    type=click.FloatRange(0, min_open=True),
    help="Give up on a fold after this long. Default: 5 times TURNFOLD_CALL_SECONDS.",
)
@click.option("--database-url", metavar="URL", help="An empty database. Default: an embedded Postgres.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure, score and reply as JSON.")
@click.option(
    "--untimed-seconds",
    type=Amount(),
    default=0,
    metavar="SECONDS",
    help="The pause before a turn that has no time. Default: 0.",
)
@pricing_options
@read_options
def command(
    file: Path,
    budgets: list[int],
    recall_tokens: int | None,
    preset: str | None,
    policy_file: Path | None,
    policy_name: str | None,
    model: str | None,
    plant: bool,
    facts_file: Path | None,
    max_facts: int,
    skip_questions: bool,
    shown_file: Path | None,
    answer_model: str | None,
    answer_from: tuple[Method, ...],
    max_answers: int | None,
    ids: tuple[str, ...],
    max_conversations: int | None,
    max_turns: int | None,
    fold_seconds: float | None,
    database_url: str | None,
    as_json: bool,
    untimed_seconds: float,
    pricing: Pricing | None,
    options: ReadOptions,
) -> None:
    """Play FILE's conversations through a real worker, and measure what the context keeps and costs.

    FILE is in any format that `turnfold import` reads. If it has labels (questions, filler marks or
    values), they are scored; if not, facts are planted in its first turns. TURNFOLD_DATABASE_URL and
    TURNFOLD_REDIS_URL are never used. With OPENAI_API_KEY or OPENAI_BASE_URL set, the turns are sent to
    that model, unless you pass --model local. The exit status is 1 if a problem is reported.
    """
    if not answer_model and (answer_from or max_answers):
        raise click.UsageError("--answer-from and --max-answers need --answer-model.")
    if answer_model == LOCAL_MODEL:
        raise click.UsageError("the local summarizer cannot answer questions. Name a model.")
    if policy_name and not policy_file:
        raise click.UsageError("--policy-name needs --policy FILE.")
    if preset and policy_file:
        raise click.UsageError(f'give --preset or --policy, not both. A file may say preset = "{preset}".')
    settings = Settings.load(model=model)
    if not model and not uses_model(settings):
        settings = replace(settings, model=LOCAL_MODEL)
    summarizer = settings.model_name
    load_plugins(settings.plugins)
    policy = _policy(policy_file, policy_name) if policy_file else PRESETS[preset]() if preset else Policy()
    if not budgets and policy.quiet_seconds and not policy.max_tokens:
        # Such a policy is meant for reads with no budget: these have room to spare, and its cap on recall.
        budgets = [2 * policy.token_threshold]
        recall_tokens = policy.recall_tokens if recall_tokens is None else recall_tokens
    facts = read_facts(facts_file, options.encoding) if facts_file else FACTS
    samples, notes = load_samples(
        file,
        options,
        settings,
        ids=ids,
        most=max_conversations or _DEFAULT_CONVERSATIONS,
        all_judging=not max_conversations and summarizer == LOCAL_MODEL,
    )
    if skip_questions:
        samples = [replace(sample, questions=()) for sample in samples]
    if plant or facts_file or not any(sample.is_labelled for sample in samples):
        samples = list(plant_all(samples, facts, max_facts))
    samples = _playable(samples, max_turns, notes)
    if shown_file:
        _check_writable(shown_file, inputs=(file, facts_file, policy_file))

    with stopping_on_signals(), ExitStack() as stack:
        answerer = None
        if answer_model and (endpoint := configured_endpoint(replace(settings, model=answer_model))):
            stack.enter_context(closing(endpoint))
            answerer = Answerer(endpoint, answer_from or METHODS, max_answers, settings.retry_seconds)
        budgets = budgets or [policy.max_tokens or _DEFAULT_BUDGET]
        fold_seconds = fold_seconds or 5 * settings.call_seconds
        plan = Plan(
            samples,
            budgets,
            settings,
            policy,
            answerer,
            fold_seconds,
            database_url,
            recall_tokens,
            pricing,
            untimed_seconds,
        )
        _tell(f"Playing {sum(len(s.turns) for s in samples):,} turns with the summarizer {summarizer}.")
        found = results(plan, evaluate(plan, _tell), notes)
    if as_json:
        click.echo(json.dumps(found, indent=1))
        for problem in found["problems"]:
            _tell(f"Problem: {problem}")
    else:
        print_results(console(), found)
    if shown_file:
        _write_shown(shown_file, found)
    if found["problems"]:
        raise SystemExit(1)


def _tell(text: str) -> None:
    click.echo(inert(text), err=True)


def _check_writable(path: Path, inputs: tuple[Path | None, ...]) -> None:
    """Before the run, which may be long. What the file holds stays until there are results."""
    if path.exists() and any(each and path.samefile(each) for each in inputs):
        raise InvalidFile(f"--shown-facts would overwrite {path}, which this run reads. Name another file.")
    _write(path, "a", "")


def _write_shown(path: Path, found: Results) -> None:
    _write(path, "w", "".join(f"{readable_json(fact).decode()}\n" for fact in shown_facts(found)))


def _write(path: Path, mode: str, text: str) -> None:
    try:
        with path.open(mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InvalidFile(f"{path} cannot be written: {error.strerror}.") from None


def _policy(path: Path, name: str | None) -> Policy:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InvalidFile(f"{path} cannot be read: {error.strerror}.") from None
    policies = {policy.name: policy for policy in read_policies(data, str(path))}
    if name is None and len(policies) == 1:
        name = next(iter(policies))
    if name not in policies:
        raise InvalidPolicy(
            f"{path} holds the policies {', '.join(policies)}. Choose one with --policy-name."
        )
    return policies[name]


def _playable(samples: list[Sample], max_turns: int | None, notes: list[str]) -> list[Sample]:
    cut = [sample.first(max_turns) for sample in samples] if max_turns else samples
    if lost := sum(
        len(whole.questions) - len(part.questions) for whole, part in zip(samples, cut, strict=True)
    ):
        notes.append(f"Questions left out, because their evidence lies past --max-turns: {lost:,}.")
    playable = [sample for sample in cut if sample.is_labelled]
    if not playable:
        raise InvalidFile(
            "there is nothing to ask: no question's evidence is in the turns played, and no fact could be "
            "planted. A fact needs a user turn to stand before, and an answer that the conversation lacks."
        )
    if len(playable) < len(cut):
        notes.append(f"Conversations left out, with nothing to ask: {len(cut) - len(playable):,}.")
    return playable
