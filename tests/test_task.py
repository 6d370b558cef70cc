import pytest

from coordinator.submission import read_submission
from edge_agent.core.errors import EdgefedError
from tests.tasks import Regression


@pytest.fixture
def task_file(tmp_path):
    return Regression(tmp_path, [5] * 4).task()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rounds =", "round =", "Did you mean 'rounds'?"),
        ("[training]", "[trainng]", "Did you mean 'training'?"),
        ("rounds = 3", "", "`training.rounds` is missing"),
        ("rounds = 3", 'rounds = "3"', "`training.rounds` must be a whole number, not '3'"),
        ("rounds = 3", "rounds = 2.5", "must be a whole number"),
        ("rounds = 3", "rounds = true", "must be a whole number"),
        ("rounds = 3", "rounds = 0", "`rounds` must be from 1"),
        ("rounds = 3", "rounds = = 3", "line 8"),
        ("learning_rate = 0.2", "learning_rate = nan", "`learning_rate` must be a number above 0"),
        ("devices_per_round = 4", "devices_per_round = 2", "too few to mask"),
        ("devices_per_round = 4", "min_devices = 2", "too few to mask"),
        ("devices_per_round = 4", "min_devices = 11", "is above `devices_per_round`"),
        ("[data]", "[privacy]\ndropout = 0.9\n[data]", "`dropout` must be from 0 to 0.45"),
        ('"mse"', '"MSE"', "Did you mean 'mse'?"),
        ('"model.onnx"', '"other.onnx"', "other.onnx, which doesn't exist"),
        ('"points"', '"../../keys"', "never a path"),
        ('"points"', '"points"\nfeatures = ["a"]\nlabel = "b"', "but the model takes (8,)"),
        ('"line"', '"a/b"', "A name must be"),
    ],
)
def test_a_wrong_task_is_refused_with_file_key_and_cure(task_file, old, new, message):
    task_file.write_text(task_file.read_text().replace(old, new))
    with pytest.raises(EdgefedError) as refusal:
        read_submission(task_file)
    assert message in str(refusal.value)
    assert str(task_file) in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_task_saved_on_windows_is_the_same_task(task_file, encoding):
    clean = read_submission(task_file).task
    task_file.write_bytes(f"# café\n{task_file.read_text()}".replace("\n", "\r\n").encode(encoding))
    assert read_submission(task_file).task == clean


def test_a_missing_task_or_a_corrupt_model_is_named(task_file):
    with pytest.raises(EdgefedError, match=r"absent\.toml can't be read"):
        read_submission(task_file.with_name("absent.toml"))
    task_file.with_name("model.onnx").write_bytes(b"rubbish")
    with pytest.raises(EdgefedError, match=r"model\.onnx"):
        read_submission(task_file)
