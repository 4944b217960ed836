import io
import json
from pathlib import Path

import pandas as pd
import pytest
from study_cases import STUDY, is_running, until, write_study

from gpfuse import open_study

ONE_RUN = STUDY.replace("budget = 6", "budget = 1")


def test_a_value_stays_one_argument_and_files_are_found_and_filled(tmp_path, command):
    word = "a b; touch $(pwd)/made 'q' {x} [red]"
    study = f"""
        minimize = "y"
        budget = 1
        command = "{{python}} sim.py {{word}} --data=data.txt deck.txt {{ribs}} {{{{x}}}}"
        env = {{ RIBS = "{{ribs:03d}}" }}
        templates = {{ "deck.txt" = "deck.txt" }}
        inputs = {{ word = [{json.dumps(word)}], x = [1, 100], ribs = {{ low = 2, high = 9, integer = true }} }}
    """
    simulator = "import json, os, sys; json.dump([*sys.argv[1:], os.environ['RIBS']], open('seen', 'w')); print(1)"
    path = write_study(folder := tmp_path / "my study", study, simulator)
    (folder / "data.txt").touch()
    (folder / "deck.txt").write_text("wall { x {x:.2f}; {other} }")
    assert word in command("run", path).out
    (trial,) = open_study(path).trials
    run, ribs = Path(trial.log).parent, trial.params["ribs"]
    seen = json.loads((run / "seen").read_text())
    assert seen == [word, f"--data={folder}/data.txt", "deck.txt", str(ribs), "{x}", f"00{ribs}"]
    assert (run / "deck.txt").read_text() == f"wall {{ x {trial.params['x']:.2f}; {{other}} }}"
    assert trial.params["x"] % 1 and not list(tmp_path.rglob("made"))


def test_a_hang_is_ended_with_its_children_and_its_log_capped(tmp_path, command):
    simulator = (
        "import os, time\n"
        "if child := os.fork(): print(child, file=open('child', 'w'), flush=True)\n"
        "while True: print('x' * 100_000); time.sleep(0.01)"
    )
    path = write_study(tmp_path, "timeout = 1\n" + ONE_RUN, simulator)
    result = command("run", path)
    (trial,) = open_study(path).trials
    assert (trial.state, trial.reason, trial.cost) == ("failed", "timed out after 1 s", 1)
    assert trial.log in result.err and Path(trial.log).stat().st_size < 1_001_000
    until(lambda: not is_running(int(Path(trial.log).with_name("child").read_text())))


@pytest.mark.parametrize(
    ("simulator", "reason"),
    [
        ("print('all is well')", "exit status 0, but no outputs"),
        ("print('{\"y\": NaN}')", "y is nan"),
        ('print(\'{"y": "high"}\')', "must be a number"),
        ("print(1); raise SystemExit('no \\x1b[2Jlicence')", "exit status 1: no  [2Jlicence"),
    ],
)
def test_a_failure_has_its_reason(tmp_path, command, simulator, reason):
    path = write_study(tmp_path, ONE_RUN, simulator)
    for name in ("try", "run"):
        result = command(name, path)
        assert not result.ok and reason in result.out and "gpfuse.log" in result.out


def test_try_run_and_status_with_two_sources(tmp_path, command):
    path = write_study(tmp_path, f'target = "fine"\n{STUDY}[sources.fine]\ncost = 2\n[sources.coarse]\ncost = 0.2')
    tried = command("try", path)
    assert tried.ok and tried.out.count("y = 0.04") == 4 and not (tmp_path / "study.db").exists()
    assert "confirmed by trial" in command("run", path, "--workers", 3).out
    runs = pd.read_csv(io.StringIO(command("status", path, "--csv").out))
    assert list(runs)[:6] == ["trial", "source", "state", "cost", "x", "y"]
    assert set(runs.state) == {"done"} and 4 < runs.cost.sum() <= 6.000001
    assert "budget spent" in command("status", path).out


