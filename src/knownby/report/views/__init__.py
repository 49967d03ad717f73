"""Build a `Document` from each command's result. Views only format; they compute no statistics."""

lazy from knownby.report.views.check import build_check_document
lazy from knownby.report.views.compare import build_compare_document
lazy from knownby.report.views.deployment import (
    build_export_document,
    build_models_document,
    build_promote_document,
    build_retrain_document,
    build_rollback_document,
    build_stage_document,
    build_verify_document,
)
lazy from knownby.report.views.dossier import DOSSIER, build_report_document
lazy from knownby.report.views.evaluation import (
    build_final_document,
    build_freeze_document,
    build_run_document,
)
lazy from knownby.report.views.experiments import build_log_document, build_try_document
lazy from knownby.report.views.explanations import build_explain_document, build_repeat_document
lazy from knownby.report.views.monitoring import build_drill_document, build_monitor_document
lazy from knownby.report.views.preparation import (
    build_audit_document,
    build_demo_document,
    build_features_document,
    build_init_document,
)
lazy from knownby.report.views.pruning import build_prune_document
lazy from knownby.report.views.replay import build_replay_document
lazy from knownby.report.views.serving import build_predict_document, build_score_document

__all__ = [
    "DOSSIER",
    "build_audit_document",
    "build_check_document",
    "build_compare_document",
    "build_demo_document",
    "build_drill_document",
    "build_explain_document",
    "build_export_document",
    "build_features_document",
    "build_final_document",
    "build_freeze_document",
    "build_init_document",
    "build_log_document",
    "build_models_document",
    "build_monitor_document",
    "build_predict_document",
    "build_promote_document",
    "build_prune_document",
    "build_repeat_document",
    "build_replay_document",
    "build_report_document",
    "build_retrain_document",
    "build_rollback_document",
    "build_run_document",
    "build_score_document",
    "build_stage_document",
    "build_try_document",
    "build_verify_document",
]  # fmt: skip
