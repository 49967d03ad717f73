"""The names under which format 1 stores the fields of a model artifact, where they differ."""

STORED_NAMES = frozendict(
    # Features and their selection
    selection="recipe", baselines="rules", is_two_sided="either_way", offset_features="anchors",
    category="word", dependencies="needs",
    # Models
    config="choice", predictor="learner", intervals="bands", baseline="answer", default="typical",
    offset_columns="anchor", categories="words", has_missing="gaps", compress="squash",
    probabilities="chances", is_baseline="rule",
    # Data contracts
    required_features="needed", max_gaps="silences", arrival_rate="pace", fraction="share",
    fractions="shares", unknown_fraction="strangers", is_consistent="tidy", is_integer="whole",
    has_level_shifts="wanders", grid_values="marks", idle_value="rest", idle_runs="resting",
    other_runs="moving", change_fraction="lively", classifiers="witnesses", calendar_unit="turn",
    cycle_rows="lap", phase_count="places", thresholds="bars",
)  # fmt: skip
