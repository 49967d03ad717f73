"""`stage`: start a challenger's shadow trial."""

from knownby.commands.context import CommandContext
from knownby.errors import BadInput, Refused
from knownby.results.records import Trial
from knownby.results.service import StageResult
from knownby.serving.lifecycle import to_gate_rule
from knownby.store.events import StageEvent, UnstageEvent
from knownby.store.registry import get_champion, get_deployment, get_model, list_trial_events


def stage_model(context: CommandContext, name: str | None, canary: float | None) -> StageResult:
    store = context.store
    if canary is not None and not 0 <= canary < 1:
        raise BadInput(f"--canary is {canary}.", "Give a fraction below 1, such as 0.1.")
    champion, model = get_champion(store), get_model(store, name)
    if model.id == champion.id:
        raise Refused(f"{model.id} is the champion.", "Make a challenger with `knownby retrain`.")
    context.load_model(model)
    override = f"`knownby promote {model.id} --override REASON`"
    if model.lineage.target != champion.lineage.target:
        raise Refused(
            f"{model.id} and {champion.id} predict different targets and cannot be compared.",
            f"Use {override}.",
        )
    rule, series = to_gate_rule(context.spec.gate), None
    match list_trial_events(store, model.id):
        case [*_, UnstageEvent(decision=decision)]:
            raise Refused(
                f"The gate already judged {model.id} against {champion.id}: {decision.verdict}.",
                f"Make a new challenger with `knownby retrain`, or use {override}.",
            )
        case [StageEvent(trial=first), *_]:
            rule, series = first.rule, None if first.model == model.id else first.model
    trial, staged = Trial(model.id, champion.id, canary, rule, series), get_deployment(store).staged
    if not staged or staged.trial != trial:
        store.append(StageEvent(trial, as_of=context.service_time))
    return StageResult(trial)
