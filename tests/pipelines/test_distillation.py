import random
import resource
import time
from itertools import pairwise

import psutil
import pytest

from support.faulty_marian import write_faulty_marian
from support.paths import read_text_lines, write_text_lines
from support.program import is_alive, run_cli, start_cli, wait_until
from support.published import write_published_model
from unflicker.api.loading import load
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.translate import translate_texts
from unflicker.formats.corpus.options import ReadOptions
from unflicker.metrics.quality import QualityScorer
from unflicker.models.vocabulary import SubwordTokenizer
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs
from unflicker.pipelines.distillation.api import distill
from unflicker.pipelines.distillation.settings import DistillSettings
from unflicker.pipelines.run.data_steps import detect_degenerate_output


@pytest.fixture
def source(tmp_path, pairs):
    lines = [f"{first} {second}" for (first, _), (second, _) in pairwise(pairs)]
    path = write_text_lines(
        tmp_path / "source", "", *lines, *lines[:50], "a ||| b", "", "Anna saw a book. " * 80
    )
    path.write_text(path.read_text().rstrip("\n"))
    return path


def test_resuming_after_kills_matches_uninterrupted_output(tmp_path, teacher, source):
    distill(teacher, source, tmp_path / "uninterrupted", devices="cpu")
    target, shards = tmp_path / "target", tmp_path / "target.shards"
    command = "distill", teacher, "-i", source, "-o", target, "--shard-size", 1, "--devices", "cpu"
    rng = random.Random(0)
    for file_name in ("manifest.json", "000100.src", "000003.txt", "000040.txt"):
        with start_cli(*command) as process:
            wait_until((shards / file_name).exists)
            time.sleep(rng.uniform(0, 0.01))
            process.kill()
        assert not target.exists()

    assert len(list(shards.glob("0*.src"))) == len(set(source.read_text().split("\n")))
    assert "another beam" in run_cli(*command, "--beam", 2, expected_status=2).stderr
    write_text_lines(shards / "000000.txt", "kept")
    run_cli(*command, "--threads", 1)
    assert read_text_lines(target) == [
        line or "kept" for line in read_text_lines(tmp_path / "uninterrupted")
    ]
    assert not shards.exists()


def test_full_disk_keeps_shards_and_writes_no_output(tmp_path, teacher, source):
    command = "distill", teacher, "-i", source, "-o", tmp_path / "target", "--shard-size", 50

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert "too large" in run_cli(*command, expected_status=1, preexec_fn=limit_file_size).stderr
    assert not (tmp_path / "target").exists()
    assert len(list(tmp_path.glob("target.shards/0*.txt"))) == 9
    run_cli(*command)
    assert len(read_text_lines(tmp_path / "target")) == 453


def test_shards_are_resumed_with_another_engine(tmp_path, teacher, source, marian):
    """The first run uses Marian, which is the default engine on GPUs."""
    command = "distill", teacher, "-i", source, "-o", tmp_path / "out", "--shard-size", 50
    mock_script = '[ -e "$0.ran" ] && exit 1; touch "$0.ran"; head -n 50 | real "$@"; exit 1'
    run_cli(*command, *write_faulty_marian(tmp_path, marian, mock_script), expected_status=1)
    write_text_lines(tmp_path / "out.shards/000000.txt", *["kept"] * 50)
    settings = DistillSettings(beam=1, shard_size=50, engine="Native", precision="fp32")
    distill(teacher, source, tmp_path / "out", settings, threads=1)
    lines = read_text_lines(tmp_path / "out")
    assert lines[1] == "kept"
    assert len(lines) == 453


def test_languages_select_the_model_direction(tmp_path):
    model = write_published_model(tmp_path / "t5", "t5")
    source = write_text_lines(tmp_path / "en", "Anna saw it.")
    outputs = []
    for languages in ("en,de", "en,fr"):
        read_options = ReadOptions.from_flags(languages=languages)
        distill(
            model, source, tmp_path / "out", read_options=read_options, devices="cpu", threads=1
        )
        outputs += read_text_lines(tmp_path / "out")
        assert outputs[-1] == load(model, languages).translate("Anna saw it.", beam=8).text
    assert outputs[0] != outputs[1]


