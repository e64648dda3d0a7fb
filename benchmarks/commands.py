"""Times the commands that translate, caption, tune and score, on a small input and a large one.

    python benchmarks/commands.py ende/student train.en train.de --sizes 300 3000
    python benchmarks/commands.py google-t5/t5-small test.en test.de --languages en,de,fr \\
        --only 'translate|stream' --audio short.opus long.opus

For each size N, the first N pairs are the test set and the text of a word-by-word ASR log, and
the subtitle file has N cues of their text. Each --audio file is a column of a second table.
Times are CPU times including start-up, so they depend little on other load on the machine.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path

from unflicker.common.atomic_write import write_lines
from unflicker.formats.text_io import read_lines

SECONDS_PER_WORD = 0.4
CUE_CHARACTERS, CUE_SECONDS = 42, 3
MODEL = "{model} --languages {pair} --threads 1"
ALL_TARGETS = "{model} --languages {languages} --threads 1"
FILES = "-i source --reference reference"
# A row whose name starts with `Model.` is Python. A command may read the output of an earlier one.
COMMANDS = {
    "`translate`": f"translate {MODEL} -i source",
    "`translate --no-guards`": f"translate {MODEL} -i source --no-guards",
    "`Model.translate`": "model.translate(open('source').readlines())",
    "`translate -o film.de.srt`, N cues": f"translate {MODEL} -i film.srt -o film.de.srt",
    "`Model.translate_subtitles`, N cues": "model.translate_subtitles('film.srt', 'film.de.srt')",
    "`simulate`": f"simulate {MODEL} -i source -o biased.jsonl",
    "`simulate --format jsonl`": f"simulate {MODEL} -i log --format jsonl -o talk.jsonl",
    "`stream --to srt`, from a log": f"stream {MODEL} -i log --to srt",
    "`stream -o talk.srt`, all languages": f"stream {ALL_TARGETS} -i log -o talk.srt",
    "`stream -o talk.srt`, source only": "stream --languages {source} -i log -o talk.srt",
    "`tune --max-flicker 0`": f"tune {MODEL} {FILES} --max-flicker 0 --max-bleu-loss 1 -o policy",
    "`sweep`, three values": f"sweep {MODEL} {FILES} --policy wait-k --vary k=2,4,6 -o wait-k",
    "`evaluate --reference`": "evaluate biased.jsonl --reference reference",
    "`evaluate --segments`": "evaluate talk.jsonl --reference reference --segments segments.json",
    "`convert --to srt`": "convert talk.jsonl --to srt",
    "`convert --to simuleval`": "convert biased.jsonl --to simuleval --reference reference -o out",
    "`evaluate` of SimulEval's log": "evaluate out",
    "`report`, four traces": "report biased.jsonl wait-k --reference reference -o report",
}
AUDIO_COMMANDS = {
    "`stream --audio`, source only": "stream --languages {source} --threads 1 --audio audio",
    "`stream --audio --to srt`": f"stream {MODEL} --audio audio --to srt",
    "`stream --audio -o a.srt`, all languages": f"stream {ALL_TARGETS} --audio audio -o a.srt",
    "`Model.caption_audio`": "list(model.caption_audio('audio'))",
}
PYTHON_PRELUDE = "import sys, unflicker; model = unflicker.load(*sys.argv[1:], threads=1)"


def write_asr_log(sources: Sequence[str], directory: Path) -> None:
    """Write a log and its segments. Importing `generate_prefixes` would inflate peak memory."""
    lines, segments, seconds = [], [], 0.0
    for source in sources:
        start, words = seconds, source.split()
        for count in range(1, len(words) + 1):
            seconds = round(seconds + SECONDS_PER_WORD, 1)
            times = {"time": seconds, "start": start, "end": seconds}
            event = {"text": " ".join(words[:count]), "final": count == len(words)}
            lines.append(json.dumps(event | times))
        segments.append({"wav": "talk.wav", "offset": start, "duration": seconds - start})
    write_lines(directory / "log", lines)
    write_lines(directory / "segments.json", [json.dumps(segments)])


def write_subtitles(sources: Sequence[str], cue_count: int, path: Path) -> None:
    def format_time(seconds: int) -> str:
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02},000"

    texts = (text for source in cycle(sources) for text in textwrap.wrap(source, CUE_CHARACTERS))
    lines = []
    for number, text in enumerate(islice(texts, cue_count), 1):
        start, end = (format_time(index * CUE_SECONDS) for index in (number - 1, number))
        lines += [str(number), f"{start} --> {end}", text, ""]
    write_lines(path, lines)


def build_commands(
    templates: Mapping[str, str], options: argparse.Namespace
) -> dict[str, list[str]]:
    """Return the interpreter's arguments for each row that --only selects."""
    model = str(options.model.resolve() if options.model.exists() else options.model)
    source, target, *_ = options.languages.split(",")
    fields = {"languages": options.languages, "pair": f"{source},{target}", "source": source}
    return {
        name: ["-c", f"{PYTHON_PRELUDE}; {template}", model, fields["pair"]]
        if name.startswith("`Model.")
        else [
            "-m",
            "unflicker.cli",
            *shlex.split(template.format(model=shlex.quote(model), **fields)),
        ]
        for name, template in templates.items()
        if re.search(options.only, name)
    }


def measure_command(arguments: Sequence[str], directory: Path) -> str:
    with tempfile.TemporaryFile("w+") as stderr:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=directory, stdout=subprocess.DEVNULL, stderr=stderr
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            stderr.seek(0)
            sys.exit(f"python {shlex.join(arguments)} failed:\n{stderr.read()}")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def print_table(commands: Mapping[str, Sequence[str]], directories: Mapping[str, Path]) -> None:
    """Run each command in each of `directories`, whose keys are the column headings."""
    print("| command |", " | ".join(directories), "|")
    print("|---" * (1 + len(directories)) + "|")
    for name, arguments in commands.items():
        cells = (measure_command(arguments, directory) for directory in directories.values())
        print("|", name, "|", " | ".join(cells), "|", flush=True)


def write_text_inputs(options: argparse.Namespace, size: int, parent: Path) -> Path:
    directory = Path(tempfile.mkdtemp(dir=parent))
    for side in ("source", "reference"):
        write_lines(directory / side, islice(read_lines(getattr(options, side)), size))
    sources = list(read_lines(directory / "source"))
    if len(sources) < size:
        sys.exit(f"{options.source} has {len(sources):,} lines; --sizes requires {size:,}.")
    write_asr_log(sources, directory)
    write_subtitles(sources, size, directory / "film.srt")
    return directory


def link_audio(audio: Path, parent: Path) -> Path:
    directory = Path(tempfile.mkdtemp(dir=parent))
    (directory / "audio").symlink_to(audio.resolve())
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("model", "source", "reference"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--languages", default="en,de", metavar="SRC,TGT[,TGT...]")
    parser.add_argument("--audio", type=Path, nargs="+", default=[], metavar="FILE")
    parser.add_argument("--only", default="", metavar="REGEX", help="select rows by name")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        parent = Path(temporary_directory)
        if commands := build_commands(COMMANDS, options):
            print_table(
                commands,
                {
                    f"N = {size:,}": write_text_inputs(options, size, parent)
                    for size in options.sizes
                },
            )
        if options.audio:
            print()
            print_table(
                build_commands(AUDIO_COMMANDS, options),
                {audio.name: link_audio(audio, parent) for audio in options.audio},
            )


if __name__ == "__main__":
    main()
