"""A text-to-text SimulEval agent that runs any append-only policy."""

from argparse import ArgumentParser, Namespace

from simuleval.agents import TextToTextAgent
from simuleval.agents.actions import Action, ReadAction, WriteAction

from unflicker.common.errors import InputError, UnflickerError
from unflicker.formats.text_io import normalize_text
from unflicker.simulation.adapters.loading import load_model_and_policy
from unflicker.simulation.sweep import parse_setting
from unflicker.streaming.hypothesis_buffer import SourceSegment
from unflicker.streaming.sentence_decoder import SentenceCaptioner, caption_sentences


class Agent(TextToTextAgent):  # type: ignore[misc]
    """Treats each instance as one sentence, so its output matches `unflicker simulate`."""

    def __init__(self, args: Namespace) -> None:
        try:
            settings = {}
            for name, values in map(parse_setting, args.set):
                if len(values) > 1:
                    raise InputError(f"--set {name} has {len(values)} values; expected one.")
                settings[name] = values[0]
            self._model, self._policy = load_model_and_policy(
                args.model, args.policy, args.languages, args.threads, settings
            )
            if not self._policy.append_only:
                raise InputError(
                    "SimulEval does not support revisions, so --policy must be append-only. For "
                    "other policies, run `unflicker simulate` and then "
                    "`unflicker convert --to simuleval`."
                )
        except UnflickerError as error:
            raise SystemExit(f"error: {error}") from None
        super().__init__(args)

    @staticmethod
    def add_args(parser: ArgumentParser) -> None:
        parser.add_argument("--model", required=True, help="Model directory or Hugging Face name.")
        parser.add_argument("--policy", help="Policy name or file, as for `unflicker stream`.")
        parser.add_argument("--languages", metavar="SRC,TGT", help="Source and target language.")
        parser.add_argument("--threads", type=int, help="Number of CPU threads.")
        parser.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="Override a numeric setting of the policy.",
        )

    def reset(self) -> None:
        super().reset()
        self._captioner = SentenceCaptioner(self._model.translator, self._policy, 0)

    def policy(self) -> Action:
        written_length = len(self._captioner.latest_update.display or "")
        segment = SourceSegment(
            normalize_text(" ".join(self.states.source)), self.states.source_finished
        )
        [update] = caption_sentences([(self._captioner, segment)])
        new_text = (update.display or "")[written_length:].strip()
        return WriteAction(new_text, segment.final) if new_text or segment.final else ReadAction()
