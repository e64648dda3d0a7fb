import errno
import hashlib

import pytest

from support.paths import write_text_lines
from unflicker.common.atomic_write import require_writable, write_lines
from unflicker.common.errors import InputError, UnflickerError
from unflicker.common.progress import Progress
from unflicker.pipelines.steps.runner import StepRunner
from unflicker.pipelines.steps.step import Step


class MockPipeline:
    """`first` copies the first letter of a file, `model` depends on it, and `last` on `model`."""

    def __init__(self, directory):
        self.input = write_text_lines(directory / "input", "abc")
        self.workdir = directory / "run"
        self.executed_steps = []

    def create_runner(self, size=1, version=1):
        def create_step(name, input_path, output_name, get_content, **options):
            def execute(directory):
                self.executed_steps.append(name)
                write_text_lines(directory / output_name, get_content())
                return {}

            settings = {"size": size} if name == "model" else {}
            return Step(name, [input_path], settings, execute, version=version, **options)

        letter, weights = self.workdir / "first/letter", self.workdir / "model/model.npz"
        steps = [
            create_step("first", self.input, "letter", lambda: self.input.read_text()[0]),
            create_step(
                "model", letter, "model.npz", lambda: size, is_resumable=True, is_model=True
            ),
            create_step("last", weights, f"result{version}", lambda: "output"),
        ]
        return StepRunner(self.workdir, steps, Progress())

    def run(self, until="model", **options):
        """Return the names of the steps that were executed."""
        self.executed_steps.clear()
        self.create_runner(**options).run(until)
        return self.executed_steps


@pytest.fixture
def pipeline(tmp_path):
    pipeline = MockPipeline(tmp_path)
    assert pipeline.run("last") == ["first", "model", "last"]
    return pipeline


def test_only_steps_with_changed_inputs_are_rerun(pipeline):
    write_text_lines(pipeline.input, "abc")
    assert pipeline.run() == []
    write_text_lines(pipeline.input, "axe")
    assert [state for _, state in pipeline.create_runner().get_states()] == ["outdated"] * 3
    assert pipeline.run() == ["first"]
    write_text_lines(pipeline.input, "box")
    assert pipeline.run() == ["first", "model"]
    (pipeline.workdir / "first/letter").unlink()
    assert pipeline.run() == ["first"]


def test_replaced_model_is_archived_and_restored(pipeline):
    assert pipeline.run(size=2) == ["model"]
    assert [path.read_text() for path in pipeline.workdir.glob("replaced/*/model.npz")] == ["1\n"]
    assert pipeline.run(size=1) == []
    assert (pipeline.workdir / "model/model.npz").read_text() == "1\n"
    assert [path.read_text() for path in pipeline.workdir.glob("replaced/*/model.npz")] == ["2\n"]


@pytest.mark.parametrize("is_resumable", [True, False], ids=["resumable", "not-resumable"])
def test_interrupted_step_publishes_nothing_and_resumes_only_if_resumable(tmp_path, is_resumable):
    has_partial_output = []

    def execute(directory):
        has_partial_output.append((directory / "partial").exists())
        write_text_lines(directory / "partial", "")
        raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            StepRunner(tmp_path, [Step("step", [], {}, execute, is_resumable)], Progress()).run()
    assert has_partial_output == [False, is_resumable]
    assert not (tmp_path / "step").exists()


def test_foreign_directory_and_input_inside_step_directory_are_rejected(pipeline):
    with pytest.raises(InputError, match=r"is inside .*first, which this run overwrites"):
        pipeline.create_runner().validate_directories([pipeline.workdir / "first/letter"])
    (pipeline.workdir / "model/step.json").unlink()
    with pytest.raises(InputError, match="was not created by unflicker"):
        pipeline.create_runner().validate_directories([])


def test_new_version_reruns_step_unless_a_model_depends_on_it(pipeline):
    assert pipeline.run("first", version=2) == []
    assert pipeline.run("last", version=2) == ["last"]
    (pipeline.workdir / "model").rename(pipeline.workdir / "elsewhere")
    assert pipeline.run("last", version=2) == ["first", "model"]


def test_rerun_preserves_user_files(pipeline):
    directory = pipeline.workdir / "last"
    (directory / "slides").mkdir()
    user_files = [
        write_text_lines(directory / name, "user")
        for name in ("a.log", ".notes", "slides/1", "result3")
    ]
    assert pipeline.run("last", version=2) == ["last"]
    assert [path.read_text() for path in user_files] == ["user\n"] * 4
    assert not (directory / "result1").exists()
    assert pipeline.run("last", version=2) == []

    pipeline.run("last", version=3)
    assert (directory / "result3").read_text() == "output\n"
    assert (directory / "result3+").read_text() == "user\n"


def test_large_input_is_rehashed_only_after_a_change(pipeline, monkeypatch):
    write_text_lines(pipeline.input, "a" * 2**20)
    pipeline.run()
    hashed_paths, file_digest = [], hashlib.file_digest

    def record_file_digest(file, algorithm):
        hashed_paths.append(file.name)
        return file_digest(file, algorithm)

    monkeypatch.setattr(hashlib, "file_digest", record_file_digest)
    assert pipeline.create_runner().get_states()[0][1] == "done"
    assert str(pipeline.input) not in hashed_paths
    write_text_lines(pipeline.input, "b" * (2**20 + 1))
    assert pipeline.create_runner().get_states()[0][1] == "outdated"


def test_full_disk_error_names_the_path(tmp_path):
    def execute(directory):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    with pytest.raises(UnflickerError, match=f"the disk is full.* so {tmp_path} cannot"):
        StepRunner(tmp_path, [Step("step", [], {}, execute)], Progress()).run()
    (tmp_path / "out").symlink_to("/dev/full")
    with pytest.raises(UnflickerError, match=r"the disk is full.*out cannot be written"):
        write_lines(tmp_path / "out", ["text"])


def test_require_writable_rejects_invalid_outputs_without_writing(tmp_path):
    file = write_text_lines(tmp_path / "file", "")
    require_writable(tmp_path / "new/directory/out")
    assert list(tmp_path.iterdir()) == [file]
    for output, options, message in (
        (file / "out", {}, "cannot be written: .*Not a directory"),
        (tmp_path, {}, "is a directory"),
        (file, {"is_directory": True}, "is a file"),
        (file, {"inputs": [file]}, "is an input"),
    ):
        with pytest.raises(InputError, match=message):
            require_writable(output, **options)
