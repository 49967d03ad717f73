"""`promote`: make a model the champion if it passes the gate."""

from knownby.commands.context import CommandContext
from knownby.commands.retrain import refit_plan
from knownby.errors import BadInput
from knownby.results.development import FinalResult
from knownby.results.records import GateDecision, Promotion
from knownby.results.service import PromoteResult
from knownby.serving.lifecycle import evaluate_gate, make_wait_decision
from knownby.serving.prediction_log import BASELINE, CHALLENGER, CHAMPION, join_labels, list_batches
from knownby.store import registry
from knownby.store.events import ModelEvent, PromoteEvent, StageEvent, UnstageEvent
from knownby.store.transaction import Store


def promote_model(
    context: CommandContext, name: str | None, override: str | None, *, refit: bool
) -> PromoteResult:
    store, as_of, state = (
        context.store,
        context.service_time,
        registry.get_deployment(context.store),
    )
    if override is not None and not override.strip():
        raise BadInput("--override needs a reason.", "It is recorded with the promotion.")
    tested = registry.get_model(store, name or state.challenger)
    for last in state.promotions[-1:]:
        if tested.id in {last.model, last.promotion.tested} and (
            last.promotion.refitted or not refit
        ):
            return PromoteResult(last.model, last.decision, last.model, True, True, last.promotion)

    stage = state.staged if state.challenger == tested.id else None
    if state.champion in {None, tested.id}:
        decision = _decide_by_test(store, tested)
    elif stage:
        decision = decide_by_trial(context, tested, stage)
    else:
        ended = [
            e.decision
            for e in registry.list_trial_events(store, tested.id)
            if isinstance(e, UnstageEvent)
        ]
        advice = f"It has not run in shadow. Start that with `knownby stage {tested.id}`."
        decision = ended[-1] if ended else make_wait_decision(advice)
    if not (decision.passed or override):
        if stage and decision.verdict != "wait":
            store.append(UnstageEvent(tested.id, state.champion, decision, as_of=as_of))
        return PromoteResult(tested.id, decision, state.champion, False, False)

    model = tested
    if refit:
        model = refit_plan(context, tested, "refit", "promotion on all mature labels")
    context.load_model(model)  # A model whose predictions have changed must not go live.
    promotion = Promotion(tested.id, refit, override, state.champion)
    store.append(PromoteEvent(model.id, decision, promotion, as_of=as_of))
    can_refit = tested.origin == "final" and not refit and registry.get_final(store, tested).sealed
    return PromoteResult(model.id, decision, model.id, True, True, promotion, can_refit)


def _decide_by_test(store: Store, model: ModelEvent) -> GateDecision:
    """With no champion to beat, a model must not lose to the baseline."""
    final, is_baseline = registry.get_final(store, model), model.lineage.config.is_baseline
    baseline = store.read_object(FinalResult, final.result_file).scores.baseline
    verdict = "tie" if is_baseline and model.lineage.name == baseline else final.verdict
    relation = {"better": "beat", "tie": "tied with", "worse": "lost to"}[verdict]
    reason = f"On the {'test' if final.sealed else 'folds'} it {relation} the baseline {baseline}."
    return GateDecision(verdict, verdict != "worse" or is_baseline, reason)


def decide_by_trial(context: CommandContext, model: ModelEvent, stage: StageEvent) -> GateDecision:
    store = context.store
    trial = registry.list_trial_events(store, model.id)
    stages, first = {event.number for event in trial}, registry.get_model(store, trial[0].model)
    since = first.lineage.newest_label
    if not (batches := [batch for batch in list_batches(store, since) if batch.stage in stages]):
        return make_wait_decision("It has not scored a batch yet.")
    champion = context.load_plan(registry.get_champion(store))
    target = context.load_plan(model).artifact.selection.target
    data = context.load_labelled_data(champion, min(b.first for b in batches), is_decisive=True)
    evaluation, records = join_labels(store, batches, data, target, CHALLENGER)
    unseen = data.get_cutoffs(evaluation.rows) >= since
    predicted = (records[name].to_numpy()[unseen] for name in (CHALLENGER, CHAMPION, BASELINE))
    return evaluate_gate(stage.trial.rule, evaluation.select(unseen), *predicted)
