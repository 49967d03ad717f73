from simulated import (
    DEMAND,
    FLEET,
    launch_model,
    make_demand,
    make_fleet,
    make_project,
)


def test_drill_reports_the_impact_and_detection_of_each_fault(tmp_path):
    result = launch_model(make_project(tmp_path, DEMAND, make_demand())).drill()
    faults = {(fault["name"], fault["column"]): fault for fault in result.faults}
    assert result.findings == []
    for key in (("times_100", "warmth"), ("day_old", "count")):
        assert faults[key]["caught"]
        assert faults[key]["score"] > 1.5 * result.score
        assert faults[key]["moved"] > 0.5
        assert faults[key]["worst_slice"]


def test_drill_simulates_an_outage_of_each_source(tmp_path):
    result = launch_model(make_project(tmp_path, FLEET, **make_fleet())).drill()
    dead_feed = next(
        fault
        for fault in result.faults
        if (fault["name"], fault["column"]) == ("dead_feed", "alarms")
    )
    assert (dead_feed["caught"], dead_feed["by"]) == (True, "stale")
    assert dead_feed["score"] < result.score - 0.1
