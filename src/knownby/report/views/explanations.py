"""Documents for `repeat` and `explain`."""

from knownby.report.document import (
    Bar,
    Bars,
    Block,
    Document,
    Lines,
    Section,
    Table,
    Text,
    Tone,
    format_number,
)
from knownby.report.views import common
from knownby.results.development import ExplainResult, FeatureImportance, RepeatResult

_MAX_IMPORTANCE_ROWS = 12


def build_repeat_document(result: RepeatResult) -> Document:
    is_identical = result.stability.identical
    outcome = "identical" if is_identical else "different"
    headline = f"Trained twice, {result.scope.chosen} gives {outcome} predictions."
    tone: Tone = "good" if is_identical else "bad"
    lead, sections = (
        [describe_seeds(result)],
        [Section("By seed", [_build_seed_table(result)], True)],
    )
    return Document("Repeatability", headline, tone, lead, sections, "knownby explain")


def build_explain_document(result: ExplainResult) -> Document:
    scope = result.repeat.scope
    features = ", ".join(item.feature for item in result.importances[:3] if item.loss > 0)
    headline = f"{scope.chosen} depends {f'most on {features}' if features else 'on no feature'}."
    lead = [
        f"Measured on the {scope.on}, {common.format_period(scope.first, scope.last)}."
        " This describes the model's behaviour, not the causes of the outcome.",
        describe_seeds(result.repeat),
    ]
    by_fold = enumerate(zip(*result.folds.values(), strict=True), 1)
    fold_table = Table(["fold", *result.folds], [[fold, *scores] for fold, scores in by_fold])
    sections = common.drop_empty(
        *build_explanation_sections(result),
        common.build_calibration_section(result.calibration, result.intervals),
        Section("Stability", [fold_table, _build_seed_table(result.repeat)]),
    )
    next_command = "knownby report" if scope.on == "test" else "knownby final"
    return Document("Model explanation", headline, "neutral", lead, sections, next_command)


def build_explanation_sections(result: ExplainResult) -> list[Section]:
    importance: list[Block] = []
    if top := result.importances[:_MAX_IMPORTANCE_ROWS]:
        bars = [Bar(item.feature, item.loss, "", item.low, item.high) for item in top]
        importance = [
            Bars(bars, f"loss in {result.repeat.scope.metric} when permuted"),
            *common.build_table(
                [{"feature": i.feature, "loss": i.loss, "meaning": _get_meaning(i)} for i in top]
            ),
            Text("Correlated features substitute for each other, which lowers their importance."),
        ]
    axis = f"mean predicted {common.format_target(result.target)}"
    effects = [block for effect in result.effects for block in _build_effect_blocks(effect, axis)]
    return [
        Section("Permutation importance", importance, True),
        Section("Partial dependence", effects),
    ]


def describe_seeds(result: RepeatResult) -> str:
    scope, stability = result.scope, result.stability
    text = f"Over seeds 0 to {len(stability.seeds) - 1}, {scope.metric} on the {scope.on}"
    lowest, highest = format_number(stability.lowest), format_number(stability.highest)
    if stability.lowest < stability.highest:
        return f"{text} ranges from {lowest} to {highest}. {stability.cause or ''}".strip()
    return f"{text} is always {lowest}."


def _build_effect_blocks(effect: FeatureImportance, axis: str) -> list[Block]:
    name, points = effect.feature, effect.shape or []
    if len(points) < 2:
        return []
    extremes = (select(points, key=lambda point: point[1]) for select in (min, max))
    low, high = (f"{format_number(mean)} at {format_number(value)}" for value, mean in extremes)
    meaning = f", {effect.meaning}" if _get_meaning(effect) else ""
    text = Text(f"`{name}`{meaning}: from {low} to {high}.")
    if isinstance(points[0][0], float):
        return [text, Lines({name: points}, name, axis)]
    return [text, Bars([Bar(str(value), mean) for value, mean in points], axis)]


def _get_meaning(item: FeatureImportance) -> str | None:
    """Return the feature's description, or None if it only repeats the name."""
    return None if item.meaning == item.feature else item.meaning


def _build_seed_table(result: RepeatResult) -> Table:
    return Table(["seed", result.scope.metric], list(enumerate(result.stability.seeds)))