def test_multiple_marian_processes_match_a_single_one(tmp_path, teacher, source, marian):
    options = write_faulty_marian(tmp_path, marian, "")
    command = "distill", teacher, "-i", source, "--shard-size", 50, *options
    run_cli(*command, "-o", tmp_path / "two", "--threads", 2)
    assert all(
        call.endswith("--cpu-threads 1") for call in read_text_lines(tmp_path / "marian.calls")
    )
    run_cli(*command, "-o", tmp_path / "one")
    assert read_text_lines(tmp_path / "two") == read_text_lines(tmp_path / "one")


def test_one_marian_process_translates_all_shards(tmp_path, teacher, source, marian):
    options = write_faulty_marian(tmp_path, marian, "")
    run_cli("distill", teacher, "-i", source, "-o", tmp_path / "out", "--shard-size", 50, *options)
    assert len(read_text_lines(tmp_path / "marian.calls")) == 1
    assert [bool(line) for line in read_text_lines(tmp_path / "out")] == list(
        map(bool, source.read_text().split("\n"))
    )


def test_out_of_memory_retries_with_smaller_batch(tmp_path, teacher, source, marian):
    mock_script = (
        'case "$*" in *"--mini-batch-words 512"*) read x; echo out of memory >&2; exit 1;; esac'
    )
    options = write_faulty_marian(tmp_path, marian, mock_script)
    run_cli("distill", teacher, "-i", source, "-o", tmp_path / "out", *options)
    assert "--mini-batch-words 128" in read_text_lines(tmp_path / "marian.calls")[1]
    assert len(read_text_lines(tmp_path / "out")) == 453


@pytest.mark.parametrize(
    "pipeline",
    [
        'real "$@" | sed 7d',
        'real "$@" | sed 7p',
        'real "$@" | sed 7,18d',
        'sed 7d | real "$@"',
        'real "$@" | sed 1500d',
    ],
    ids=[
        "missing-line",
        "duplicate-line",
        "missing-lines",
        "missing-input-line",
        "missing-line-in-later-window",
    ],
)
def test_misaligned_marian_output_is_never_published(tmp_path, teacher, marian, pipeline):
    # Each shard is one whole sort window, so a retry forms the same batches in any order.
    sources = list(dict.fromkeys(source for source, _ in generate_synthetic_pairs(3600)))[:3072]
    assert len(sources) == 3072, "the input must span three sort windows"
    source = write_text_lines(tmp_path / "en", *sources)
    command = "distill", teacher, "-i", source, "--shard-size", 1024
    mock_script = f'[ -e "$0.ran" ] || {{ touch "$0.ran"; {pipeline}; exit; }}'
    options = write_faulty_marian(tmp_path, marian, mock_script)
    run_cli(*command, *options, "-o", tmp_path / "retried")
    assert len(read_text_lines(tmp_path / "marian.calls")) > 1
    run_cli(*command, *options, "-o", tmp_path / "expected")
    assert read_text_lines(tmp_path / "retried") == read_text_lines(tmp_path / "expected")


@pytest.mark.parametrize("extra_sed_command", ["", "; 2d"], ids=["aligned", "shifted"])
def test_empty_translation_is_not_mistaken_for_the_delimiter(
    tmp_path, random_model, marian, extra_sed_command
):
    """The mock echoes its input, but outputs an empty last translation."""
    source = write_text_lines(tmp_path / "en", "Anna", "book", "table")
    options = write_faulty_marian(tmp_path, marian, f"exec sed '3s/.*//{extra_sed_command}'")
    command = "distill", random_model, "-i", source, "-o", tmp_path / "out", *options
    if extra_sed_command:
        assert "not aligned" in run_cli(*command, expected_status=1).stderr
        assert not list(tmp_path.glob("out.shards/*.txt"))
    else:
        run_cli(*command)
        assert read_text_lines(tmp_path / "out") == ["Anna", "book", ""]


