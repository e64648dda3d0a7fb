"""Options that several commands share, and their validation."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from unflicker.common.atomic_write import require_writable
from unflicker.decoding.options import Engine, Precision
from unflicker.formats.asr.event import AsrFormat
from unflicker.text.tokenization import Unit

# Input and output.
Input = Annotated[
    Path | None,
    Option(
        "-i",
        "--input",
        metavar="FILE",
        help="Read one sentence per line from FILE. [default: standard input]",
    ),
]
Output = Annotated[
    Path | None,
    Option("-o", "--output", metavar="FILE", help="Write to FILE. [default: standard output]"),
]
OutputDirectory = Annotated[Path, Option("-o", "--output", metavar="DIR", help="Write into DIR.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
LogFormat = Annotated[
    AsrFormat | None,
    Option("--format", case_sensitive=False, help="Parse the input as an ASR log in this format."),
]
Encoding = Annotated[
    str, Option(metavar="NAME", help="Read text files in this encoding, such as cp1252.")
]
Languages = Annotated[
    str | None,
    Option(
        metavar="SRC,TGT",
        help="Set the source and target language, as in en,de. They select the model's direction, "
        "and the sides of a multilingual file.",
    ),
]
Columns = Annotated[
    str | None,
    Option(metavar="SRC,TGT", help="Read these columns of a table, by heading or 1-based index."),
]

# The model and the engine.
Model = Annotated[
    Path, Argument(metavar="MODEL", help="A model directory or a Hugging Face model name.")
]
OptionalModel = Annotated[
    Path | None,
    Argument(
        metavar="MODEL",
        help="A model directory or a Hugging Face model name. [default: OPUS-MT for --languages]",
    ),
]
Beam = Annotated[int, Option(metavar="N", help="Keep N hypotheses in beam search.")]
PrecisionOption = Annotated[
    Precision,
    Option(case_sensitive=False, help="Compute in this precision. On a GPU, int8 selects fp16."),
]
EngineOption = Annotated[
    Engine | None,
    Option(case_sensitive=False, help="Decode with this engine. [default: depends on the model]"),
]
PRUNE_HELP = "With int8, prune hypotheses that are very unlikely to win."
GUARDS_HELP = "Write compound numbers in digits, and translate what the model omits."
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="Use N CPU threads. [default: all cores]")
]
DevicesOption = Annotated[
    str | None,
    Option(
        metavar="DEVICES",
        help="Run on auto (all visible GPUs, else the CPU), cpu, or GPU indices such as 0,1.",
    ),
]
MarianBuild = Annotated[
    Path | None,
    Option(metavar="DIR", envvar="UNFLICKER_MARIAN", help="Use the Marian build in DIR."),
]
SourcePrefix = Annotated[
    str,
    Option(
        metavar="TEXT",
        help='Prepend TEXT to every source: a tag like ">>deu<<", or a T5 task prefix.',
    ),
]

# The policy.
PolicyOption = Annotated[
    str | None,
    Option(
        "--policy",
        metavar="NAME|FILE",
        help="Use steady (stable prefix, never retracts a word); paper (biased retranslation); the "
        "baselines wait-k, local-agreement or alignatt; or a file from `unflicker tune`. "
        "Flags override it.",
    ),
]
PolicyBeam = Annotated[
    int | None,
    Option(metavar="N", help="Keep N hypotheses in beam search. [default: the policy's]"),
]
Beta = Annotated[
    float | None,
    Option(
        metavar="WEIGHT",
        help="Bias the search toward the previous translation by WEIGHT. [paper: 0.25]",
    ),
]
BiasMask = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Exclude the last N subword tokens of the previous translation from the bias. "
        "[paper: 10]",
    ),
]
PolicyPrune = Annotated[bool | None, Option("--prune/--no-prune", help=PRUNE_HELP)]
PolicyGuards = Annotated[bool | None, Option("--guards/--no-guards", help=GUARDS_HELP)]

# Live captions.
Audio = Annotated[
    str | None,
    Option(
        metavar="FILE|URL|-|mic",
        help="Transcribe a file, a stream, standard input or a microphone.",
    ),
]
AsrModelOption = Annotated[
    str | None,
    Option(
        "--recogniser", metavar="NAME|DIR", help="Transcribe the audio with this Whisper model."
    ),
]
AudioTrack = Annotated[
    int | None,
    Option(
        min=1, metavar="N", help="Transcribe audio track N of --audio. [default: the default track]"
    ),
]
SpokenLanguage = Annotated[
    str,
    Option(
        metavar="CODE|auto",
        help="Assume that all speech is in this language. auto assumes the source language "
        "until Whisper is confident of another.",
    ),
]
Send = Annotated[
    list[str] | None,
    Option(
        metavar="[LABEL:]KIND=URL",
        envvar="UNFLICKER_SEND",
        help="Send the captions to zoom, teams, youtube or obs. May be repeated.",
    ),
]
GlossaryFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="Apply the corrections, fixed terms and masked words in FILE."),
]
Offset = Annotated[float, Option(metavar="SECONDS", help="Shift every subtitle by SECONDS.")]

# Evaluation.
TraceFile = Annotated[
    Path,
    Argument(metavar="TRACE", help="A trace, SLTev's .slt, or SimulEval's or simulstream's log."),
]
References = Annotated[
    list[Path] | None,
    Option(
        "--reference",
        metavar="FILE",
        help="Read a reference translation from FILE. May be repeated.",
    ),
]
Raw = Annotated[
    bool, Option("--raw", help="Use the model's outputs instead of the displayed text.")
]
RawOutputMask = Annotated[
    int | None, Option(min=0, metavar="N", help="Hide the last N words of each raw output.")
]
ReplayPolicy = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="Replay this policy's display rule on the outputs."),
]
MetricUnit = Annotated[
    Unit | None,
    Option(case_sensitive=False, help="Count in this unit. [default: depends on the script]"),
]
Tokenize = Annotated[
    str | None,
    Option(metavar="NAME", help="Use this sacreBLEU tokenizer. [default: depends on the script]"),
]
Segments = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="Read each reference line's audio span from this YAML or JSON file."
    ),
]
Transcript = Annotated[
    Path | None, Option(metavar="FILE", help="Read source word timestamps from SLTev's .OStt file.")
]
Documents = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="Read each reference line's document name, for document-level scores."
    ),
]
Resegment = Annotated[
    bool, Option("--resegment", help="Resegment the output into the reference's sentences.")
]
TrustReference = Annotated[
    bool,
    Option("--trust-reference", help="Accept a reference with low word overlap with the output."),
]


def validate_output_path(
    output: Path | None, model_directory: Path, source: Path | None, *other_inputs: Path | None
) -> None:
    """Raise InputError if `output` is not writable, or is an input or a file of the model."""
    from unflicker.models.loader import list_model_files

    require_writable(
        output, [source or Path("/dev/stdin"), *other_inputs, *list_model_files(model_directory)]
    )