def test_a_new_study_does_not_believe_the_folders_of_an_old_one(tmp_path, command):
    for value in (1, 2):
        (tmp_path / "study.db").unlink(missing_ok=True)
        command("run", path := write_study(tmp_path, ONE_RUN, f"print({value})"))
        assert open_study(path).best.value == value


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("minimize", "minimise", "no key 'minimise'; did you mean minimize?"),
        ('minimize = "y"', "", "give one of minimize"),
        ('"y"', "y", "not valid TOML"),
        ('"y"', '""', "is empty"),
        ("budget = 6", 'budget = "6"', "budget must be a number, not '6'"),
        ("budget = 6", "budget = -1", "budget must be greater than 0"),
        ("budget = 6", "", "budget is missing"),
        ("budget = 6", 'acquisition = "ei"', "log_ei"),
        ("budget = 6", 'constraints = ["y = 1"]', "y = 1"),
        ("[0, 1]", "[1, 0]", "inputs.x: Bounds must be"),
        ("[0, 1]", '[0, "1"]', "inputs.x.high must be a number"),
        ("[0, 1]", "{ low = 0, high = 1, log = true }", "inputs.x: A log scale needs"),
        ("[0, 1]", "{ low = 0 }", "inputs.x: give low and high"),
        ("[0, 1]", "[0, 1]\nseed = 3", "inputs.seed: write [low, high]"),
        ("[0, 1]", "[0, 1]\n[sources.a]\ntarget = 'a'", "sources.a: target does not belong here"),
        ("[0, 1]", "[0, 1]\n[sources.a]\n[sources.b]", "target must name"),
        ("{x}", "{xx}", "command has {xx}, which is no input; did you mean x?"),
        ("{x}", "{x:d}", "{x:d} does not suit"),
        ("{x}", "{x} > out", "no shell"),
        ("{python}", "no-such-solver", "Cannot run no-such-solver"),
        ("budget = 6", 'budget = 6\ntemplates = { "../a" = "sim.py" }', "outside the run's folder"),
    ],
)
def test_a_mistake_names_the_key_and_costs_nothing(tmp_path, command, old, new, message):
    result = command("run", write_study(tmp_path, STUDY.replace(old, new)))
    assert not result.ok and message in result.err
    assert "failed" not in result.err


def test_any_name_works_from_the_file_to_the_sheet(tmp_path, command):
    study = """
        minimize = "Sag (mm)"
        constraints = ["yield >= 0", "`Span: top (m)` * lambda + `Sag (mm)` >= class"]
        budget = 2
        noise = { "Sag (mm)" = 0.125 }
        command = "{python} -S sim.py {Span: top (m):.3f} {lambda}"
        [inputs]
        "Span: top (m)" = [1, 2]
        lambda = [3, 4]
    """
    simulator = "import json, sys; print(json.dumps({'Sag (mm)': float(sys.argv[1]), 'yield': 1, 'class': 0}))"
    path = write_study(tmp_path, study, simulator)
    assert command("run", path).ok
    best = open_study(path).best
    assert best.value == round(best.params["Span: top (m)"], 3)
    assert open_study(path).model().noise_std_ == pytest.approx(0.125)
    Path("told.csv").write_text("Span: top (m),lambda,Sag (mm),yield,class\n1.5,3.5,0.5,1,0\n")
    assert command("tell", path, "told.csv").ok
    status = command("status", path).out
    assert "Span: top (m) = 1.5, lambda = 3.5" in status and "measured there once, as 0.5 in trial 2" in status
    assert "Sag (mm) = 0.5" in status and "confirmed" not in status  # its noise is stated


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0, 1]", "[" * 5000 + "]" * 5000, "deep"),
        ("[0, 1]", "[" * 100 + "]" * 100, "deep"),
        ("x = [0, 1]", "x" + ".x" * 2000 + " = 1", "deep"),
        ('"y"', f'"{"-" * 900}y"', "deep"),
        ('"y"', f'"y * {"9" * 400}"', "beyond 1e308"),
        ("budget = 6", f"budget = {'9' * 400}", "digits"),
        ("budget = 6", f"seed = {'9' * 5000}", "digits"),
        ("budget = 6", "first_runs = 1_000_000_000", "up to 10,000"),
        ("budget = 6", "noise = [1]", "noise must be"),
        ("[0, 1]", "[-1e308, 1e308]", "within ±1e+100"),
        ("[0, 1]", "{ low = 0, high = 1e30, integer = true }", "within ±1e+18"),
    ],
    ids=lambda text: text[:20],
)
def test_an_outsized_study_file_gets_one_sentence(tmp_path, command, old, new, message):
    result = command("run", write_study(tmp_path, STUDY.replace(old, new)))
    assert message in result.err and len(result.err) < 400


@pytest.mark.parametrize(
    ("printed", "reason"),
    [("'[' * 100_000", "not a JSON object"), ("'9' * 400", "y is inf"), ("'9' * 5000", "y is inf")],
)
def test_an_outsized_output_fails_its_run(tmp_path, command, printed, reason):
    assert reason in command("run", write_study(tmp_path, ONE_RUN, f"print({printed})")).out


def test_a_long_log_keeps_both_its_ends(tmp_path, command):
    path = write_study(tmp_path, ONE_RUN, "print('first', 'x' * 2_000_000, 'last'); print(1)")
    assert command("run", path).ok
    log = Path(open_study(path).best.log).read_text()
    assert log.startswith("first") and log.endswith("last\n1\n") and "1,000,014 bytes left out" in log


def test_a_source_overrides_the_environment_at_the_top(tmp_path, command):
    study = f"env = {{ A = 1, B = 2 }}\n{ONE_RUN}[sources.fine]\ncost = 1\nenv = {{ B = 3 }}"
    path = write_study(tmp_path, study, "import os; print(os.environ['A'] + os.environ['B'])")
    assert command("run", path).ok and open_study(path).best.value == 13