def test_sigkill_leaves_no_worker_or_marian_process(tmp_path, random_model, source, marian):
    options = *write_faulty_marian(tmp_path, marian, "exec sleep 600"), "--processes", 2
    command = "distill", random_model, "-i", source, "-o", tmp_path / "out", "--shard-size", 50

    def find_descendants():
        descendants = psutil.Process(process.pid).children(recursive=True)
        return sum(child.name() == "sleep" for child in descendants) == 2 and descendants

    with start_cli(*command, *options) as process:
        descendants = wait_until(find_descendants)
        process.kill()
    wait_until(lambda: not any(map(is_alive, descendants)), timeout_seconds=20)


@pytest.mark.parametrize("engine", ["native", "ctranslate2"])
def test_batch_tokenization_matches_translate(tmp_path, teacher, source, engine):
    lines = [
        *read_text_lines(source)[-20:],
        "ANNA SAW A BOOK.",
        "Zo\u00eb saw \u201ca book\u201d \u6c34.",
    ]
    settings = DistillSettings(beam=1, shard_size=5, engine=engine, precision="fp32", processes=2)
    source = write_text_lines(tmp_path / "en", *lines)
    distill(teacher, source, tmp_path / "de", settings, devices="cpu")
    translator = load(teacher, engine=engine, precision="fp32", devices="cpu").translator
    expected = translate_texts(translator, lines, DecodingOptions(1), by_sentence=False)
    assert read_text_lines(tmp_path / "de") == [translation.text for translation in expected]


def test_persistent_failure_names_the_shard(tmp_path, teacher, source, marian):
    options = write_faulty_marian(
        tmp_path, marian, 'head -n 1 >&2; echo "Error: broken" >&2; exit 1'
    )
    error = run_cli(
        "distill", teacher, "-i", source, "-o", tmp_path / "out", *options, expected_status=1
    ).stderr
    assert "000000.src failed 3 times" in error
    assert "Error: broken" in error


def test_interpolation_increases_bleu_against_reference(tmp_path, teacher, pairs):
    sources, references = zip(*pairs[:100], strict=True)
    source = write_text_lines(tmp_path / "en", *sources)
    reference = write_text_lines(tmp_path / "de", *references)
    command = "distill", teacher, "-i", source, "-o", tmp_path / "out"
    compute_bleu = QualityScorer(references).compute_bleu
    run_cli(*command)
    baseline_bleu = compute_bleu(read_text_lines(tmp_path / "out"))
    for metric in ("bleu", "chrf"):
        run_cli(*command, "--interpolate", metric, "--reference", reference, "--shard-size", 30)
        assert compute_bleu(read_text_lines(tmp_path / "out")) > baseline_bleu + 5


def test_output_path_equal_to_input_is_rejected(teacher, source):
    assert (
        "is an input"
        in run_cli("distill", teacher, "-i", source, "-o", source, expected_status=2).stderr
    )


@pytest.mark.parametrize(
    ("source", "output", "expected_reason"),
    [
        ("Anna saw a book.", "Anna sah ein Buch.", None),
        ("Anna saw a book.", "", "empty translation"),
        (
            "Anna saw a book today.",
            "Anna sah ein Buch ein Buch ein Buch ein Buch",
            "looping translation",
        ),
        ("no no no no no", "nein nein nein nein nein", None),
        ("Anna", "Anna sah heute ein Buch im Garten, weil der Lehrer", "cut-off translation"),
    ],
    ids=["valid", "empty", "repetition", "repetition-in-source", "truncated"],
)
def test_degenerate_output_is_detected(vocabulary, source, output, expected_reason):
    tokenizers = (SubwordTokenizer(vocabulary),) * 2
    assert detect_degenerate_output(source, output, tokenizers) == expected_reason
