"""Decide when to retrain, promote and roll back, in service and in a replay alike."""

from dataclasses import dataclass, replace
from typing import Literal

from knownby.arrays import Floats
from knownby.durations import MINUTE, WEEK, describe_duration, format_duration
from knownby.io.calendar import shift_time
from knownby.results.records import GateDecision, GateRule
from knownby.spec.schema import GateSpec, RetrainSpec, Spec
from knownby.stats import Metric, sequential_test
from knownby.training.evaluation import EvaluationSet, to_gain

MAX_JITTER = 15 * MINUTE


@dataclass(frozen=True)
class WeeklyScores:
    """The champion's score in its first and its latest week of mature labels."""

    metric: Metric
    first: float
    last: float


@dataclass(frozen=True)
class TrialState:
    """The running shadow trial. `is_valid` is false for a refit that failed validation."""

    decision: GateDecision
    is_refit: bool
    is_valid: bool


@dataclass(frozen=True)
class RefitState:
    """The newest refit of the champion, while it has neither served nor run in shadow."""

    validation: GateDecision | None


@dataclass(frozen=True)
class LifecycleState:
    trained_at: int
    """When the newest model of the champion's plan was trained."""
    is_rejected: bool = False
    """Whether that model failed validation."""
    weekly_scores: WeeklyScores | None = None
    trial: TrialState | None = None
    refit: RefitState | None = None
    harm: GateDecision | None = None
    """The test of a validated champion against the model that it replaced."""
    zone: str = "UTC"


@dataclass(frozen=True)
class Action:
    """`promote` and `unstage` end the trial. `validate`, `serve` and `stage` apply to the refit."""

    kind: Literal["rollback", "promote", "unstage", "validate", "serve", "stage", "retrain"]
    reason: str
    decision: GateDecision | None = None
    continues_trial: bool = False
    """For `stage`: the refit takes over the evidence of the one that it replaces in shadow."""


def decide_next_action(
    state: LifecycleState, retrain: RetrainSpec, gate: GateSpec, as_of: int
) -> Action | None:
    """Return what to do next. The caller applies it, and asks again until there is nothing."""
    if (harm := state.harm) and harm.verdict == "worse":
        return Action(
            "rollback", "It loses to the model that it replaced by more than noise.", harm
        )
    if (trial := state.trial) and (decision := trial.decision).verdict != "wait":
        return Action("promote" if decision.passed else "unstage", decision.reason, decision)
    if state.refit and (action := _decide_on_refit(state.refit, trial, gate)):
        return action
    reason = find_retrain_reason(state, retrain, as_of)
    return Action("retrain", reason) if reason else None


def _decide_on_refit(refit: RefitState, trial: TrialState | None, gate: GateSpec) -> Action | None:
    """A refit that failed validation may still win in shadow, as the change may be intended."""
    if not (validation := refit.validation):
        return Action("validate", "It is new.")
    if validation.passed and gate.refit == "validate":
        return Action("serve", validation.reason, validation)
    if trial and not (trial.is_refit and validation.passed >= trial.is_valid):
        return None
    continues = trial is not None and validation.passed == trial.is_valid
    return Action("stage", "It must win a shadow trial.", continues_trial=continues)


def find_retrain_reason(state: LifecycleState, spec: RetrainSpec, as_of: int) -> str | None:
    age = as_of - state.trained_at
    due = shift_time(state.trained_at, spec.every or 0, state.zone)
    # A scheduler starts the job a few seconds earlier on some days than on others.
    if spec.every and as_of >= due - min(spec.every // 100, MAX_JITTER):
        every = format_duration(spec.every)
        return f"the last training was {describe_duration(age)} ago, and every is {every}"
    if spec.every and state.is_rejected and age >= WEEK - MAX_JITTER:
        return "the last refit failed validation"
    if (weeks := state.weekly_scores) and needs_weekly_scores(spec, age):
        latest = f"last week's {weeks.metric.name} of {weeks.last:.4g}"
        if spec.floor is not None and weeks.metric.compute_gain(weeks.last, spec.floor) < 0:
            return f"{latest} is past the floor of {spec.floor}"
        if spec.drop is not None and weeks.metric.compute_gain(weeks.first, weeks.last) > spec.drop:
            return f"{latest} has dropped from {weeks.first:.4g}"
    return None


def get_shadow_period(spec: Spec) -> int:
    """Return for how long a replaced model stays in shadow, unless another refit follows."""
    return max(8 * WEEK, 5 * spec.target.horizon)


def evaluate_harm(evaluation: EvaluationSet, champion: Floats, replaced: Floats) -> GateDecision:
    """Test a validated champion against the model that it `replaced`, on rows new to both."""
    rule = GateRule(None, None, evaluation.spec.gate.alpha, 0)
    return evaluate_gate(rule, evaluation, champion, replaced, replaced)


def needs_weekly_scores(spec: RetrainSpec, age: int) -> bool:
    """Return whether a score trigger applies to a model that was trained `age` ago."""
    return (spec.floor is not None or spec.drop is not None) and age >= WEEK


def score_weeks(evaluation: EvaluationSet, predicted: Floats) -> WeeklyScores | None:
    time = evaluation.time
    if not len(time) or evaluation.duration < WEEK:
        return None
    first, last = (
        evaluation.score(predicted, m) for m in (time < time[0] + WEEK, time > time[-1] - WEEK)
    )
    return WeeklyScores(evaluation.metric, first, last)


def to_gate_rule(spec: GateSpec) -> GateRule:
    return GateRule(spec.rows, spec.period, spec.alpha, spec.min_gain)


def make_wait_decision(reason: str) -> GateDecision:
    return GateDecision("wait", False, reason, rows=0)


def evaluate_gate(
    rule: GateRule,
    evaluation: EvaluationSet,
    challenger: Floats,
    champion: Floats,
    baseline: Floats,
) -> GateDecision:
    """Test the challenger's shadow predictions. Only `worse` ends a planned trial early."""
    row_count, metric = len(evaluation.y), evaluation.metric
    if not row_count:
        return make_wait_decision("No row that the challenger scored has a mature label yet.")
    is_planned = rule.rows is not None or rule.period is not None
    is_complete = row_count >= (rule.rows or 0) and evaluation.duration >= (rule.period or 0)
    test = sequential_test(
        *(metric, evaluation.y, challenger, champion, evaluation.time),
        context=evaluation.metric_context,
        weights=evaluation.weights,
        alpha=rule.alpha,
        span=evaluation.label_overlap,
        min_gain=rule.min_gain,
        last=is_planned and is_complete,
    )
    verdict = test.verdict if is_complete or test.verdict == "worse" else "wait"
    predicted = {"challenger": challenger, "champion": champion, "baseline": baseline}
    scores = {name: evaluation.score(values) for name, values in predicted.items()}
    loses = metric.compute_gain(scores["challenger"], scores["baseline"]) < 0
    reason = {
        "better": "It beats the champion, but loses to the baseline."
        if loses
        else "It beats the champion by more than noise.",
        "worse": "It loses to the champion by more than noise.",
        "tie": "It has shown no gain beyond noise.",
        "wait": "The evidence does not decide yet."
        if is_complete
        else "The planned shadow period is not over.",
    }[verdict]
    passed, gain = verdict == "better" and not loses, replace(to_gain(test), verdict=verdict)
    by_step = {name: s for name, p in predicted.items() if (s := evaluation.score_by_step(p))}
    return GateDecision(
        verdict, passed, reason, row_count, metric.name, scores, gain, by_step or None
    )
