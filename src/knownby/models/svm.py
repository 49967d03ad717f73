"""A linear SVM on a Nystroem approximation of the RBF kernel, whose exact cost is quadratic."""

lazy from sklearn.kernel_approximation import Nystroem
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.svm import LinearSVC, LinearSVR

from knownby.models.base import ModelFamily, Parameter, Settings
from knownby.models.encoding import LinearEncoder
from knownby.models.estimator import EstimatorPredictor, sample_by_weight
from knownby.models.training_set import TrainingSet
from knownby.models.trees import preload_lightgbm


def fit_svm(training_set: TrainingSet, settings: Settings) -> EstimatorPredictor:
    preload_lightgbm()
    sample = sample_by_weight(training_set)
    encoder = LinearEncoder.fit(sample.table, compress=True)
    matrix = encoder.transform(sample.table)
    kernel = Nystroem(
        gamma=settings["gamma"] / max(matrix.var(axis=0).sum(), 1e-9),
        n_components=min(settings["components"], len(matrix)),
        random_state=sample.seed or 0,
    )
    # The primal solver (dual=False) is deterministic.
    if sample.is_regression:
        centre, scale = float(sample.y.mean()), float(sample.y.std())
        regressor = LinearSVR(C=settings["C"], loss="squared_epsilon_insensitive", dual=False)
        pipeline = make_pipeline(kernel, regressor).fit(matrix, (sample.y - centre) / scale)
        return EstimatorPredictor(encoder, pipeline, 0, centre, scale)
    classifier = LinearSVC(C=settings["C"], loss="squared_hinge", dual=False)
    pipeline = make_pipeline(kernel, classifier).fit(matrix, sample.y.astype(int))
    return EstimatorPredictor(encoder, pipeline, len(sample.target.classes))


SVM = ModelFamily(
    "svm",
    fit_svm,
    EstimatorPredictor,
    {
        "C": Parameter(float, 1e-6, 1e6, default=1.0),
        "gamma": Parameter(float, 1e-6, 1e6, default=0.5),
        "components": Parameter(int, 1, 5000, default=200),
    },
    lambda trial: {
        "C": trial.suggest_float("svm.C", 0.01, 30, log=True),
        "gamma": trial.suggest_float("svm.gamma", 0.05, 4, log=True),
    },
    is_default=False,
)
